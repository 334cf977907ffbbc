"""CUDA tensors, in and out."""

import numpy as np
import pytest
import torch

import replayring as rr
from devices import DEVICE
from dlpack import Taken
from gpu_tables import STEPS, WIDTH, expected, fill, on_host, read
from tables import DTYPES, new_writer, rows

pytestmark = pytest.mark.real_gpu

METADATA = ["is_first", "is_last", "is_terminal", "is_interrupted", "mask", "steps", "env", "start", "probability"]


@pytest.fixture(params=["default stream", "side stream"])
def stream(request):
    """The current one."""
    chosen = torch.cuda.Stream(DEVICE) if request.param == "side stream" else torch.cuda.default_stream(DEVICE)
    with torch.cuda.device(DEVICE), torch.cuda.stream(chosen):
        yield chosen
    torch.cuda.synchronize(DEVICE)


@pytest.fixture(params=["local", "shm"])
def learner(request, server, serve, connect):
    return connect(server if request.param == "local" else serve(), request.param)


def keep_busy():
    """Occupies the current stream for a tenth of a second or so."""
    torch.cuda._sleep(200_000_000)


def to_gpu(values):
    return torch.from_numpy(values).to(DEVICE)


@pytest.mark.parametrize("dtype", DTYPES)
def test_tensors_of_every_dtype_come_back_without_a_copy(server, connect, dtype):
    client = connect(server, "local")
    tensor = torch.tensor([[1, 0, 100]]).to(getattr(torch, dtype))
    with new_writer(client, {"x": rr.Field(dtype, 3)}) as writer:
        writer.append({"x": tensor.to(DEVICE)})
    batch = rows(client, 1)
    back = batch.torch()["x"]
    assert (back.device, back.dtype) == (torch.device(DEVICE), tensor.dtype)
    assert back.cpu()[0].tolist() == tensor.tolist()
    assert back.data_ptr() == Taken(batch["x"]).address


def test_metadata_is_on_the_gpu_too(learner, stream):
    fill(learner)
    batch = learner.sample("t", batch_size=8, length=4, seed=0)
    tensors = batch.torch()
    for name in METADATA:
        assert getattr(tensors, name).device == torch.device(DEVICE)
        assert getattr(tensors, name).tolist() == getattr(batch, name).numpy().tolist()
    assert tensors.weights().tolist() == [1] * 8


def test_the_current_stream_waits_for_a_gather_that_is_late(server, connect, stream):
    client = connect(server, "local")
    writer = new_writer(client, {"x": rr.Field("int32", WIDTH)})
    step = to_gpu(expected(7))
    stream.synchronize()
    with torch.cuda.stream(torch.cuda.Stream(DEVICE)):
        keep_busy()
        writer.extend({"x": step})
    writer.flush()
    np.testing.assert_array_equal(read(client, 0).torch()["x"].cpu().numpy(), expected(7))


def test_a_dropped_batch_is_not_reused_before_the_current_stream_has_read_it(learner, stream):
    fill(learner)
    copies = torch.zeros((20, 1, 4, WIDTH), dtype=torch.int32, device=DEVICE)
    for _ in range(2):  # The first round allocates and loads, which may wait for the stream.
        copies.zero_()
        keep_busy()
        for start in range(20):
            copies[start].copy_(read(learner, start).torch()["x"])
            read(learner, STEPS - 4)
        np.testing.assert_array_equal(copies.cpu().numpy(), [expected(start) for start in range(20)])


def test_a_dropped_batch_is_not_reused_before_a_second_stream_has_read_it(learner, stream):
    fill(learner)
    copies = torch.zeros((20, 1, 4, WIDTH), dtype=torch.int32, device=DEVICE)
    loader = torch.cuda.Stream(DEVICE)
    for _ in range(2):
        copies.zero_()
        keep_busy()
        for start in range(20):
            with torch.cuda.stream(loader):
                tensor = read(learner, start).torch()["x"]
            stream.wait_stream(loader)
            copies[start].copy_(tensor)
        np.testing.assert_array_equal(copies.cpu().numpy(), [expected(start) for start in range(20)])


