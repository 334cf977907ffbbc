"""A config file is either refused with a line number, or means what PyYAML reads from it.

No server starts here. The program in tests/config prints the settings that `replayring serve` would use, and this
module works out the expected ones from PyYAML's values and the rules in docs/configuration.md.
"""

import itertools
import json
import random
import re

import pytest
import yaml

from processes import run

CONFIG = """\
---
# Für den Roboter.
listen: 127.0.0.1:7373
metrics_listen: "[::1]:7374"
allow_unauthenticated: no
checkpoint_dir: "/var/lib/my saves"  # Quoted.
restore: step-50000
token_file: /run/tokens
tls_cert: 'cert.pem'
tls_key: ~/key.pem
tls_client_ca: ca.pem
shm_socket: /run/shm
shm_access: Group
<<: {threads: 4, checkpoint_keep: 10}
memory_limit: 1.5GiB
transit_limit: 100_000_000
lease_timeout: 130
checkpoint_interval: 10min
max_connections: "100"
tables:
  - &first
    name: répétition
    num_envs: 16
    capacity: 50_000
    min_steps: 1e4
    fields: &common
      obs:
        pixels: &image {dtype: uint8, shape: [84, 84]}
        state:
          dtype: Float32
          shape:
            - 12
      n: int64
    samplers:
      per: &per {type: Prioritized, n_step: 3, history: 3, alpha: 0.7}
      fifo: {type: queue, length: 16, period: 15, on_full: drop}
    limiter: {ratio: 8, unit: steps, tolerance: 1.0e+4}
  - <<: *first
    name: t100
    device: cuda:1
    fields:
      goal: {<<: *image, dtype: int8}
      <<: [{n: bool, x1: float16}, *common]
    samplers:
      per: {<<: *per, period: 2}
      long:
        type: prioritized
        length: 80
        boundary: pad
    limiter: null
"""


def text(value):
    assert isinstance(value, str), f"{value!r} is not text"
    return value


def word(value):
    return text(value).lower()


def flag(value):
    assert isinstance(value, bool), f"{value!r} is not true or false"
    return value


def number(value):
    """PyYAML leaves `1e6` and quoted numbers as text."""
    assert type(value) in (int, float, str), f"{value!r} is not a number"
    return float(value) if isinstance(value, str) else value


def with_unit(value, units):
    if not isinstance(value, str):
        return number(value)
    digits, unit = re.fullmatch(r"(.*?)([a-z]*)", value.lower().strip()).groups()
    return float(digits) * units[unit]


def seconds(value):
    names = {1: " s sec secs second seconds", 60: "m min mins minute minutes", 3600: "h hr hrs hour hours"}
    return with_unit(value, {name: scale for scale in names for name in names[scale].split(" ")})


def size(value):
    units = {"": 1, "b": 1}
    for power, letter in enumerate("kmgt", 1):
        units |= {f"{letter}b": 1000**power, f"{letter}i": 1024**power, f"{letter}ib": 1024**power}
    return int(with_unit(value, units)) if isinstance(value, str) else number(value)


def read(values, **keys):
    """Converts a map. Each keyword gives a key's conversion and its default, which is `...` if it is required."""
    assert set(values) <= set(keys), f"unknown keys in {values}"
    return {key: convert(values[key]) if key in values else default for key, (convert, default) in keys.items()}


def fields(group, prefix=""):
    leaves = []
    for key, value in group.items():
        name = prefix + text(key)
        if not isinstance(value, dict):
            leaves.append([name, word(value), []])
        elif "dtype" in value:
            leaf = read(value, dtype=(word, ...), shape=(lambda axes: [number(axis) for axis in axes], []))
            leaves.append([name, leaf["dtype"], leaf["shape"]])
        else:
            leaves += fields(value, f"{name}/")
    return leaves


def sampler(values):
    shared = {"type": (word, ...), "history": (number, 0)}
    if word(values["type"]) == "queue":
        own = {"length": (number, ...), "period": (number, ...), "on_full": (word, "block")}
        return read(values, **shared, **own, boundary=(word, "cross"))
    own = {"length": (number, None), "n_step": (number, None), "period": (number, 1), "alpha": (number, 0.6)}
    return read(values, **shared, **own, boundary=(word, "episode"))


def samplers(values):
    return [] if values is None else [[text(name), sampler(value)] for name, value in values.items()]


def limiter(values):
    return None if values is None else read(values, ratio=(number, ...), unit=(word, "slices"), tolerance=(number, ...))


def table(values):
    return read(
        values,
        name=(text, ...),
        fields=(fields, ...),
        num_envs=(number, ...),
        capacity=(number, ...),
        device=(word, "cpu"),
        min_steps=(number, 0),
        samplers=(samplers, []),
        limiter=(limiter, None),
    )


class Loader(yaml.CSafeLoader):
    """PyYAML's safe loader, which here also fails on a value that has swallowed the lines below it."""

    def construct_scalar(self, node):
        assert node.start_mark.line == node.end_mark.line, f"{node.value!r} spans several lines"
        return super().construct_scalar(node)


