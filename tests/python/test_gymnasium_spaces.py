"""fields_for: from Gymnasium spaces to fields."""

import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv

import replayring as rr
from recording import Counter, Nested
from replayring.integrations.gymnasium import fields_for


def with_spaces(obs, action=Counter.action_space):
    env = Counter()
    env.observation_space, env.action_space = obs, action
    return env


@pytest.mark.parametrize("make", [Nested, lambda: SyncVectorEnv([Nested] * 3)], ids=["single", "vector"])
def test_fields_are_those_of_one_environment(make):
    assert fields_for(make()) == {
        "obs": {
            "pixels": rr.Field("uint8", (2, 3)),
            "parts": {"0": rr.Field("int8", (3,)), "1": {"dial": rr.Field("int64", (2,))}},
        },
        "action": {"0": rr.Field("int64"), "1": rr.Field("float64", (2,))},
        "reward": rr.Field("float32"),
    }


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (spaces.Dict(a=spaces.Tuple([spaces.Discrete(2), spaces.Text(5)])), r'Text.* at "obs/a/1"'),
        (spaces.Sequence(spaces.Discrete(2)), r'Sequence.* at "obs"'),
        (spaces.Dict(a=spaces.Dict()), r'Dict.* at "obs/a"'),
        (spaces.Dict({"a/b": spaces.Discrete(2)}), r"at \"obs\" has the key 'a/b'"),
        (spaces.Dict({3: spaces.Discrete(2)}), r'at "obs" has the key 3'),
    ],
)
def test_an_unsupported_space_is_named_with_its_path(space, message):
    with pytest.raises(rr.InvalidArgument, match=message):
        fields_for(with_spaces(space))
