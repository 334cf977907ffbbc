"""The TD target that each of TorchRL's off-policy losses computes on 5-step transitions, against one made by hand.

Every critic gives the observation itself as the value, whatever the action, and entropy counts for nothing. So each
loss has the same target: the discounted rewards, plus the discounted observation k steps on.
"""

import inspect
import pickle

import numpy as np
import pytest
import torch
from tensordict import lazy_stack
from tensordict.nn import TensorDictModule
from torchrl import modules, objectives
from torchrl.objectives import deprecated

import replayring as rr
from replayring.integrations.torchrl import from_slices, from_transitions
from tables import new_writer

pytestmark = pytest.mark.filterwarnings("ignore:.*(target network updater|deprecated)")

GAMMA, N_STEP = 0.5, 5
TERMINAL, TIME_LIMIT = 7, 15  # The final rows of the two episodes. Row i has the observation i and the reward i + 1.
STARTS = [row for row in range(TIME_LIMIT) if row != TERMINAL]
OBS, ACTION = "observation", "action"
NO_ENTROPY = {"alpha_init": 1e-20, "fixed_alpha": True, "target_entropy": -1.0}
SUPPORT = torch.arange(41.0)

# These compute no TD target from single transitions: they imitate, learn a model, or need whole trajectories.
OTHER_LOSSES = """
    A2C ACT BC ClipPPO DT DiffusionBC DreamerActor DreamerModel DreamerV3 DreamerV3Actor DreamerV3Model DreamerV3Value
    DreamerValue GAIL IPPO KLPENPPO MAPPO OnlineDT PPO Reinforce RND TdMpc2 TransitiveQ WorldModel
"""


def target_by_hand(start):
    stop = min(start + N_STEP, TERMINAL if start < TERMINAL else TIME_LIMIT)
    rewards = sum(GAMMA ** (row - start) * (row + 1) for row in range(start, stop))
    return rewards + (0 if stop == TERMINAL else GAMMA ** (stop - start) * stop)


TARGETS = [target_by_hand(start) for start in STARTS]


def test_the_targets_by_hand():
    assert target_by_hand(0) == 1 + 2 / 2 + 3 / 4 + 4 / 8 + 5 / 16 + 5 / 32
    assert target_by_hand(5) == 6 + 7 / 2  # It terminates after two steps.
    assert target_by_hand(13) == 14 + 15 / 2 + 15 / 4  # It meets the time limit after two.


class Formula(torch.nn.Module):
    """A function with one parameter, which a loss needs, and which leaves the result as it is."""

    def __init__(self, function):
        super().__init__()
        self.function, self.zero = function, torch.nn.Parameter(torch.zeros(()))

    def forward(self, *inputs):
        return self.function(*inputs) + self.zero


def repeated(count):
    return Formula(lambda obs, *_: obs[..., :1].expand(*obs.shape[:-1], count))


def critic(outputs=1):
    return modules.ValueOperator(repeated(outputs), in_keys=[OBS, ACTION])


def state_value():
    return modules.ValueOperator(repeated(1), in_keys=[OBS])


def action_values(key="action_value"):
    return TensorDictModule(repeated(2), [OBS], [key])


def greedy():
    return modules.QValueActor(repeated(2), in_keys=[OBS], action_space="categorical")


def deterministic():
    return TensorDictModule(Formula(torch.zeros_like), [OBS], [ACTION])


def gaussian(**options):
    layers = torch.nn.Sequential(torch.nn.Linear(1, 2), modules.NormalParamExtractor())
    network = TensorDictModule(layers, [OBS], ["loc", "scale"])
    return modules.ProbabilisticActor(network, ["loc", "scale"], distribution_class=modules.TanhNormal, **options)


def categorical():
    return modules.ProbabilisticActor(
        action_values("logits"), ["logits"], distribution_class=torch.distributions.Categorical
    )


def qmixer():
    agents = Formula(lambda obs: (obs / 2)[..., None].expand(-1, 2, 2))
    values = [("agents", key) for key in (ACTION, "action_value", "chosen_action_value")]
    local = modules.SafeSequential(
        TensorDictModule(agents, [OBS], values[1:2]),
        modules.QValueModule("categorical", action_value_key=values[1], out_keys=values),
    )
    mixer = TensorDictModule(Formula(lambda chosen: chosen.sum(-2)), values[2:], ["chosen_action_value"])
    return objectives.QMixerLoss(local, mixer, action_space="categorical")


def fql():
    flow = modules.FlowMatchingPolicy(torch.nn.Linear(3, 1), 1)
    return objectives.FQLLoss(flow, modules.OneStepPolicy(torch.nn.Linear(2, 1), 1), critic())


def redq(kind, **options):
    return kind(gaussian(**options), critic(), num_qvalue_nets=3, min_alpha=1e-20, **NO_ENTROPY)


def discrete_sac(**options):
    return objectives.DiscreteSACLoss(
        categorical(), action_values(), action_space="categorical", num_actions=2, **NO_ENTROPY, **options
    )


