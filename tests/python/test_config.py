"""The YAML file of `replayring serve`."""

import re
from dataclasses import replace

import pytest

import replayring as rr
from processes import run
from proxy import reserved_address
from tables import new_writer, table, write

CONFIG = """\
# Für den Roboter.
memory_limit: 4GiB
tables:
  - name: répétition
    num_envs: 2
    capacity: 1000000
    min_steps: 10
    fields:
      obs:
        pixels: {dtype: uint8, shape: [2, 3]}
      reward: float32
"""

FIELDS = {"obs": {"pixels": rr.Field("uint8", (2, 3))}, "reward": rr.Field("float32")}
TABLE = table(FIELDS, name="répétition", num_envs=2, capacity=1_000_000, min_steps=10)

FORMS = {
    "plain": CONFIG.encode(),
    "CRLF": CONFIG.replace("\n", "\r\n").encode(),
    "CR": CONFIG.replace("\n", "\r").encode(),
    "no final newline": CONFIG.rstrip().encode(),
    "trailing spaces": CONFIG.replace("\n", "  \n").encode(),
    "BOM": CONFIG.encode("utf-8-sig"),
    "UTF-16 LE": ("\ufeff" + CONFIG.replace("\n", "\r\n")).encode("utf-16-le"),
    "UTF-16 BE": ("\ufeff" + CONFIG).encode("utf-16-be"),
    "document markers": f"---\n{CONFIG}...\n".encode(),
    "underscores": CONFIG.replace("1000000", "1_000_000").encode(),
    "exponent": CONFIG.replace("1000000", "1e6").encode(),
    "quoted number": CONFIG.replace("1000000", '"1000000"').encode(),
    "capitals": CONFIG.replace("float32", "Float32").encode(),
}


@pytest.fixture
def save(tmp_path):
    def save(contents):
        path = tmp_path / "my config.yaml"
        path.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
        return path

    return save


def refusal(path, status=2):
    result = run("replayring", "serve", "--listen", "127.0.0.1:0", "--config", path)
    assert (result.returncode, result.stdout) == (status, "")
    return result.stderr


@pytest.mark.parametrize("form", FORMS)
def test_a_file_reads_the_same_however_it_was_saved(serve, connect, save, form):
    client = connect(serve("--config", save(FORMS[form])), "grpc")
    assert [client.info(name).table for name in client.tables()] == [TABLE]


@pytest.mark.parametrize("text", ["tables:\n", "tables: []\n"])
def test_a_file_may_have_no_tables(serve, connect, save, text):
    assert connect(serve("--config", save(text)), "grpc").tables() == []


@pytest.mark.parametrize("text", ["", "\n", "\ufeff", "# Nothing yet.\n", "---\n"])
def test_an_empty_file_is_refused(save, text):
    message = refusal(save(text))
    assert "line 1: the file has no settings" in message
    assert "tables: []" in message


@pytest.mark.parametrize(
    ("slip", "facts"),
    [
        ('checkpoint_dir: "DIR/saved', ["quoted"]),
        ("checkpoint_dir: 'DIR/saved", ["quoted"]),
        ('checkpoint_dir: "DIR/saved\ntoken_file: tokens  # 5"', ["line 3", "closing quote"]),
        ('checkpoint_dir: "DIR/saved\ntls_key: "key.pem"', ["line 3", "closing quote"]),
        ('checkpoint_dir: "DIR/saved\\\n  tls_key"', ["line 3", "one line"]),
        ("checkpoint_dir: |\n  DIR/saved\n  tls_key: key.pem", ["`|`"]),
        ("checkpoint_dir: >-\n  DIR/saved", ["`>`"]),
        ("checkpoint_dir: DIR/saved\n  tls_key:key.pem", ["line 3", "indentation"]),
        ("checkpoint_dir: DIR/saved\n  tls_key: key.pem", ["line 3", "indentation"]),
        ("checkpoint_dir: DIR/saved tls_key:key.pem", ['"tls_key"']),
        ('checkpoint_dir: "DIR/saved, tls_key: key.pem"', ['"tls_key"']),
        ("checkpoint_dir: !my DIR/saved", ["tag"]),
        ("checkpoint_dir: ! DIR/saved", ["tag"]),
        ("checkpoint_dir: !!str DIR/saved", ["tag"]),
        ('checkpoint_dir: DIR/saved"', ['stray "']),
        ("checkpoint_dir: DIR/saved,", ["stray ,"]),
        ("checkpoint_dir: DIR/saved\u201d", ["straight quotes"]),
        ("checkpoint_dir: DIR/saved# A comment.", ["space before its #"]),
        ('checkpoint_dir: "DIR\\temp"', ["control character"]),
        ("\0", ["not text"]),
        ("# \0", ["not text"]),
        ("---", ["one YAML document"]),
    ],
)
def test_a_slip_that_could_hide_or_change_a_setting_is_refused(save, tmp_path, slip, facts):
    (tmp_path / "tokens").write_text("admin: a\n")
    text = f"threads: 1\n{slip}\ntoken_file: DIR/tokens\ntables: []\n"
    message = refusal(save(text.replace("DIR", str(tmp_path))))
    assert [fact for fact in ['yaml": line 2', *facts] if fact not in message] == [], message