def test_a_batch_may_die_while_a_graph_is_captured(learner):
    fill(learner)
    tensor = read(learner, 7).torch()["x"]
    static, graph = tensor.clone(), torch.cuda.CUDAGraph()
    with torch.cuda.device(DEVICE), torch.cuda.graph(graph):
        del tensor
        result = static + 1
    graph.replay()
    np.testing.assert_array_equal(result.cpu().numpy(), expected(8))


@pytest.mark.parametrize("device", [DEVICE, "cpu"], ids=["gpu table", "cpu table"])
def test_a_tensor_is_read_in_the_order_of_the_current_stream(client, stream, device):
    fields = {"reused": rr.Field("int32", WIDTH), "dropped": rr.Field("float32", WIDTH)}
    writer = new_writer(client, fields, device=device)
    reused = torch.zeros((1, WIDTH), dtype=torch.int32, device=DEVICE)
    for step in range(4):
        keep_busy()
        reused.fill_(step)
        writer.append({"reused": reused, "dropped": reused.double()})
        reused.fill_(-1)
        reused.double()  # Gets the memory of the one that was dropped.
    writer.flush()
    for array in rows(client, 4).values():
        np.testing.assert_array_equal(on_host(array), expected(0))


def test_a_view_is_stored_as_it_reads(client, stream):
    square = torch.arange(4.0, device=DEVICE).reshape(2, 2)
    views = {
        "transposed": square.T,
        "sliced": torch.arange(8.0, device=DEVICE).reshape(2, 4)[:, 1::2],
        "expanded": square[1].expand(2, 2),
        "negated lazily": torch.complex(square, square).conj().imag,
        "requires grad": square.clone().requires_grad_() * 2,
    }
    with new_writer(client, dict.fromkeys(views, rr.Field("float32", 2)), num_envs=2) as writer:
        writer.append(views)
    batch = client.read("t", envs=[0, 1], starts=[0, 0])
    for name, view in views.items():
        assert on_host(batch[name])[:, 0].tolist() == view.detach().resolve_neg().tolist(), name


def test_out_takes_a_permuted_tensor(client, stream):
    fill(client)
    out = torch.empty((WIDTH, 4, 1), dtype=torch.int32, device=DEVICE).permute(2, 1, 0)
    keep_busy()
    out.fill_(-1)
    client.read("t", envs=[0], starts=[7], length=4, out={"x": out})
    np.testing.assert_array_equal(out.cpu().numpy(), expected(7))


def test_a_learner_writes_back_what_it_computed(learner, stream):
    fill(learner, samplers={"per": rr.Prioritized(length=4, alpha=1)})
    batch = learner.read("t", envs=[0] * (STEPS - 3), starts=range(STEPS - 3), length=4).torch()
    keep_busy()
    learner.update_priorities("t", batch.ids, (batch.start == 7).float())
    keep_busy()
    learner.update("t", batch.ids, {"x": batch["x"] + 100})
    drawn = learner.sample("t", batch_size=1, sampler="per").torch()
    np.testing.assert_array_equal(drawn["x"].cpu().numpy(), expected(107))


def test_a_state_dict_is_published_and_loaded(client, stream):
    torch.manual_seed(0)
    learner, actor = (torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2)) for _ in range(2))
    client.publish("policy", learner.to(DEVICE).state_dict())
    actor.load_state_dict(client.fetch("policy").torch())
    torch.testing.assert_close(actor.state_dict(), learner.cpu().state_dict(), rtol=0, atol=0)


def test_a_tensor_survives_the_killing_of_its_server(serve, connect):
    server = serve()
    client = connect(server, "shm")
    fill(client)
    tensor = read(client, 7).torch()["x"]
    server.kill()
    client.close()
    np.testing.assert_array_equal((tensor + 1).cpu().numpy(), expected(8))
