"""The SAC, R2D2, IMPALA and JAX examples: each learns a little, and uses its table as it says."""

import importlib
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from processes import run
from waiting import PATIENCE

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


@pytest.fixture
def example(monkeypatch, cleanup):
    """Imports one by name."""
    monkeypatch.syspath_prepend(EXAMPLES)
    cleanup.callback(torch.set_num_threads, torch.get_num_threads())
    torch.set_num_threads(1)
    return importlib.import_module


@pytest.fixture
def client(server):
    with server.client(timeout=PATIENCE) as client:
        yield client


def test_sac_learns(example, client):
    score = example("harness").Score(target=0, max_steps=12_000)
    example("sac").train(client, 0, score)
    assert score.mean > -1000  # A random policy gets -1230.


def test_the_jax_dqn_learns(example, client):
    score = example("harness").Score(target=50, max_steps=20_000)  # A random policy gets 22.
    example("dqn_jax").train(client, 0, score)
    assert score.solved
    assert np.ptp(client.sample_transitions("replay", batch_size=256, sampler="per", seed=0).probability) > 0


def test_r2d2_learns(example, client):
    score = example("harness").Score(target=60, max_steps=60_000)  # A random policy gets 22.
    example("r2d2").train(client, 0, score)
    assert score.solved


def test_r2d2_writes_back_the_burnt_in_state_and_the_priorities(example, client):
    r2d2 = example("r2d2")
    r2d2.train(client, 0, example("harness").Score(target=501, max_steps=r2d2.WARM_UP_STEPS // 2))
    learner = r2d2.Learner(client)  # With other weights than those that acted.
    batch = client.sample("replay", batch_size=8, sampler="per", seed=0).torch()
    with torch.no_grad():
        _, state = learner.online(batch["obs"][:, : r2d2.BURN_IN], batch["state"][:, 0])

    learner.update(batch)

    stored = batch.mask[:, r2d2.BURN_IN]
    assert stored.any()
    after = client.read("replay", envs=batch.env[stored], starts=batch.start[stored] + r2d2.BURN_IN).torch()
    torch.testing.assert_close(after["state"][:, 0], state[stored])
    assert not torch.allclose(after["state"][:, 0], batch["state"][stored, r2d2.BURN_IN])
    assert np.ptp(batch.probability.numpy()) == 0
    assert np.ptp(client.sample("replay", batch_size=4096, sampler="per", seed=0).probability) > 0


def test_impala_learns_from_each_unroll_once(example, client):
    impala = example("impala")
    score = example("harness").Score(target=80, max_steps=300_000)  # A random policy gets 22.
    impala.train(client, 0, score)
    assert score.solved
    info = client.info("unrolls")
    assert (info.dropped, info.writers) == (0, 0)
    assert 0 <= info.appended - info.sampled * impala.UNROLL <= info.table.num_envs * info.table.capacity


def test_an_impala_actors_error_ends_the_training(example, client, monkeypatch):
    impala = example("impala")
    monkeypatch.setattr(impala, "Scored", lambda env, score: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        impala.train(client, 0, example("harness").Score(target=501, max_steps=1000))


def test_vtrace_is_the_sum_that_defines_it(example):
    impala = example("impala")
    generator = torch.Generator().manual_seed(0)
    value, reward, ratio = (2 * torch.rand(rows, generator=generator) for rows in (9, 8, 8))
    last = 4
    target, advantage = impala.vtrace(value, reward, ratio, acted=torch.arange(8) != last)

    rho = ratio.clamp(max=1)
    delta = rho * (reward + impala.GAMMA * value[1:] - value[:-1])
    expected = value.clone()
    for s in range(8):
        for t in range(s, last if s <= last else 8):
            expected[s] += impala.GAMMA ** (t - s) * rho[s:t].prod() * delta[t]
    expected_advantage = rho * (reward + impala.GAMMA * expected[1:] - value[:-1])
    expected_advantage[last] = 0
    torch.testing.assert_close(target, expected[:-1])
    torch.testing.assert_close(advantage, expected_advantage)


def test_missing_the_target_fails():
    result = run(sys.executable, EXAMPLES / "sac.py", "--max-steps", 1100)
    assert result.returncode == 1
    assert result.stderr.startswith("Missed the target of -250")
