"""`batch.jax()` on the simulated GPU, with a model of XLA's streams in place of JAX's CUDA plugin."""

import contextlib
import types

import numpy as np
import pytest

from devices import SIMULATED
from dlpack import Taken
from gpu_tables import expected, fill, free_dead_batches, read
from libcuda import capturing, gpu

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not SIMULATED, reason="a real GPU is tested with JAX itself")]


@pytest.fixture(autouse=True)
def jax(monkeypatch):
    """XLA names one stream to DLPack, computes on another, and drops a buffer as soon as its last use is queued.

    Here the first is `producer` and the second `consumer`. A compiled function really runs, but on the CPU.
    """
    jax = pytest.importorskip("jax")
    run = jax.stages.Compiled.__call__

    def compute(compiled):
        run(compiled).is_ready()
        return types.SimpleNamespace(is_ready=gpu().consumer.mark())

    monkeypatch.setattr(jax.dlpack, "from_dlpack", lambda array: Taken(array, gpu().producer))
    monkeypatch.setattr(jax, "local_devices", lambda backend: jax.devices("cpu"))
    monkeypatch.setattr(jax.stages.Compiled, "__call__", compute)
    return jax


@pytest.fixture(params=["local", "shm"])
def learner(request, server, serve, connect):
    free_dead_batches()
    client = connect(server if request.param == "local" else serve(), request.param)
    fill(client)
    return client


def draw_others(client, count=12):
    """The addresses of batches that would take any memory that is free."""
    addresses = set()
    for _ in range(count):
        taken = read(client, 400).jax()["x"]
        taken.numpy()
        addresses.add(taken.address)
    return addresses


def test_a_dropped_batch_is_not_reused_while_the_compute_stream_has_yet_to_read_it(learner):
    draw_others(learner)
    with gpu().consumer.held():
        results = [read(learner, start).jax()["x"].copy(gpu().consumer) for start in range(5)]
        draw_others(learner)
    np.testing.assert_array_equal([result.numpy() for result in results], [expected(start) for start in range(5)])


def test_a_batch_that_jax_shares_with_another_framework_waits_for_both(learner):
    other = gpu().new_stream()
    for order in (1, -1):
        with other.held():
            batch = read(learner, 7)
            takers = [lambda batch: batch.jax()["x"], lambda batch: Taken(batch["x"], other).copy()]
            late = [take(batch) for take in takers[::order]][::order][1]
            del batch
            draw_others(learner, 300)
        np.testing.assert_array_equal(late.numpy(), expected(7))


def test_memory_is_reused_without_spoiling_a_graph_that_another_thread_captures(learner):
    with capturing():
        assert len(draw_others(learner, 600)) < 300  # A pool keeps 256 blocks, which earlier tests may have left.


@pytest.mark.parametrize("setting", ["a trace", "a mesh", "jit disabled", "transfers forbidden"])
def test_an_array_may_first_be_looked_up_under_any_of_jaxs_settings(jax, learner, setting):
    from replayring._jax_loans import jax_loans

    jax_loans.cache_clear()
    contexts = {
        "a trace": contextlib.nullcontext,
        "a mesh": lambda: jax.set_mesh(jax.make_mesh((1,), ("data",), devices=jax.devices("cpu")[:1])),
        "jit disabled": jax.disable_jit,
        "transfers forbidden": lambda: jax.transfer_guard("disallow"),
    }
    addresses = []

    def draw():
        addresses.extend(draw_others(learner, 400))

    with contexts[setting]():
        jax.eval_shape(draw) if setting == "a trace" else draw()
    assert 0 < len(addresses) < 300