def doubling(first, form):
    """Returns 60 lines, each of which stands for two copies of the line before it."""
    return f"a0: &a0 {first}\n" + "".join(f"a{n + 1}: &a{n + 1} {form.replace('@', f'*a{n}')}\n" for n in range(59))


ENDLESS = {
    "comma after the last brace": ('{"threads": 1,\n "tables": []},', "line 2: not valid YAML"),
    "doubling lists": (doubling("[x]", "[@, @]"), "more than 1000000 values"),
    "doubling merges": (doubling("{x: 1}", "{<<: [@, @]}"), "more than 1000000 values"),
    "list in itself": ("threads: 1\ntables: &a [*a]", 'line 2: the alias "a" is inside'),
    "merge of itself": ("threads: 1\ntables: [&a {<<: *a}]", 'line 2: the alias "a" is inside'),
    "deep lists": ("threads: 1\ntables: " + "[" * 10**6, "line 2: nested more than 32"),
    "deep maps": ("threads: 1\ntables: " + "{a: " * 10**5, "line 2: nested more than 32"),
    "deep dashes": ("tables:\n" + "- " * 10**5, "line 2: nested more than 32"),
    "long number": ("tables: []\nthreads: " + "1" * 10**6, "line 2: a value may have at most 4096 bytes"),
}


@pytest.mark.parametrize("case", ENDLESS)
def test_a_file_cannot_use_up_memory_or_time(save, case):
    text, fact = ENDLESS[case]
    limited = ["prlimit", f"--as={512 << 20}", "--cpu=5", "--core=0"]
    result = run(*limited, "replayring", "serve", "--listen", "127.0.0.1:0", "--config", save(text))
    assert result.returncode == 2, result.stderr
    assert fact in result.stderr


def test_merge_keys_work_for_settings_tables_and_fields(serve, connect, save):
    text = """\
        <<: {memory_limit: 1GiB}
        tables:
          - &first
            name: first
            num_envs: 2
            capacity: 100
            fields: &common {obs: uint8, reward: float32}
          - <<: *first
            name: second
            fields:
              reward: float64
              <<: [{obs: int8}, *common]
              next: {<<: *common}
    """
    server = serve("--config", save(text))
    assert "memory limit of 1 GiB" in server.stderr
    common = {"obs": rr.Field("uint8"), "reward": rr.Field("float32")}
    fields = {"obs": rr.Field("int8"), "reward": rr.Field("float64"), "next": common}
    assert connect(server, "grpc").info("second").table == table(fields, name="second", num_envs=2, capacity=100)


def test_merged_fields_keep_their_names(serve, connect, save):
    text = CONFIG.replace("fields:", "fields: &all") + "  - {name: t, num_envs: 1, capacity: 100, fields: {<<: *all}}\n"
    assert connect(serve("--config", save(text)), "grpc").info("t").table == table(FIELDS)


def test_tables_may_share_fields_through_an_anchor(serve, connect, save):
    text = CONFIG.replace("fields:", "fields: &fields") + "  - {name: t, num_envs: 1, capacity: 100, fields: *fields}\n"
    assert connect(serve("--config", save(text)), "grpc").info("t").table == table(FIELDS)


