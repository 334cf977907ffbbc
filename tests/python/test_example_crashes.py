"""The example actors go on after a crash of their server, and store only transitions that happened."""

import sys

import numpy as np
import pytest

import replayring as rr
from processes import Process
from proxy import reserved_address
from samples import ROOT
from waiting import PATIENCE, wait_until

pytestmark = pytest.mark.cpu_only

SECONDS_PER_STEP = 0.02  # CartPole's.


def assert_the_cart_moves_by_its_velocity(client, table):
    """A missing step would show as a jump of the cart."""
    obs = client.sample(table, batch_size=50_000, length=2, seed=0)["obs"]
    np.testing.assert_allclose(obs[:, 1, 0], obs[:, 0, 0] + SECONDS_PER_STEP * obs[:, 0, 1], atol=1e-6)


@pytest.fixture
def crash_after(serve, cleanup):
    """Runs an actor until `steps` are stored, and replaces its server by an empty one. Returns a client of that."""

    def crash_after(steps, command, config, table, policy=None):
        address = cleanup.enter_context(reserved_address())
        server = serve("--config", config, listen=address)
        with rr.connect(address, timeout=PATIENCE) as client:
            if policy is not None:
                client.publish("policy", policy)
            cleanup.enter_context(Process([*command, address]))
            wait_until(lambda: client.info(table).appended >= steps)
        server.kill()
        serve("--config", config, listen=address)
        return cleanup.enter_context(rr.connect(address, timeout=PATIENCE))

    return crash_after


def test_the_cpp_actor_fills_the_table_again_without_new_weights(crash_after, tmp_path):
    fields = "{obs: {dtype: float32, shape: [4]}, action: int64, reward: float32}"
    config = tmp_path / "replay.yaml"
    config.write_text(f"tables: [{{name: cartpole, num_envs: 1, capacity: 10000, min_steps: 500, fields: {fields}}}]")
    client = crash_after(512, ["example_actor"], config, "cartpole")
    wait_until(lambda: client.info("cartpole").steps >= 500)
    assert_the_cart_moves_by_its_velocity(client, "cartpole")


def test_the_python_actor_fills_the_table_again_without_new_weights(crash_after):
    layers = {"first": (8, 4), "second": (8, 8), "heads": (3, 8)}
    policy = {f"{name}.weight": np.zeros(shape) for name, shape in layers.items()}
    policy |= {f"{name}.bias": np.zeros(shape[0]) for name, shape in layers.items()}
    policy |= {"scale": 1.0, "n_step": 5, "gamma": 0.9, "least_epsilon": 1.0}
    example = ROOT / "examples/cartpole"
    client = crash_after(1000, [sys.executable, example / "actor.py"], example / "replay.yaml", "replay", policy)
    wait_until(lambda: client.info("replay").steps >= 1000)
    assert_the_cart_moves_by_its_velocity(client, "replay")