def discrete_iql():
    q = action_values("state_action_value")
    return objectives.DiscreteIQLLoss(categorical(), q, state_value(), action_space="categorical")


CONTINUOUS = {
    "DDPG": lambda: objectives.DDPGLoss(deterministic(), critic()),
    "TD3": lambda: objectives.TD3Loss(deterministic(), critic(), bounds=(-1, 1)),
    "TD3BC": lambda: objectives.TD3BCLoss(deterministic(), critic(), bounds=(-1, 1)),
    "SAC": lambda: objectives.SACLoss(gaussian(), critic(), **NO_ENTROPY),
    "SAC with a value network": lambda: objectives.SACLoss(gaussian(), critic(), state_value(), **NO_ENTROPY),
    "SAC skipping done states": lambda: objectives.SACLoss(gaussian(), critic(), skip_done_states=True, **NO_ENTROPY),
    "TQC": lambda: objectives.TQCLoss(gaussian(), critic(3), num_qvalue_nets=2, **NO_ENTROPY),
    "CrossQ": lambda: objectives.CrossQLoss(gaussian(), critic(), **NO_ENTROPY),
    "REDQ": lambda: redq(objectives.REDQLoss),
    "REDQ deprecated": lambda: redq(deprecated.REDQLoss_deprecated, return_log_prob=True),
    "REDQ double, deprecated": lambda: redq(deprecated.DoubleREDQLoss_deprecated, return_log_prob=True),
    "CQL": lambda: objectives.CQLLoss(gaussian(), critic(), **NO_ENTROPY),
    "CQL with max backup": lambda: objectives.CQLLoss(gaussian(), critic(), max_q_backup=True, **NO_ENTROPY),
    "IQL": lambda: objectives.IQLLoss(gaussian(), critic(), state_value()),
    "FQL": fql,
}
DISCRETE = {
    "DQN": lambda: objectives.DQNLoss(greedy(), action_space="categorical"),
    "DQN double": lambda: objectives.DQNLoss(greedy(), action_space="categorical", double_dqn=True),
    "DiscreteSAC": discrete_sac,
    "DiscreteSAC skipping done states": lambda: discrete_sac(skip_done_states=True),
    "DiscreteCQL": lambda: objectives.DiscreteCQLLoss(greedy(), action_space="categorical"),
    "DiscreteIQL": discrete_iql,
}


@pytest.fixture
def client(server, connect):
    torch.manual_seed(0)
    return connect(server, "local")


def fill(client, action, **scales):
    """Each of `scales` is a further field, which is that multiple of the usual reward."""
    rows = np.arange(TIME_LIMIT + 1)[None]
    steps = {"obs": rows[..., None].astype(np.float32), "action": np.broadcast_to(action, (*rows.shape, *action.shape))}
    steps |= {name: np.multiply.outer(rows + 1.0, scale) for name, scale in (scales or {"reward": 1}).items()}
    with new_writer(client, {name: rr.Field(array.dtype, array.shape[2:]) for name, array in steps.items()}) as writer:
        writer.extend(steps, is_last=np.isin(rows, [TERMINAL, TIME_LIMIT]), is_terminal=rows == TERMINAL)


def each_transition(client, names=None, **options):
    """The TensorDict as `from_transitions` returns it, and the position there of each of `STARTS`."""
    t = client.sample_transitions("t", batch_size=200, n_step=N_STEP, gamma=GAMMA, seed=0, **options)
    starts, positions = np.unique(t.start, return_index=True)
    assert starts.tolist() == STARTS
    return from_transitions(t, gamma=GAMMA, names=names), positions


def targets_of(loss, data, **keys):
    """Runs the loss, and returns what its value estimator gave it, as [B, any]."""
    loss.make_value_estimator(gamma=GAMMA)
    loss.value_estimator.set_keys(**keys)
    estimate, results = loss.value_estimator.value_estimate, []

    def watched(*arguments, **options):
        results.append(estimate(*arguments, **options))
        return results[-1]

    loss.value_estimator.value_estimate = watched
    loss(data)
    (targets,) = results
    return targets.detach().reshape(len(data), -1).numpy()


def assert_right(targets, scale=1):
    np.testing.assert_allclose(targets, np.broadcast_to(np.outer(TARGETS, scale), targets.shape), rtol=1e-5)


def test_every_loss_is_accounted_for():
    exported = {name for name, value in vars(objectives).items() if inspect.isclass(value) and name.endswith("Loss")}
    tested = {name.split()[0] for name in CONTINUOUS | DISCRETE} | {"DistributionalDQN", "QMixer"}
    assert exported == {f"{name}Loss" for name in tested | set(OTHER_LOSSES.split())}


@pytest.mark.parametrize("name", CONTINUOUS | DISCRETE)
def test_the_target_is_the_one_by_hand(client, name):
    fill(client, np.zeros(1, np.float32) if name in CONTINUOUS else np.int64(0))
    data, positions = each_transition(client)
    assert_right(targets_of((CONTINUOUS | DISCRETE)[name](), data)[positions])


