"""Arguments in GPU memory. Each is complete only in the order of its stream, and is gone right after the call."""

import contextlib
import weakref

import numpy as np
import pytest

import replayring as rr
from devices import DEVICE, GPU_INDEX
from dlpack import DeviceArray, OnlyDLPack
from gpu_tables import expected, fill, on_host, read
from libcuda import count_gpus, gpu
from tables import new_writer, rows, write

pytestmark = pytest.mark.gpu

VALUES = np.arange(1, 61, dtype=np.float32).reshape(3, 4, 5)
LAYOUTS = {
    "contiguous": lambda values: values,
    "transposed": np.asfortranarray,
    "sliced": lambda values: values.repeat(2, axis=0).repeat(3, axis=-1)[::2, ..., ::3],
    "reversed": lambda values: np.flip(np.flip(values).copy()),
}


@pytest.fixture(params=["gpu table", "cpu table"])
def device(request):
    return DEVICE if request.param == "gpu table" else "cpu"


@contextlib.contextmanager
def fleeting(*values):
    """GPU arrays that their stream fills late, and overwrites as soon as the block ends."""
    arrays = [DeviceArray(np.asarray(value)).late() for value in values]
    yield arrays
    for array in arrays:
        array.overwrite()
    gpu().producer.synchronize()


def everything(client, length, envs=3):
    return client.read("t", envs=range(envs), starts=[0] * envs, length=length)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_fields_of_any_strides_are_stored(client, device, layout):
    fields = {"same": rr.Field("float32", 5), "wide": rr.Field("float32", 5), "host": rr.Field("float32", 5)}
    writer = new_writer(client, fields, num_envs=3, device=device)
    with fleeting(LAYOUTS[layout](VALUES), LAYOUTS[layout](VALUES.astype(np.float64))) as (same, wide):
        writer.extend({"same": same, "wide": wide, "host": VALUES})
    writer.flush()
    for array in everything(client, 4).values():
        np.testing.assert_array_equal(on_host(array), VALUES, strict=True)


@pytest.mark.parametrize("half", ["float16", "bfloat16"])
def test_conversions_round_as_numpy_does(client, device, half):
    cases = [
        ("float64", "float32", [0.1, -1e30, np.inf, np.nan]),
        ("float32", half, [0.1, 1.00390625, 1.01171875, 1e-7, np.nan]),
        (half, "float64", [0.1, -65000]),
        ("bool", half, [True, False]),
        ("int8", "int64", [-128, 127]),
        ("int64", "uint8", [0, 255]),
        ("int64", "float32", [-3, 2**40 + 1]),
        ("uint64", "float64", [2**64 - 1]),
    ]
    fields = {f"{source} to {target}": rr.Field(target, len(values)) for source, target, values in cases}
    given = [np.array([values], source) for source, _, values in cases]
    with new_writer(client, fields, device=device) as writer, fleeting(*given) as arrays:
        writer.append(dict(zip(fields, arrays, strict=True)))
    batch = rows(client, 1)
    for (name, field), values in zip(fields.items(), given, strict=True):
        wanted = values.astype(field.dtype).astype(np.longdouble)
        np.testing.assert_array_equal(on_host(batch[name])[0].astype(np.longdouble), wanted, err_msg=name)


def test_what_is_refused_on_the_host_is_refused_on_the_gpu(client, device):
    writer = new_writer(client, {"x": rr.Field("uint8", 2)}, device=device)
    for values, message in ([[1, 300]], "300"), ([[1.0, 2.0]], "float64"), ([1, 2], r"int64\[2\]"):
        with pytest.raises(rr.InvalidArgument, match=f'field "x".*{message}'), fleeting(values) as (x,):
            writer.append({"x": x})
    writer.flush()
    assert client.info("t").appended == 0


@pytest.mark.parametrize("kind", [DeviceArray, OnlyDLPack])
def test_a_producer_may_drop_its_array_and_gets_the_memory_back(client, device, kind):
    writer = new_writer(client, {"x": rr.Field("float32", 5)}, num_envs=3, device=device)
    references = []
    for t in range(4):
        step = kind(VALUES[:, t].copy()).late()
        references.append(weakref.ref(step))
        writer.append({"x": step})
        del step
    writer.flush()
    np.testing.assert_array_equal(on_host(everything(client, 4)["x"]), VALUES)
    gpu().producer.synchronize()
    gpu().default.synchronize()
    writer.flush()
    assert [reference() for reference in references] == [None] * 4


