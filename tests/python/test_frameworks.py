"""Torch and JAX arrays, in and out."""

import gc
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import replayring as rr
from tables import DTYPES, new_writer, rows, stored, write

METADATA = ["is_first", "is_last", "is_terminal", "is_interrupted", "mask", "steps", "env", "start", "probability"]


@pytest.mark.parametrize("dtype", DTYPES)
def test_torch_tensors_of_every_dtype_come_back_without_a_copy(client, dtype):
    tensor = torch.tensor([[1, 0, 100]]).to(getattr(torch, dtype))
    with new_writer(client, {"x": rr.Field(tensor.dtype, 3)}) as writer:
        writer.append({"x": tensor})
    batch = rows(client, 1)
    back = batch.torch()["x"]
    assert (back.dtype, back[0].tolist()) == (tensor.dtype, tensor.tolist())
    assert back.data_ptr() == batch["x"].ctypes.data


@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES if not dtype.endswith("64")])
def test_jax_arrays_of_every_dtype_come_back_without_a_copy(client, dtype):
    array = jax.device_put(np.array([[1, 0, 100]]).astype(dtype))
    with new_writer(client, {"odd": rr.Field("uint8"), "x": rr.Field(dtype, 3)}) as writer:
        writer.append({"odd": [1], "x": array})
    batch = rows(client, 1)
    back = batch.jax()["x"]
    assert isinstance(back, jax.Array)
    assert (back.dtype, np.asarray(back)[0].tolist()) == (array.dtype, array.tolist())
    assert back.unsafe_buffer_pointer() == batch["x"].ctypes.data


def test_metadata_is_converted_too(client):
    writer = new_writer(client)
    write(writer, [1, 2], finish=True)
    batch = rows(client, 2)
    for converted, kind in ((batch.torch(), torch.Tensor), (batch.jax(), jax.Array)):
        assert isinstance(converted.weights(), kind)
        for name in METADATA:
            assert isinstance(getattr(converted, name), kind)
            assert getattr(converted, name).tolist() == getattr(batch, name).tolist()
    for name in METADATA:
        assert getattr(batch.torch(), name).data_ptr() == getattr(batch, name).ctypes.data, name


def test_jax_never_wraps_an_integer_that_needs_64_bits(client):
    writer = new_writer(client)
    write(writer, [2**40])
    with pytest.raises(rr.FailedPrecondition, match="jax_enable_x64"):
        rows(client, 1).jax()["x"]
    with jax.enable_x64():
        assert rows(client, 1).jax()["x"].tolist() == [[2**40]]


def test_a_tensor_that_requires_grad_is_stored_and_not_kept(client):
    writer = new_writer(client, {"x": rr.Field("float32", 2)})
    leaf = torch.tensor([[1.0, 2.0]], requires_grad=True)
    result = leaf * 2
    references = [weakref.ref(held) for held in (leaf, result, result.untyped_storage())]
    writer.append({"x": result})
    del leaf, result
    gc.collect()
    assert [reference() for reference in references] == [None] * 3
    writer.flush()
    assert stored(client, 1) == [[2, 4]]


@pytest.mark.parametrize(
    "view",
    [
        torch.arange(4.0).reshape(2, 2).T,
        torch.arange(8.0).reshape(2, 4)[:, 1::2],
        torch.tensor([1.0, 2.0]).expand(2, 2),
        torch.tensor([[1j, 2j], [3j, 4j]]).conj().imag,
    ],
    ids=["transposed", "sliced", "expanded", "negated lazily"],
)
def test_a_torch_view_is_stored_as_it_reads(client, view):
    with new_writer(client, {"x": rr.Field("float32", 2)}, num_envs=2) as writer:
        writer.append({"x": view})
    assert client.read("t", envs=[0, 1], starts=[0, 0])["x"][:, 0].tolist() == view.tolist()


@pytest.mark.parametrize("make", [torch.tensor, jnp.array], ids=["torch", "jax"])
def test_flags_masks_and_ids_may_be_framework_arrays(client, make):
    writer = new_writer(client, num_envs=2)
    writer.append({"x": make([5, 6])}, envs=make([1, 0]), mask=make([True, False]), is_last=make(True))
    writer.flush()
    batch = client.read("t", envs=make([1]), starts=make([0]))
    assert (batch["x"].tolist(), batch.is_last.tolist(), client.info("t").steps) == ([[5]], [[True]], 1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_out_takes_a_permuted_tensor(client, dtype):
    values = torch.arange(6, dtype=dtype).reshape(1, 3, 2)
    with new_writer(client, {"x": rr.Field(dtype, 2)}) as writer:
        writer.extend({"x": values})
    out = torch.zeros(2, 3, 1, dtype=dtype).permute(2, 1, 0)
    client.sample("t", batch_size=1, length=3, out={"x": out})
    assert torch.equal(out, values)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: torch.zeros(1, 1, requires_grad=True), "requires grad"),
        (lambda: torch.zeros(1, 1, device="meta"), "dense tensor"),
        (lambda: torch.zeros(0), r"float32\[1, 1\]"),
        (lambda: jnp.zeros((1, 1)), "JAX"),
    ],
)
def test_out_refuses_what_must_not_be_written_to_or_resized(client, make, message):
    with new_writer(client, {"x": rr.Field("float32")}) as writer:
        writer.append({"x": [1.0]})
    with pytest.raises(rr.InvalidArgument, match=message):
        client.sample("t", batch_size=1, out={"x": make()})


def test_a_state_dict_is_published_and_loaded(client):
    learner, actor = (torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2)) for _ in range(2))
    learner(torch.arange(6.0).reshape(2, 3))
    client.publish("policy", learner.state_dict())
    actor.load_state_dict(client.fetch("policy").torch())
    torch.testing.assert_close(actor.state_dict(), learner.state_dict(), rtol=0, atol=0)
