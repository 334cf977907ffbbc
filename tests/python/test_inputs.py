"""Dtypes, conversions, and the kinds of array that a writer takes."""

import array
import ctypes

import numpy as np
import pytest

import replayring as rr
from tables import DTYPES, new_writer, rows

VALUES = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


class OnlyDLPack:
    def __init__(self, source):
        self._source = source

    def __dlpack__(self, **options):
        return self._source.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._source.__dlpack_device__()


def unaligned(values):
    copy = np.zeros(values.nbytes + 1, np.uint8)[1:].view(values.dtype).reshape(values.shape)
    copy[...] = values
    return copy


def in_a_record(values):
    records = np.zeros(values.shape, [("padding", "u1"), ("value", values.dtype)])
    records["value"] = values
    return records["value"]


KINDS = {
    "list": lambda values: values.tolist(),
    "tuple of arrays": tuple,
    "memoryview": memoryview,
    "ctypes": np.ctypeslib.as_ctypes,
    "DLPack": OnlyDLPack,
    "DLPack, transposed": lambda values: OnlyDLPack(np.asfortranarray(values)),
    "transposed": np.asfortranarray,
    "sliced": lambda values: values.repeat(2, axis=1).repeat(3, axis=2)[:, ::2, ::3],
    "reversed": lambda values: np.flip(np.flip(values).copy()),
    "big-endian": lambda values: values.astype(values.dtype.newbyteorder(">")),
    "read-only": lambda values: np.frombuffer(values.tobytes(), values.dtype).reshape(values.shape),
    "unaligned": unaligned,
    "in a record": in_a_record,
}


def round_trip(client, dtype, value):
    """Stores `value`, of shape [1, n], in a field of `dtype`."""
    with new_writer(client, {"x": rr.Field(dtype, len(value[0]))}) as writer:
        writer.append({"x": value})
    return rows(client, 1)["x"][0, 0]


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_comes_back_bit_for_bit(client, dtype):
    noise = np.random.default_rng(0).integers(0, 2 if dtype == "bool" else 256, (1, 8192), np.uint8)
    back = round_trip(client, dtype, noise.view(dtype))
    assert back.dtype == dtype
    assert back.tobytes() == noise.tobytes()


@pytest.mark.parametrize("source", ["float32", "float64"])
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_input_stores_the_same_values(client, kind, source):
    with new_writer(client, {"x": rr.Field("float32", 4)}, num_envs=2) as writer:
        writer.extend({"x": KINDS[kind](VALUES.astype(source))})
    np.testing.assert_array_equal(client.read("t", envs=[0, 1], starts=[0, 0], length=3)["x"], VALUES)


@pytest.mark.parametrize(
    "value",
    [b"\x01\x02", bytearray([1, 2]), array.array("h", [1, 2]), (ctypes.c_int * 2)(1, 2), range(1, 3)],
    ids=lambda value: type(value).__name__,
)
def test_the_standard_library_has_usable_inputs(client, value):
    with new_writer(client, num_envs=2) as writer:
        writer.append({"x": value})
    assert client.read("t", envs=[0, 1], starts=[0, 0])["x"].tolist() == [[1], [2]]


def test_a_broadcast_view_of_the_right_shape_is_stored(client):
    assert round_trip(client, "int64", np.broadcast_to(7, (1, 3))).tolist() == [7, 7, 7]


@pytest.mark.parametrize(
    ("source", "target", "values"),
    [
        ("float64", "float32", [0.1, -1e30, np.inf, np.nan]),
        ("float64", "float16", [0.1, 65504, 1e-7, -np.inf]),
        ("float32", "bfloat16", [0.1, 1.00390625, 1.01171875, np.nan]),
        ("bfloat16", "float64", [0.1, -3e38]),
        ("float16", "bfloat16", [0.1, 65504]),
        ("int64", "uint8", [0, 255]),
        ("int64", "int8", [-128, 127]),
        ("uint64", "int64", [0, 2**63 - 1]),
        ("int8", "uint64", [0, 127]),
        ("int64", "float32", [-3, 2**40 + 1]),
        ("uint64", "float64", [2**64 - 1]),
        ("bool", "float16", [True, False]),
    ],
)
def test_conversions_round_as_numpy_does(client, source, target, values):
    value = np.array([values], source)
    back = round_trip(client, target, value)
    assert back.dtype == target
    np.testing.assert_array_equal(back.astype(np.longdouble), value[0].astype(target).astype(np.longdouble))


@pytest.mark.parametrize(
    ("value", "target", "message"),
    [
        ([[1, 300]], "uint8", "300"),
        ([[1, -1]], "uint64", "-1"),
        ([[1, -129]], "int8", "-129"),
        (np.array([[1, 2**63]], np.uint64), "int64", str(2**63)),
        ([[1, 2**64]], "uint64", ""),
        ([[1, 1.5]], "int64", "float64"),
        ([[1.0, 2.0]], "int64", "float64"),
        ("bfloat16", "uint16", "bfloat16"),
        ([[0, 1]], "bool", "int64"),
        ([[True, False]], "int64", "bool"),
        ([[1j, 2j]], "float32", "complex"),
        ([["1", "2"]], "float32", ""),
        (np.zeros((1, 2), "datetime64[s]"), "int64", "datetime64"),
    ],
)
def test_other_conversions_are_refused_and_store_nothing(client, value, target, message):
    value = np.ones((1, 2), value) if isinstance(value, str) else value
    with new_writer(client, {"first": rr.Field("int8"), "x": rr.Field(target, 2)}) as writer:
        with pytest.raises(rr.InvalidArgument, match=f'field "x".*{message}'):
            writer.append({"first": [1], "x": value})
        writer.append({"first": [2], "x": np.zeros((1, 2), target)})
    assert client.info("t").appended == 1
    assert rows(client, 1)["first"].tolist() == [[2]]


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "int64"])
@pytest.mark.parametrize("flipped", [False, True])
def test_a_wide_input_stored_by_columns_is_masked_row_by_row(client, dtype, flipped):
    rng = np.random.default_rng(0)
    values = rng.integers(0, 256, (37, 70)).astype(dtype).T
    values = np.flip(values) if flipped else values
    mask = rng.random(70) < 0.5
    with new_writer(client, {"x": rr.Field(dtype, 37)}, num_envs=70) as writer:
        writer.append({"x": values}, mask=mask)
    envs = np.flatnonzero(mask)
    assert client.info("t").steps == len(envs)
    np.testing.assert_array_equal(client.read("t", envs=envs, starts=0 * envs)["x"][:, 0], values[mask])