def test_flags_masks_envs_and_priorities(client, device):
    samplers = {"per": rr.Prioritized(alpha=1)}
    writer = new_writer(client, {"x": rr.Field("float32", 5)}, num_envs=3, samplers=samplers, device=device)
    given = {"envs": [2, 1, 0], "mask": [True, False, True], "priority": np.float32([1, 5, 3])}
    given |= {"is_last": [True, True, True], "is_terminal": [False, True, True]}
    for name in given:  # One at a time, or waiting for the first would hide not waiting for the rest.
        with fleeting(given[name]) as (array,):
            writer.append({"x": DeviceArray(VALUES[:, 0])}, **given | {name: array})
    writer.flush()
    assert client.info("t").appended == 10

    with fleeting([2, 0], [0, 0]) as (envs, starts):
        batch = client.read("t", envs=envs, starts=starts, length=5)
    np.testing.assert_array_equal(on_host(batch["x"]), VALUES[[0, 2], :1].repeat(5, axis=1))
    assert on_host(batch.is_last).all()
    assert on_host(batch.is_terminal).tolist() == [[False] * 5, [True] * 5]
    drawn = client.sample("t", batch_size=200, sampler="per", seed=0)
    np.testing.assert_allclose(on_host(drawn.probability), np.where(on_host(drawn.env) == 0, 3 / 20, 1 / 20))


def test_end_episode_fills_in_zeros(client, device):
    writer = new_writer(client, {"x": rr.Field("float32", 5), "y": rr.Field("int8")}, num_envs=3, device=device)
    with fleeting(VALUES[:, 0], True) as (x, is_terminal):
        writer.end_episode({"x": x}, is_terminal=is_terminal)
    writer.flush()
    batch = everything(client, 1)
    np.testing.assert_array_equal(on_host(batch["x"]), VALUES[:, :1])
    assert (on_host(batch["y"]).any(), on_host(batch.is_terminal).all()) == (False, True)


def test_priorities_are_updated(client, device):
    write(new_writer(client, samplers={"per": rr.Prioritized(alpha=1)}, device=device), [0, 1, 2])
    ids = client.read("t", envs=[0, 0, 0], starts=[0, 1, 2]).ids
    with fleeting(np.float32([1, 0, 3])) as (priorities,):
        client.update_priorities("t", ids, priorities)
    batch = client.sample("t", batch_size=100, sampler="per", seed=0)
    assert set(zip(on_host(batch.start), on_host(batch.probability), strict=True)) == {(0, 0.25), (2, 0.75)}


@pytest.mark.parametrize(("reduce", "given"), [("replace", VALUES), ("add", np.asfortranarray(VALUES, np.float64))])
def test_values_are_written_back(client, device, reduce, given):
    with new_writer(client, {"x": rr.Field("float32", 5)}, num_envs=3, device=device) as writer:
        writer.extend({"x": np.ones((3, 4, 5))})
    ids = everything(client, 4).ids
    with fleeting(given) as (values,):
        client.update("t", ids, {"x": values}, reduce=reduce)
    np.testing.assert_array_equal(on_host(everything(client, 4)["x"]), VALUES + (reduce == "add"))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_out_is_filled_after_what_its_stream_was_doing(client, device, layout):
    fill(client, device=device)
    out = DeviceArray(LAYOUTS[layout](np.full_like(expected(0), -1))).late()
    batch = client.read("t", envs=[0], starts=[7], length=4, out={"x": out})
    np.testing.assert_array_equal(out.numpy(), expected(7))
    np.testing.assert_array_equal(batch["x"].numpy(), expected(7))


def test_weights_are_published(client):
    with fleeting(VALUES, np.asfortranarray(VALUES), 7) as (w, transposed, count):
        client.publish("policy", {"w": w, "transposed": transposed, "count": count})
    weights = client.fetch("policy")
    for name, values in ("w", VALUES), ("transposed", VALUES), ("count", np.array(7)):
        np.testing.assert_array_equal(weights[name], values, strict=True)


def test_a_batch_of_one_table_is_appended_to_another(server, connect, client, device):
    source = connect(server, "local")
    fill(source)
    with new_writer(client, source.info("t").table.fields, name="copy", device=device) as writer:
        for start in range(0, 40, 4):
            writer.extend(read(source, start))
    np.testing.assert_array_equal(on_host(client.read("copy", envs=[0], starts=[0], length=40)["x"]), expected(0, 40))


def test_arrays_may_be_on_another_gpu_than_the_table(client):
    if count_gpus() < 2:
        pytest.skip("needs two GPUs")
    other = gpu((GPU_INDEX + 1) % count_gpus()).producer
    with new_writer(client, {"x": rr.Field("float32", 5)}, num_envs=3) as writer:
        writer.extend({"x": DeviceArray(VALUES, other).late()})
    out = DeviceArray(0 * VALUES, other)
    client.read("t", envs=[0, 1, 2], starts=[0, 0, 0], length=4, out={"x": out})
    np.testing.assert_array_equal(out.numpy(), VALUES)