@pytest.mark.parametrize(
    ("size", "logged"),
    [("4GiB", "4 GiB"), ("1.5 gib", "1.5 GiB"), ("512Mi", "512 MiB"), ("1GB", "953.7 MiB"), ("1_048_576", "1 MiB")],
)
def test_sizes_take_units(serve, save, size, logged):
    assert f"memory limit of {logged}" in serve("--config", save(f"memory_limit: {size}")).stderr


def test_flags_win_over_the_file(serve, save):
    with reserved_address() as in_file, reserved_address() as in_flag:
        config = save(f"listen: {in_file}\nmemory_limit: 1MiB\n")
        assert serve("--config", config, listen=None).address == in_file
        server = serve("--config", config, "--memory-limit", "2MiB", listen=in_flag)
        assert server.address == in_flag
        assert "memory limit of 2 MiB" in server.stderr


@pytest.mark.parametrize(
    ("old", "new", "facts"),
    [
        ("memory_limit", "memory-limit", ["line 2", '"memory-limit"', '"memory_limit"']),
        ("capacity", "capcity", ["line 6", '"capcity"', '"capacity"']),
        ("shape", "size", ["line 10", '"size"']),
        ("min_steps", "num_envs", ["line 7", "num_envs", "twice"]),
        ("reward", "obs", ["line 11", "obs", "twice"]),
        ("    capacity: 1000000\n", "", ["line 4", '"capacity"']),
        ("1000000", "", ["line 6", "capacity"]),
        ("1000000", "1,000,000", ["line 6", '"1,000,000"']),
        ("1000000", "100.000", ["line 6", "100 or 100000"]),
        ("1000000", "2.5", ["line 6", "whole number"]),
        ("1000000", "0", ["line 4", "capacity"]),
        ("4GiB", "4G", ["line 2", "4GiB or 4GB"]),
        ("float32", "float33", ["line 11", '"float33"', "float32"]),
        ("[2, 3]", "6", ["line 10", "shape"]),
        ("[2, 3]", "[2, 3", ["line 10", "not valid YAML"]),
        ("  - name", "    name", ["line 3", "a list"]),
        ("tables:", "tables:\u00a0", ["line 3", "no-break space"]),
        ("tables:", "---\ntables:", ["line 3", "one YAML document"]),
        ("float32\n", "float32\n---\n", ["line 12", "one YAML document"]),
        ("    min_steps", "\tmin_steps", ["line 7:", "not tabs"]),
        ("1000000", "010", ["line 6", "octal"]),
        ("répétition", "123", ["line 4", "a number", '"123"']),
        ("reward", "on", ["line 11", "as true", '"on"']),
        ("[2, 3]", "[2, 0]", ["line 10", "1 or more"]),
        ("reward: float32", "<<: float32", ["line 11", "takes a map"]),
        ("reward: float32", "<<: *absent", ["line 11", '"absent"']),
        ("reward: float32", "<<: {a: int8}\n      <<: {b: int8}", ["line 12", "[*first, *second]"]),
        ("reward: float32", "a: &x int8\n      b: &x int8", ["line 12", '"x" is given twice']),
    ],
)
def test_a_mistake_is_reported_with_its_file_and_line(save, old, new, facts):
    message = refusal(save(CONFIG.replace(old, new)))
    assert [fact for fact in ["my config.yaml", *facts] if fact not in message] == [], message


@pytest.mark.parametrize("escape", [r"\e[2J", r"\r", r"\x9b2J"])
@pytest.mark.parametrize("word", ["répétition", "reward", "float32", "capacity", "1000000", "4GiB"])
def test_control_characters_do_not_reach_the_terminal(save, word, escape):
    message = refusal(save(CONFIG.replace(word, f'"a{escape}b"')))
    assert message.removesuffix("\n").isprintable(), message


def test_a_file_in_another_encoding_is_refused_not_misread(save):
    message = refusal(save(f"threads: 1\n{CONFIG}".encode("latin-1")))
    assert "line 2" in message
    assert "UTF-8" in message


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_a_nul_in_utf_16_is_reported_with_its_line(save, encoding):
    # One of the two bytes of U+010A is that of a line feed.
    assert "line 3: not text" in refusal(save("\ufeff# \u010a\nthreads: 1\n\0".encode(encoding)))


