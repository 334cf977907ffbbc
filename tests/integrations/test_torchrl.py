"""TensorDicts, as TorchRL's own losses and value estimators read them."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from tensordict.nn import TensorDictModule
from torchrl.data import MultiStep
from torchrl.envs import GymWrapper, InitTracker, TransformedEnv
from torchrl.modules import DistributionalQValueActor, QValueActor, ValueOperator
from torchrl.objectives import DDPGLoss, DistributionalDQNLoss, DQNLoss, SoftUpdate
from torchrl.objectives.value import GAE, TD0Estimator

import replayring as rr
from replayring.integrations.gymnasium import Recorder, fields_for
from replayring.integrations.torchrl import from_slices, from_transitions
from tables import new_writer

GAMMA = 0.9
FIELDS = {"obs": rr.Field("float32", 1), "action": rr.Field("int64"), "reward": rr.Field("float64")}


@pytest.fixture
def client(server, connect):
    torch.manual_seed(0)
    return connect(server, "shm")


@pytest.fixture
def episodes(client):
    """Row i has the observation i and the reward i + 1. Row 4 is terminal, and row 9 is a time limit.

    Those two have an action and a reward that would break whatever used them.
    """
    rows = np.arange(10)[None]
    last = rows % 5 == 4
    with new_writer(client, FIELDS, samplers={"per": rr.Prioritized(n_step=3, alpha=1)}) as writer:
        steps = {
            "obs": rows[..., None],
            "action": np.where(last, 7, rows % 2),
            "reward": np.where(last, np.nan, rows + 1),
        }
        writer.extend(steps, is_last=last, is_terminal=rows == 4, priority=rows + 1)


@pytest.fixture
def rollout(client):
    """Whole episodes of CartPole as TorchRL collects them, while a Recorder puts the same ones in the table."""
    cartpole = gym.make("CartPole-v1", max_episode_steps=15)
    with new_writer(client, fields_for(cartpole), capacity=1000) as writer:
        env = TransformedEnv(GymWrapper(Recorder(cartpole, writer), categorical_action_encoding=True), InitTracker())
        env.set_seed(0)
        steps = torch.cat([env.rollout(100) for _ in range(10)])
        env.close()
    assert steps["next", "terminated"].any()
    assert (steps["next", "truncated"] & ~steps["next", "terminated"]).any()
    return steps


def value_is_observation():
    return TensorDictModule(torch.clone, ["observation"], ["state_value"])


def linear_dqn(inputs, gamma):
    network = QValueActor(torch.nn.Linear(inputs, 2), in_keys=["observation"], action_space="categorical")
    loss = DQNLoss(network, action_space="categorical", delay_value=True)
    loss.make_value_estimator(gamma=gamma)
    return network, loss, SoftUpdate(loss, tau=0.5)


def test_slices_equal_torchrls_own_rollout(client, rollout):
    data = from_slices(client.read("t", envs=[0], starts=[0], length=client.info("t").steps))
    steps = data[data["collector", "mask"]]
    for key in ["observation", "action", "is_init", *(("next", name) for name in ("observation", "reward", "done"))]:
        torch.testing.assert_close(steps[key], rollout[key], rtol=0, atol=0)
    terminated = rollout["next", "terminated"]
    assert torch.equal(steps["next", "terminated"], terminated)
    assert torch.equal(steps["next", "truncated"], rollout["next", "truncated"] & ~terminated)


def test_transitions_equal_torchrls_own_multi_step(client, rollout):
    t = client.sample_transitions("t", batch_size=3000, n_step=3, gamma=GAMMA, seed=0)
    starts, firsts = np.unique(t.start, return_index=True)
    assert len(starts) == len(rollout)
    data, own = from_transitions(t, gamma=GAMMA)[firsts], MultiStep(GAMMA, n_steps=3)(rollout.clone())
    for key in ["observation", "action", ("next", "observation"), ("next", "reward")]:
        torch.testing.assert_close(data[key], own[key])
    # MultiStep leaves each step's own flags, so these come from the last step that a transition spans.
    terminated = rollout["next", "terminated"][torch.arange(len(own)) + own["steps_to_next_obs"] - 1]
    assert torch.equal(data["next", "terminated"], terminated)
    assert torch.equal(data["steps_to_next_obs"][~terminated], own["steps_to_next_obs"][~terminated[:, 0]])


@pytest.mark.usefixtures("episodes")
def test_a_distributional_loss_treats_each_transition_as_it_would_alone(client):
    atoms = 8  # As many as the batch has rows, where a wrong broadcast raises nothing.
    layers = torch.nn.Sequential(torch.nn.Linear(1, 2 * atoms), torch.nn.Unflatten(-1, (atoms, 2)))
    support = torch.linspace(0, 40, atoms)
    network = DistributionalQValueActor(layers, support=support, in_keys=["observation"], action_space="categorical")
    loss = DistributionalDQNLoss(network, gamma=GAMMA, delay_value=False, reduction="none")
    t = client.sample_transitions("t", batch_size=atoms, n_step=3, gamma=GAMMA, seed=0)
    data = from_transitions(t, gamma=GAMMA)
    assert len(data["steps_to_next_obs"].unique()) > 1
    alone = [loss(data[[row, row]])["loss"][:1] for row in range(atoms)]
    torch.testing.assert_close(loss(data)["loss"], torch.cat(alone))


@pytest.mark.usefixtures("episodes")
@pytest.mark.parametrize(("n_step", "gamma"), [(1, GAMMA), (3, GAMMA), (3, 0.9999), (3, 1.0)])
def test_targets_bootstrap_at_a_time_limit_but_not_after_a_termination(client, n_step, gamma):
    t = client.sample_transitions("t", batch_size=200, n_step=n_step, gamma=gamma, seed=0)
    data = from_transitions(t, gamma=gamma)
    target = TD0Estimator(gamma=gamma, value_network=value_is_observation()).value_estimate(data)

    def expected(start):
        stop = min(start + n_step, 4 if start < 4 else 9)
        rewards = sum(gamma ** (row - start) * (row + 1) for row in range(start, stop))
        return rewards + (0 if stop == 4 else gamma ** (stop - start) * stop)

    assert set(t.start.tolist()) == {0, 1, 2, 3, 5, 6, 7, 8}
    np.testing.assert_allclose(target[:, 0], [expected(start) for start in t.start.tolist()], rtol=1e-5)
    assert data["observation"].data_ptr() == t["obs"].ctypes.data


@pytest.mark.usefixtures("episodes")
def test_a_loss_applies_the_importance_weights(client):
    t = client.sample_transitions("t", batch_size=64, sampler="per", gamma=GAMMA, seed=0)
    data = from_transitions(t, gamma=GAMMA, beta=0.7)
    loss = linear_dqn(1, GAMMA)[1](data)["loss"].item()
    errors, weights = data["td_error"][:, 0].numpy(), (t.start + 1.0) ** -0.7
    assert loss == pytest.approx(np.average(errors, weights=weights), rel=1e-5)
    assert loss != pytest.approx(errors.mean(), rel=0.01)


def test_dqn_learns_the_true_values_from_a_stream(client):
    # One state. Action 0 earns 1 and stays, until a time limit of 2 steps; action 1 earns 3 and terminates.
    # A time limit taken for a termination would put action 0 well below its 1 / (1 - 0.8).
    with new_writer(client, FIELDS, samplers={"per": rr.Prioritized(n_step=1)}) as writer:
        rows = np.arange(5)[None]
        steps = {"obs": np.ones((1, 5, 1)), "action": [[0, 0, 0, 1, 0]], "reward": [[1, 1, 0, 3, 0]]}
        writer.extend(steps, is_last=np.isin(rows, [2, 4]), is_terminal=rows == 4)
    network, loss, target = linear_dqn(1, 0.8)
    optimizer = torch.optim.SGD(loss.parameters(), lr=0.2)
    with client.stream_transitions("t", batch_size=32, sampler="per", gamma=0.8, seed=0, prefetch=0) as stream:
        for _, t in zip(range(150), stream, strict=False):
            data = from_transitions(t, gamma=0.8)
            optimizer.zero_grad()
            loss(data)["loss"].backward()
            optimizer.step()
            target.step()
            client.update_priorities("t", t.ids, data["td_error"][:, 0] + 0.1)
    np.testing.assert_allclose(network(data)["action_value"][0].detach(), [5, 3], atol=0.02)


def test_a_continuous_loss_takes_nested_and_renamed_fields(client):
    fields = {"obs": {"x": rr.Field("float32", 2)}, "torque": rr.Field("float32", 1), "r": rr.Field("float32")}
    with new_writer(client, fields) as writer:
        writer.extend({"obs/x": np.ones((1, 9, 2)), "torque": np.ones((1, 9, 1)), "r": np.ones((1, 9))})
    t = client.sample_transitions("t", batch_size=8, n_step=2, gamma=GAMMA, reward="r", seed=0)
    data = from_transitions(t, gamma=GAMMA, names={"torque": "action", "r": "reward"})
    x = ("observation", "x")
    critic = torch.nn.Bilinear(2, 1, 1)
    actor = TensorDictModule(torch.nn.Linear(2, 1), [x], ["action"])
    loss = DDPGLoss(actor, ValueOperator(critic, in_keys=[x, "action"]), delay_value=False)
    loss.make_value_estimator(gamma=GAMMA)
    obs = torch.ones(1, 2)
    value, following = critic(obs, torch.ones(1, 1)).item(), critic(obs, actor.module(obs)).item()
    targets = np.where(t.start == 7, 1 + GAMMA * following, 1 + GAMMA + GAMMA**2 * following)  # Row 8 is the last.
    assert loss(data)["loss_value"].item() == pytest.approx(np.mean((value - targets) ** 2), rel=1e-5)


@pytest.mark.usefixtures("episodes")
def test_slices_tell_terminations_from_time_limits(client):
    data = from_slices(client.read("t", envs=[0], starts=[0], length=10))
    assert (data.batch_size, data.names) == ((1, 9), [None, "time"])
    acted = data["collector", "mask"]
    steps = data[acted]
    assert steps["observation"].flatten().tolist() == [0, 1, 2, 3, 5, 6, 7, 8]
    assert steps["next", "observation"].flatten().tolist() == [1, 2, 3, 4, 6, 7, 8, 9]
    keys = ["is_init", ("next", "done"), ("next", "terminated"), ("next", "truncated")]
    assert [steps["observation"][steps[key]].tolist() for key in keys] == [[0, 5], [3, 8], [3], [8]]

    GAE(gamma=1.0, lmbda=1.0, value_network=value_is_observation(), average_gae=False)(data)
    assert data["value_target"][acted].flatten().tolist() == pytest.approx([10, 9, 7, 4, 39, 33, 26, 18])


@pytest.mark.usefixtures("episodes")
def test_a_loss_leaves_out_padding_and_final_rows(client):
    batch = client.sample("t", batch_size=32, length=4, boundary="pad", seed=0)
    data = from_slices(batch)
    loss = linear_dqn(1, GAMMA)[1](data)["loss"].item()
    acted = np.minimum(4 - batch.start % 5, 3)[:, None] > np.arange(3)
    assert not acted.all()
    assert loss == pytest.approx(data["td_error"].numpy()[acted].mean(), rel=1e-5)


@pytest.mark.usefixtures("episodes")
def test_what_would_train_wrongly_is_refused(client):
    t = client.sample_transitions("t", batch_size=8, n_step=2, gamma=0.99, seed=0)

    def slices(**options):
        return client.sample("t", **{"batch_size": 3, "length": 3, "seed": 0} | options)

    for call, message in [
        (lambda: from_transitions(t, gamma=0.98), "not drawn with gamma=0.98"),
        (lambda: from_transitions(t, gamma=1), "not drawn with gamma=1"),
        (lambda: from_transitions(t, gamma=0), "above 0"),
        (lambda: from_transitions(t, gamma=0.99, names={"obs": "action"}), "same key"),
        (lambda: from_transitions(t, gamma=0.99, names={"obs": "done"}), "its own use"),
        (lambda: from_transitions(t, gamma=0.99, names={"state": "x"}), "the batch's fields"),
        (lambda: from_transitions(slices(), gamma=0.99), "use from_slices"),
        (lambda: from_slices(t), "use from_transitions"),
        (lambda: from_slices(slices(time_major=True)), "time_major"),
        (lambda: from_slices(slices(length=1)), "at least 2"),
        (lambda: from_slices(slices(fields=["obs"])), "is the reward"),
    ]:
        with pytest.raises(rr.InvalidArgument, match=message):
            call()


@pytest.mark.parametrize("streamed", [False, True])
def test_the_reward_is_the_field_that_was_summed(client, streamed):
    with new_writer(client, FIELDS | {"shaped": rr.Field("float32")}) as writer:
        writer.extend({"obs": np.zeros((1, 4, 1)), "action": [[0] * 4], "reward": [[1] * 4], "shaped": [[10] * 4]})
        writer.flush()
        options = {"batch_size": 1, "n_step": 3, "gamma": 0.5, "reward": "shaped"}
        t = next(client.stream_transitions("t", **options)) if streamed else client.sample_transitions("t", **options)
    with pytest.raises(rr.InvalidArgument, match='summed "shaped"'):
        from_transitions(t, gamma=0.5)
    data = from_transitions(t, gamma=0.5, names={"shaped": "reward", "reward": "raw"})
    assert data["next", "reward"].tolist() == [[17.5]]


def test_a_reward_that_is_a_column_stays_one(client):
    with new_writer(client, FIELDS | {"reward": rr.Field("float32", 1)}) as writer:
        writer.extend({"obs": np.zeros((1, 4, 1)), "action": [[0] * 4], "reward": np.ones((1, 4, 1))})
    assert from_slices(client.sample("t", batch_size=5, length=3))["next", "reward"].shape == (5, 2, 1)
    assert from_transitions(client.sample_transitions("t", batch_size=5), gamma=0.99)["next", "reward"].shape == (5, 1)
