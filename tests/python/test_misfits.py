"""A value that doesn't fit its field is refused on every road into a table."""

import numpy as np
import pytest

import replayring as rr
from tables import DTYPES, new_writer, rows, stored

ROADS = {
    "append": lambda client, writer, value: writer.append({"x": value}),
    "masked append": lambda client, writer, value: writer.append({"x": value}, mask=[True]),
    "extend": lambda client, writer, value: writer.extend({"x": value[None]}),
    "end_episode": lambda client, writer, value: writer.end_episode({"x": value}),
    "step": lambda client, writer, value: writer.step({"x": value}),
    "final": lambda client, writer, value: writer.step({"x": value * 0}, terminated=True, final={"x": value}),
    "update": lambda client, writer, value: client.update("t", rows(client, 1).ids, {"x": value[None]}),
}
FLOATS = ["float16", "bfloat16", "float32", "float64"]


def largest(dtype):
    return 255 * 2.0**120 if dtype == "bfloat16" else (np.finfo if dtype in FLOATS else np.iinfo)(dtype).max


@pytest.mark.parametrize("road", ROADS)
@pytest.mark.parametrize(("value", "dtype"), [(70000.0, "float16"), (-1e39, "float32"), (70000, "float16")])
def test_a_finite_value_is_never_stored_as_infinity(client, road, value, dtype):
    with new_writer(client, {"x": rr.Field(dtype, 2)}) as writer:
        writer.append({"x": [[1, 2]]})
        writer.flush()
        with pytest.raises(rr.InvalidArgument, match=rf'field "x": (70000|-1e\+39) does not fit {dtype}'):
            ROADS[road](client, writer, np.array([[3, value]]))
    assert (client.info("t").appended, stored(client, 1)) == (1, [[1, 2]])


@pytest.mark.cpu_only
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("target", FLOATS)
def test_each_dtypes_largest_value_is_refused_just_where_numpy_would_overflow(client, target, stride):
    writer = new_writer(client, {"x": rr.Field(target, 67)})
    for source in DTYPES[1:]:
        for place in (0, 31, 66):  # In the first vector, in a later one, and in the tail.
            value = np.ones((1, 67 * stride), source)[:, ::stride]
            value[0, place] = largest(source)
            with np.errstate(over="ignore"):
                overflows = np.isinf(value.astype("float64").astype(target)).any()
            if overflows:
                with pytest.raises(rr.InvalidArgument, match="does not fit"):
                    writer.append({"x": value})
            else:
                writer.append({"x": value})


def test_rounding_and_values_that_are_already_infinite_stay_allowed(client):
    writer = new_writer(client, {"x": rr.Field("float16", 5)})
    writer.append({"x": [[65519.9, np.inf, -np.inf, np.nan, 1e-30]]})
    with pytest.raises(rr.InvalidArgument, match="65520 does not fit"):
        writer.append({"x": [[np.inf, 65520.0, 0, 0, 0]]})
    writer.flush()
    np.testing.assert_array_equal(stored(client, 1), [[65504, np.inf, -np.inf, np.nan, 0]])


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([2**63, 1], "uint64"),
        ([1, 2**64 - 1], "uint64"),
        ([np.uint64(2**60 + 1), -1], "int64"),
        ([np.int8(1), np.uint64(2**63 + 1)], "uint64"),
    ],
)
def test_a_list_of_integers_is_stored_exactly(client, values, dtype):
    with new_writer(client, {"x": rr.Field(dtype, 2)}) as writer:
        writer.append({"x": [values]})
    assert stored(client, 1) == [[int(value) for value in values]]


@pytest.mark.parametrize("values", [[2**63, -1], [2**63, 1.0]])
def test_a_list_that_no_integer_type_holds_is_refused(client, values):
    with pytest.raises(rr.InvalidArgument, match='field "x"'):
        new_writer(client, {"x": rr.Field("uint64", 2)}).append({"x": [values]})