def test_a_file_that_cannot_be_read_is_named(tmp_path):
    assert 'absent.yaml": No such file' in refusal(tmp_path / "absent.yaml")
    assert "Is a directory" in refusal(tmp_path)


def test_a_table_above_the_memory_limit_stops_the_start(save):
    assert "memory limit is 1 MiB" in refusal(save(CONFIG.replace("4GiB", "1MiB")), status=1)


PACED = (
    CONFIG
    + """\
    samplers:
      per: {type: prioritized, n_step: 3}
      fifo: {type: queue, length: 16, period: 15}
    limiter: {ratio: 8, unit: slices, tolerance: 100}
"""
)


def test_samplers_and_the_limiter_have_the_defaults_of_the_package(serve, connect, save):
    samplers = {"per": rr.Prioritized(n_step=3), "fifo": rr.Queue(length=16, period=15)}
    expected = replace(TABLE, samplers=samplers, limiter=rr.SamplesPerInsert(8, unit="slices", tolerance=100))
    assert connect(serve("--config", save(PACED)), "grpc").info(TABLE.name).table == expected


def test_every_setting_of_a_sampler_and_the_limiter_is_read(serve, connect, save):
    text = (
        PACED.replace("n_step: 3", "length: 80, boundary: pad, period: 40, history: 3, alpha: 0.9")
        .replace("period: 15", "period: 15, boundary: episode, history: 2, on_full: drop")
        .replace("8, unit: slices, tolerance: 100", "0.125, unit: steps, tolerance: 10_000")
    )
    read = connect(serve("--config", save(text)), "grpc").info(TABLE.name).table
    assert read.samplers == {
        "per": rr.Prioritized(length=80, boundary="pad", period=40, history=3, alpha=0.9),
        "fifo": rr.Queue(length=16, period=15, boundary="episode", history=2, on_full="drop"),
    }
    assert read.limiter == rr.SamplesPerInsert(0.125, unit="steps", tolerance=10_000)


def test_choices_may_be_in_any_letter_case(serve, connect, save):
    text = (
        PACED.replace("prioritized", "Prioritized")
        .replace("type: queue", "type: QUEUE, boundary: Episode, on_full: DROP")
        .replace("slices", "Steps")
    )
    read = (
        connect(serve("--config", save(f"{text}    device: CPU\nshm_access: Group\n")), "grpc").info(TABLE.name).table
    )
    assert read.samplers == {
        "per": rr.Prioritized(n_step=3),
        "fifo": rr.Queue(length=16, period=15, boundary="episode", on_full="drop"),
    }
    assert (read.limiter.unit, read.device) == ("steps", "cpu")


@pytest.mark.parametrize(
    ("old", "new", "facts"),
    [
        ("type: prioritized", "type: heap", ["line 13", "prioritized", "queue"]),
        ("type: prioritized, ", "", ["line 13", "type"]),
        ("{type: prioritized, n_step: 3}", "prioritized", ["line 13", "type"]),
        ("n_step:", "nstep:", ["line 13", '"nstep"', '"n_step"']),
        ("n_step: 3", "n_step: 3, length: 4", ['"per"', "n_step", "length"]),
        ("n_step: 3", "alpha: high", ["line 13", "alpha", '"high"']),
        ("n_step: 3", "alpha: -1", ["alpha"]),
        ("fifo", "per", ["line 14", "twice"]),
        (", period: 15", "", ["line 14", '"period"']),
        ("period: 15", "period: 15, alpha: 1", ["line 14", '"alpha"']),
        ("period: 15", "period: 15, on_full: wait", ["line 14", '"wait"', "drop"]),
        ("slices", "batches", ["line 15", '"batches"', "steps"]),
        (", tolerance: 100", "", ["line 15", '"tolerance"']),
        ("ratio: 8", "ratio: 0", ["ratio"]),
        ("{ratio: 8, unit: slices, tolerance: 100}", "8", ["line 15", "limiter"]),
    ],
)
def test_a_mistake_in_a_sampler_or_the_limiter_is_reported(save, old, new, facts):
    message = refusal(save(PACED.replace(old, new)))
    assert [fact for fact in ["my config.yaml", *facts] if fact not in message] == [], message


