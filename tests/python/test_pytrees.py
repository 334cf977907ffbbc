"""Batches and transitions under JAX's transformations."""

import pickle

import jax
import numpy as np
import pytest

import replayring as rr
from tables import new_writer


@pytest.fixture
def draw(client):
    fields = {"obs": {"x": rr.Field("float32", 2)}, "reward": rr.Field("float32")}
    with new_writer(client, fields, samplers={"per": rr.Prioritized(n_step=2)}) as writer:
        steps = {"obs/x": np.arange(12).reshape(1, 6, 2), "reward": np.ones((1, 6))}
        writer.extend(steps, priority=np.arange(1, 7)[None])
        writer.end_episode({"obs/x": [[12, 13]]}, is_terminal=True)
    return lambda seed=0: client.sample_transitions("t", batch_size=8, sampler="per", gamma=0.5, seed=seed)


def target(t, beta=0.5):
    value = t["reward"] + t.discount * t.next["obs"]["x"].sum(-1)
    return value * t.weights(beta=beta, normalize="table")


@pytest.mark.parametrize("view", [lambda t: t, lambda t: t.jax(), lambda t: pickle.loads(pickle.dumps(t))])
def test_jit_takes_transitions_and_compiles_once(draw, view):
    traces = []

    @jax.jit
    def compiled(t, beta):
        traces.append(repr(t))
        return target(t, beta) + t.weights(beta=beta)

    for seed in range(3):
        t = draw(seed)
        np.testing.assert_allclose(compiled(view(t), 0.5), target(t) + t.weights(beta=0.5), rtol=1e-5)
    assert len(traces) == 1


def test_vmap_and_eval_shape_take_transitions(draw):
    t = draw()
    np.testing.assert_allclose(jax.vmap(target)(t), target(t), rtol=1e-5)
    np.testing.assert_allclose(jax.vmap(lambda t: t.weights())(t.jax()), t.weights(), rtol=1e-5)
    assert t.weights().min() < 0.9
    assert jax.eval_shape(lambda t: t, t).next["obs/x"].shape == (8, 2)


def test_ids_survive_jit_slicing_and_joining(client, draw):
    first, second = draw(0), draw(1)
    joined = jax.jit(lambda a, b: jax.tree.map(lambda x, y: jax.numpy.concatenate([x[:2], y]), a, b))(first, second)
    assert isinstance(joined, rr.Transitions)
    np.testing.assert_array_equal(joined.ids, np.concatenate([first.ids[:2], second.ids]), strict=True)
    assert joined.torch().next["obs/x"].tolist() == [*first.next["obs/x"][:2].tolist(), *second.next["obs/x"].tolist()]
    client.update_priorities("t", joined.ids, 1.0)
    assert client.info("t").stale_updates == 0
    with pytest.raises(rr.InvalidArgument, match="lost its ids"):
        client.update_priorities("t", jax.tree.map(lambda x: x.astype(np.float32), first).ids, 1.0)


def test_a_batch_of_slices_keeps_its_flags(client, draw):
    batch = client.sample("t", batch_size=5, length=4, boundary="pad", time_major=True, seed=0)
    back = jax.jit(lambda batch: batch)(batch)
    assert isinstance(back, rr.Batch)
    assert back.time_major
    for name in ("mask", "is_first", "is_last", "is_terminal", "is_interrupted", "steps", "env", "start"):
        np.testing.assert_array_equal(getattr(back, name), getattr(batch, name))


def test_a_time_major_batch_has_its_slices_on_the_second_axis_of_every_leaf(client, draw):
    batch = client.sample("t", batch_size=4, length=4, time_major=True, seed=1)
    half = jax.tree.map(lambda x: x[:, :2], batch)
    assert (half["reward"].shape, half.ids.tolist()) == ((4, 2), batch.ids[:2].tolist())
    assert jax.vmap(lambda one: one.steps - one.start, in_axes=1)(batch).tolist() == [[0, 1, 2, 3]] * 4
    with pytest.raises(ValueError, match="inconsistent sizes"):
        jax.vmap(lambda one: one.start)(batch)


def test_a_function_may_be_mapped_over_tensors(draw):
    t = draw()
    np.testing.assert_allclose(jax.tree.map(lambda x: x[:], t.torch()).weights(), t.weights(), rtol=1e-5)


def test_ids_within_jit_say_what_to_do(draw):
    with pytest.raises(rr.InvalidArgument, match="outside"):
        jax.jit(lambda t: t.ids)(draw())


def test_an_array_that_is_first_looked_up_within_jit_is_usable_afterwards(draw):
    t = draw().jax()
    assert jax.jit(lambda: t["reward"] * 2)().tolist() == (t["reward"] * 2).tolist()


def test_jax_never_makes_a_large_float_infinite(client):
    with new_writer(client, {"x": rr.Field("float64")}) as writer:
        writer.extend({"x": [[np.inf, 1e39]]})
    assert client.read("t", envs=[0], starts=[0]).jax()["x"].tolist() == [[np.inf]]
    with pytest.raises(rr.FailedPrecondition, match="jax_enable_x64"):
        client.read("t", envs=[0], starts=[1]).jax()["x"]


DRAW = """
import replayring as rr
from tables import new_writer, rows, write

client = rr.Server().client()
write(new_writer(client), [1, 2])
batch = rows(client, 2)
"""


@pytest.mark.parametrize("parts", [("import jax\n", DRAW), (DRAW, "import jax\n")], ids=["before", "after"])
def test_jax_may_be_imported_before_or_after_the_draw(python, parts):
    use = 'print(jax.jit(lambda batch: (batch["x"] * batch.mask).sum())(batch))'
    assert python("".join([*parts, use])).finish() == ["3"]


def test_a_computation_runs_where_it_would_with_numpy_arrays(python):
    script = """
import jax
other = jax.devices()[1]
jax.config.update("jax_default_device", other)
add = jax.jit(lambda params, x: params + x)
for params in (jax.numpy.ones(2), jax.device_put(1.0, other), jax.device_put(1.0, jax.devices()[2])):
    print(*(add(params, each["x"]).device.id for each in (batch, batch.jax())))
"""
    process = python(DRAW + script, env={"XLA_FLAGS": "--xla_force_host_platform_device_count=3"})
    assert process.finish() == ["1 1", "1 1", "2 2"]
