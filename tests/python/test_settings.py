"""The Python classes, the config file and the sample options must agree with the messages of replay.proto."""

import dataclasses
import inspect
import json
import typing

import grpc
import numpy as np
import pytest

import replayring as rr
import wire
from processes import run
from tables import new_writer, table, write


def messages_within(descriptor):
    yield descriptor
    for field in descriptor.fields:
        if field.message_type is not None:
            yield from messages_within(field.message_type)


def parameters(function):
    return inspect.signature(function).parameters


def required(function):
    return {name for name, parameter in parameters(function).items() if parameter.default is parameter.empty}


# Python has no class for the message Sampler: a sampler is a key and a value of `Table.samplers`.
MESSAGES = {each.name: each for each in messages_within(wire.descriptor("Table")) if each.name != "Sampler"}


@pytest.mark.parametrize("name", MESSAGES)
def test_a_class_has_the_settings_of_its_message(name):
    attributes = {attribute.name for attribute in dataclasses.fields(getattr(rr, name))}
    assert attributes == set(parameters(getattr(rr, name)))
    assert attributes | ({"name"} if name == "Field" else set()) == set(MESSAGES[name].fields_by_name)


@pytest.mark.parametrize(
    ("name", "field"),
    [(name, field.name) for name in MESSAGES for field in MESSAGES[name].fields if field.enum_type and name != "Field"],
)
def test_a_choice_is_typed_with_the_words_of_its_enum(name, field):
    unspecified, *values = (value.name for value in MESSAGES[name].fields_by_name[field].enum_type.values)
    words = tuple(value.removeprefix(unspecified.removesuffix("UNSPECIFIED")).lower() for value in values)
    assert typing.get_args(typing.get_type_hints(getattr(rr, name))[field]) == words


# Each class gets its required settings, and no other.
LEAST = {
    "Table": {"name": "t", "num_envs": 2, "capacity": 100},
    "Field": {"dtype": "int8"},
    "Prioritized": {},
    "Queue": {"length": 4, "period": 3},
    "SamplesPerInsert": {"ratio": 2, "tolerance": 10},
}
KINDS = {field.name: field.message_type.name for field in wire.descriptor("Sampler").oneofs_by_name["kind"].fields}
PARTS = {
    field.name: field.message_type.name
    for field in MESSAGES["Table"].fields
    if field.message_type is not None and field.has_presence
}


def least_table():
    return rr.Table(
        **LEAST["Table"],
        fields={"x": rr.Field(**LEAST["Field"])},
        samplers={kind: getattr(rr, name)(**LEAST[name]) for kind, name in KINDS.items()},
        **{part: getattr(rr, name)(**LEAST[name]) for part, name in PARTS.items()},
    )


def least_config(tmp_path, least):
    """JSON is also YAML."""
    settings = least["Table"] | {part: least[name] for part, name in PARTS.items()}
    settings["fields"] = {"x": least["Field"] or {"shape": []}}
    settings["samplers"] = {kind: {"type": kind} | least[name] for kind, name in KINDS.items()}
    path = tmp_path / "config.yaml"
    path.write_text(json.dumps({"tables": [settings]}))
    return path


def test_a_message_has_the_defaults_of_the_classes(server):
    created = LEAST["Table"] | {part: LEAST[name] for part, name in PARTS.items()}
    created["fields"] = [{"name": "x", "dtype": "D_TYPE_INT8"}]
    created["samplers"] = [{"name": kind, kind: LEAST[name]} for kind, name in KINDS.items()]
    request = wire.message("CreateTableRequest", table=created).SerializeToString()
    assert wire.call(server, "CreateTable", request) == (grpc.StatusCode.OK, "")
    assert server.client().info("t").table == least_table()


def test_a_config_file_has_the_defaults_of_the_classes(serve, connect, tmp_path):
    assert connect(serve("--config", least_config(tmp_path, LEAST)), "grpc").info("t").table == least_table()


@pytest.mark.parametrize("name", MESSAGES)
def test_a_config_file_requires_what_a_class_requires(name, tmp_path):
    assert set(LEAST[name]) == required(getattr(rr, name)) - {"fields"}
    for key in LEAST[name]:
        fewer = {other: value for other, value in LEAST[name].items() if other != key}
        result = run("print_config", least_config(tmp_path, LEAST | {name: fewer}))
        assert f'expected the key "{key}"' in json.loads(result.stdout)["error"]


def test_the_json_of_info_configures_the_same_table(server, serve, connect, tmp_path):
    samplers = {"a": rr.Queue(length=3, period=2, on_full="drop"), "b": rr.Prioritized(n_step=3, alpha=0)}
    limiter = rr.SamplesPerInsert(0.5, unit="steps", tolerance=7)
    declared = table({"obs": {"x": rr.Field("uint8", (2, 3))}}, min_steps=4, samplers=samplers, limiter=limiter)
    server.client().create_table(declared)
    (printed,) = json.loads(run("replayring", "info", "--json", server.address).stdout)["tables"]
    path = tmp_path / "config.yaml"
    path.write_text(json.dumps({"tables": [{name: printed[name] for name in MESSAGES["Table"].fields_by_name}]}))
    read = connect(serve("--config", path), "grpc").info("t").table
    assert (read, list(read.samplers)) == (declared, ["a", "b"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": ""}, "device must not be empty"),
        ({"samplers": {"p": rr.Prioritized(alpha=None)}}, "alpha must be a number, got None"),
        ({"samplers": {"p": rr.Prioritized(boundary="")}}, 'boundary must be one of "episode", "cross", "pad", got ""'),
        ({"samplers": {"q": rr.Queue(length=0, period=1)}}, "length must be from 1"),
    ],
)
def test_an_empty_value_is_not_taken_for_the_default(options, message):
    with pytest.raises(rr.InvalidArgument, match=message):
        table(**options)


CALLS = {
    "sample": {"batch_size": 1},
    "stream": {"batch_size": 1},
    "read": {"envs": [0], "starts": [0]},
    "sample_transitions": {"batch_size": 1},
    "stream_transitions": {"batch_size": 1},
}


@pytest.mark.parametrize(
    ("call", "option"), [(call, option) for call in CALLS for option in list(parameters(getattr(rr.Client, call)))[2:]]
)
def test_every_keyword_of_a_draw_reaches_a_check(server, call, option):
    with pytest.raises(rr.InvalidArgument, match=option):
        getattr(server.client(), call)("t", **CALLS[call] | {option: object()})


def test_sample_options_take_numpy_values_and_any_iterable(server):
    client = server.client()
    write(new_writer(client), range(50))
    plain = client.sample("t", batch_size=4, length=3, fields=["x"], time_major=True, seed=2**64 - 1)
    other = client.sample(
        "t", batch_size=np.int32(4), length=3.0, fields=iter([np.str_("x")]), time_major=np.True_, seed=~np.uint64(0)
    )
    assert (other["x"].shape, other["x"].tolist()) == ((3, 4), plain["x"].tolist())