def test_the_settings_of_checkpoints_access_and_limits_are_read(serve, connect, save, tmp_path):
    (tmp_path / "tokens").write_text("admin: a\n")
    text = f"""\
        checkpoint_dir: ~/saved
        checkpoint_keep: 1
        token_file: "{tmp_path}/tokens"  # Quoted.
        max_connections: 1e0
        transit_limit: 1 MiB
        shm_access: none
    """
    config = save(text.replace("\n", "\r\n").encode("utf-8-sig"))
    server = serve("--config", config, env={"HOME": str(tmp_path)})
    with pytest.raises(rr.PermissionDenied):
        connect(server, "grpc")
    client = connect(server, "grpc", token="a")
    paths = [client.checkpoint() for _ in range(2)]
    assert [str(path) for path in (tmp_path / "saved").glob("*.rr")] == paths[1:]
    with pytest.raises(rr.ResourceExhausted, match="transit_limit"):
        client.publish("policy", {"w": bytes(2 << 20)})
    with new_writer(client, num_envs=1) as writer:
        write(writer, [7])
        with pytest.raises(rr.ResourceExhausted, match="max_connections of 1 "):
            client.sample("t", batch_size=1)


@pytest.mark.parametrize("time", ["172800", "172_800 s", "172800 Seconds", "2880m", "2880 mins", "48h", "48 hours"])
def test_times_take_units(save, time):
    assert "got 172800\n" in refusal(save(f"lease_timeout: {time}"))  # Too long, so that the message shows the value.


@pytest.mark.parametrize(
    ("line", "facts"),
    [
        ("checkpoint_interval: 500ms", ["line 2", '"500ms"', "10min"]),
        ("checkpoint_keep: all", ["line 2", '"all"']),
        ("checkpoint_dir:", ["line 2", "checkpoint_dir"]),
        ("token_file:", ["line 2", "token_file"]),
        ("tokens: {admin: s3cret}", ["line 2", '"tokens"', '"token_file"']),
        ("tls_ca: ca.pem", ["line 2", '"tls_ca"', '"tls_client_ca"']),
        ("allow_unauthenticated: maybe", ["line 2", "true or false"]),
        ("max_connections: 1e30", ["line 2", "max_connections"]),
        ("transit_limit: 1e9TiB", ["line 2", "transit_limit"]),
        ("listen: localhost", ["line 2", "HOST:PORT"]),
        ("metrics_listen: 7374", ["line 2", "HOST:PORT"]),
        ("shm_access: everyone", ["line 2", '"everyone"', '"all"']),
        ("checkpoint_keep: 0", ["line 2", "1 or more"]),
        ("checkpoint_interval: -1", ["line 2", "0 or more"]),
        ("tables: [&t {name: t, num_envs: 1, capacity: 1, fields: {x: int8}},\n *t]", ["line 3", "twice", "line 2"]),
        (f"tables: [{{fields: {'{a: ' * 17}int8{'}' * 17}}}]", ["line 2", "16 levels"]),
        ("tables: [{fields: {x: {dtype: int8, shape: [1, 1, 1, 1, 1, 1, 1, 1, 1]}}}]", ["line 2", "8 axes"]),
        pytest.param(f"tables: [&t {{}}{', *t' * 16384}]", ["line 2", "16384 tables"], id="tables"),
        pytest.param("#" * 2**20, ["larger than 1 MiB"], id="bytes"),
    ],
)
def test_a_mistake_in_a_setting_or_a_passed_limit_is_reported(save, line, facts):
    message = refusal(save(f"threads: 1\n{line}\n"))
    assert [fact for fact in ["my config.yaml", *facts] if fact not in message] == [], message
    assert "s3cret" not in message


@pytest.mark.parametrize("key", ["threads", "lease_timeout", "max_connections"])
def test_a_setting_has_the_same_range_in_the_file_as_in_the_server(save, key):
    with pytest.raises(rr.InvalidArgument) as raised:
        rr.Server(**{key: 0})
    allowed = re.search(r"must be from \S+ to \d+", str(raised.value))[0]
    assert f"line 1, {key}: {allowed}, got 0" in refusal(save(f"{key}: 0"))