def test_the_qmixer_target_is_the_one_by_hand(client):
    fill(client, np.zeros(2, np.int64))
    data, positions = each_transition(client)
    data.rename_key_(ACTION, ("agents", ACTION))
    assert_right(targets_of(qmixer(), data)[positions])


def test_the_distributional_target_has_the_mean_by_hand(client):
    # A state's distribution is all on the atom that equals its observation. The loss is the cross-entropy with the
    # target, so its gradient in the log-probabilities is minus the target.
    outputs = []

    def log_probabilities(obs):
        return torch.where(obs == SUPPORT, 0.0, -100.0)[..., None].repeat(1, 1, 2)

    network = modules.DistributionalQValueActor(
        Formula(log_probabilities), support=SUPPORT, in_keys=[OBS], action_space="categorical", make_log_softmax=False
    )
    network[0].module.register_forward_hook(lambda module, inputs, output: outputs.append(output))
    fill(client, np.int64(0))
    data, positions = each_transition(client)
    loss = objectives.DistributionalDQNLoss(network, gamma=GAMMA, reduction="none")(data)["loss"]
    (gradient,) = torch.autograd.grad(loss.sum(), outputs[0])
    assert_right((-gradient[..., 0] @ SUPPORT)[positions, None].numpy())


HANDLINGS = {
    "index": lambda data, loss: data[torch.arange(len(data))],
    "cat": lambda data, loss: torch.cat(data.chunk(2)),
    "stack": lambda data, loss: torch.stack(data.unbind(0)),
    "lazy_stack": lambda data, loss: lazy_stack(data.unbind(0)),
    "clone": lambda data, loss: data.clone(),
    "to": lambda data, loss: data.clear_device_().to("cpu"),
    "pickle": lambda data, loss: pickle.loads(pickle.dumps(data)),
    "in_keys": lambda data, loss: data.select(*loss.in_keys),
    "in_keys, in place": lambda data, loss: data.select(*loss.in_keys, inplace=True),
}


@pytest.mark.parametrize("handling", HANDLINGS)
def test_the_discount_survives_what_a_training_loop_does_to_the_batch(client, handling):
    fill(client, np.zeros(1, np.float32))
    data, positions = each_transition(client)
    loss = CONTINUOUS["IQL"]()
    assert_right(targets_of(loss, HANDLINGS[handling](data, loss))[positions])


def test_a_selection_without_the_reward_has_only_what_was_asked_for(client):
    fill(client, np.int64(0))
    data, _ = each_transition(client)
    assert set(data.select(OBS, ("next", OBS)).keys(True, True)) == {OBS, ("next", OBS)}


def test_an_estimator_finds_k_under_next_in_a_plain_tensordict(client):
    fill(client, np.zeros(1, np.float32))
    data, positions = each_transition(client)
    targets = targets_of(CONTINUOUS["REDQ"](), data.to_tensordict(), steps_to_next_obs=("next", "steps_to_next_obs"))
    assert_right(targets[positions])


def test_a_group_of_rewards_is_summed_leaf_by_leaf(client):
    fill(client, np.zeros(1, np.float32), **{"reward/a": 3, "reward/b": 1})
    data, positions = each_transition(client)
    torch.testing.assert_close(data["next", "reward", "a"], 3 * data["next", "reward", "b"])
    loss = CONTINUOUS["IQL"]()
    loss.set_keys(reward=("reward", "b"))
    assert_right(targets_of(loss, data)[positions])


def test_slices_have_a_group_of_rewards_under_next(client):
    fill(client, np.int64(0), **{"reward/a": 3, "reward/b": 1})
    data = from_slices(client.read("t", envs=[0], starts=[TERMINAL - 2], length=4))
    assert data["next", "reward", "a"].tolist() == [[[18], [21], [0]]]
    assert data["next", "reward", "b"].tolist() == [[[6], [7], [0]]]


def test_one_summed_leaf_of_a_group_can_be_the_reward(client):
    fill(client, np.zeros(1, np.float32), **{"reward/a": 3, "reward/b": 1})
    for names, message in [(None, 'summed "reward/b"'), ({"reward/b": "reward"}, 'same key, "reward"')]:
        with pytest.raises(rr.InvalidArgument, match=message):
            each_transition(client, names, reward="reward/b")
    data, positions = each_transition(client, {"reward": "raw", "reward/b": "reward"}, reward="reward/b")
    assert_right(targets_of(CONTINUOUS["IQL"](), data)[positions])
    assert data["raw", "a"][positions].tolist() == [3 * (start + 1) for start in STARTS]


def test_a_reward_for_each_agent_is_discounted_for_each(client):
    fill(client, np.int64(0), reward=np.array([[1], [2]]))
    data, positions = each_transition(client)
    for flag in ("done", "terminated"):
        data["next", flag] = data["next", flag][:, None].expand(-1, 2, 1)
    values = data["next", OBS][:, None] * torch.tensor([[1], [2]])
    targets = objectives.value.TD0Estimator(gamma=GAMMA, value_network=None).value_estimate(data, next_value=values)
    assert_right(targets[positions, :, 0].numpy(), scale=[1, 2])