def expected_settings(contents):
    paths = ["shm_socket", "checkpoint_dir", "restore", "token_file", "tls_cert", "tls_key", "tls_client_ca"]
    return read(
        yaml.load(contents, Loader),
        **dict.fromkeys(paths, (text, None)),
        listen=(text, "127.0.0.1:7373"),
        metrics_listen=(text, None),
        allow_unauthenticated=(flag, False),
        shm_access=(word, "user"),
        memory_limit=(size, None),
        transit_limit=(size, None),
        threads=(number, None),
        max_connections=(number, 16384),
        lease_timeout=(seconds, 30),
        checkpoint_interval=(seconds, 600),
        checkpoint_keep=(number, 3),
        tables=(lambda tables: [] if tables is None else [table(values) for values in tables], []),
    )


@pytest.fixture
def accepted(tmp_path, monkeypatch):
    """Has one process read many files, checks its answer for each, and returns the files that it accepted."""
    monkeypatch.chdir(tmp_path)  # Short paths keep the command line short.

    def accepted(files):
        names = [str(index) for index in range(len(files))]
        for name, contents in zip(names, files, strict=True):
            (tmp_path / name).write_bytes(contents.encode())
        result = run("prlimit", f"--as={512 << 20}", "--cpu=30", "--core=0", "print_config", *names)
        answers = [json.loads(line) for line in result.stdout.splitlines()]
        assert result.returncode == 0, f"stopped at {tmp_path}/{len(answers)}: {result.stderr}"
        kept = []
        for name, contents, answer in zip(names, files, answers, strict=True):
            (tmp_path / name).unlink()
            try:
                if "error" in answer:
                    line = re.match(r'config "\d+": line (\d+)', answer["error"])
                    assert line is not None, answer["error"]
                    assert 1 <= int(line[1]) <= len(contents.splitlines()) + 1, answer["error"]
                else:
                    assert answer == expected_settings(contents)
                    kept.append(contents)
            except Exception as error:
                error.add_note(f"The file was:\n{contents}")
                raise
        return kept

    return accepted


def edit(rng):
    """Returns CONFIG with one small change."""
    character = rng.choice(
        rng.choice(["\"'|>!&*#:,-?[]{}<~%@`\\=", " \t\n\r\0\u00a0\u2028", "0123456789_.+", "abexoné"])
    )
    lines = CONFIG.splitlines(keepends=True)
    parts, new = (list(CONFIG), character) if rng.random() < 0.8 else (lines, rng.choice([*lines, "...\n"]))
    at = rng.randrange(len(parts) - 1)
    match rng.choice(["insert", "insert", "delete", "replace", "swap", "duplicate", "indent", "truncate"]):
        case "insert":
            parts.insert(at, new)
        case "delete":
            del parts[at]
        case "replace":
            parts[at] = new
        case "swap":
            parts[at], parts[at + 1] = parts[at + 1], parts[at]
        case "duplicate":
            parts.insert(at, parts[at])
        case "indent":
            parts, first, shift = lines, rng.randrange(len(lines)), rng.choice([-4, -2, -1, 1, 2, 4])
            for index, line in list(enumerate(lines))[first : first + rng.randint(1, 4)]:
                parts[index] = " " * (len(line) - len(line.lstrip(" ")) + shift) + line.lstrip(" ")
        case "truncate":
            del parts[at:]
    return "".join(parts)


def test_a_file_with_every_setting_means_what_pyyaml_reads(accepted):
    assert accepted([CONFIG]) == [CONFIG]


def test_an_edited_file_is_refused_or_means_what_pyyaml_reads(accepted):
    rng = random.Random(0)
    files = {}
    while len(files) < 10_000:
        if (contents := edit(rng)) != CONFIG:
            files[contents] = None
    count = len(accepted(list(files)))
    print(f"{count} of {len(files)} edited files were accepted")
    assert 1000 < count < 5000


PLACES = [
    "checkpoint_keep: @",
    "checkpoint_interval: @",
    "memory_limit: @",
    "allow_unauthenticated: @",
    "listen: @",
    "checkpoint_dir: @",
    "tables:\n- num_envs: 1\n  capacity: 1\n  name: t\n  fields:\n    @: int8",
]
SCALARS = [
    *("010", "+010", "0_10", "08", "0o10", "0x10", "0x1b", "0b11", "0b1", "1:30", "1:30.5", "1:60", "123", "1.5"),
    *(
        "1e3",
        "1.0e+3",
        ".5",
        "-.5",
        "1.",
        "1_000",
        "1__0",
        "_1",
        "1_",
        "9007199254740993",
        ".inf",
        ".nan",
        "inf",
        "nan",
    ),
    *("yes", "No", "ON", "off", "True", "tRUE", "y", "n", "~", "null", "Null", "None", "=", "<<"),
    *("2024-01-31", "2024-1-31", "2024-1-31 10:00:00 +1", "2024-01-31T10:00:00.5Z"),
]


def test_a_scalar_is_refused_or_means_what_pyyaml_reads(accepted):
    short = ["".join(letters) for length in (1, 2, 3) for letters in itertools.product("018_.:-ex", repeat=length)]
    forms = [*SCALARS, *(f'"{scalar}"' for scalar in SCALARS), *short]
    kept = accepted([place.replace("@", form) for place in PLACES for form in forms])
    wanted = [
        *(f"checkpoint_keep: {form}" for form in ["123", "1e3", "1_000", '"123"', '"010"']),
        *(f"allow_unauthenticated: {form}" for form in ["yes", "No", "ON", "off", "True"]),
        *(f'checkpoint_dir: "{scalar}"' for scalar in SCALARS),
        *(PLACES[-1].replace("@", form) for form in ["y", "n", "1e3", '"123"', '"<<"']),
    ]
    assert set(wanted) - set(kept) == set()
