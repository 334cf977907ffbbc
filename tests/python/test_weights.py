"""`publish` and `fetch`."""

import ml_dtypes
import numpy as np
import pytest

import replayring as rr
from waiting import blocked, in_background


def test_versions_count_from_one_for_each_name(client):
    assert [client.publish(name, {"w": [1.0]}) for name in "aaba"] == [1, 2, 1, 3]


def test_fetch_returns_the_arrays_as_published(client):
    arrays = {
        "layer/w": np.arange(6, dtype=np.float32).reshape(2, 3).T,
        "layer/b": np.array([1.5], ml_dtypes.bfloat16),
        "count": np.array(7),
        "empty": np.zeros((0, 3), bool),
        "large": np.arange(1_500_000),
    }
    client.publish("policy", arrays)
    weights = client.fetch("policy")
    assert (weights.version, list(weights), list(weights["layer"])) == (
        1,
        ["layer", "count", "empty", "large"],
        ["w", "b"],
    )
    for name, array in arrays.items():
        np.testing.assert_array_equal(weights[name], array, strict=True)


def test_fetch_skips_to_the_newest_version_which_replaces_all_arrays(client):
    for arrays in ({"a": [1]}, {"a": [2]}, {"b": [3]}):
        client.publish("policy", arrays)
    weights = client.fetch("policy", newer_than=1)
    assert (weights.version, list(weights)) == (3, ["b"])


def test_fetch_waits_for_a_newer_version(client):
    with pytest.raises(rr.Timeout, match=r'"policy".*nothing has been published'):
        client.fetch("policy", timeout=0)
    client.publish("policy", {"w": [1]})
    with pytest.raises(rr.Timeout, match="no version above 1"):
        client.fetch("policy", newer_than=1, timeout=0.01)
    waiting = blocked(client.fetch, "policy", newer_than=1)
    client.publish("policy", {"w": [2]})
    assert waiting.result()["w"].tolist() == [2]


def test_nobody_can_change_a_published_version(client):
    w = np.ones(3)
    client.publish("policy", {"w": w})
    w[:] = 2
    client.fetch("policy")["w"][:] = 3
    assert client.fetch("policy")["w"].tolist() == [1, 1, 1]


def test_a_fetch_is_never_half_of_two_versions(client):
    last = 30

    def follow():
        version = 0
        while version < last:
            weights = client.fetch("policy", newer_than=version)
            assert weights.version > version
            version = weights.version
            assert all((array == version).all() for array in weights.values())

    followers = [in_background(follow) for _ in range(2)]
    for version in range(1, last + 1):
        client.publish("policy", {name: np.full(300_000, version) for name in "abc"})
    for follower in followers:
        follower.result()


@pytest.mark.parametrize(
    "arrays", [{}, [1.0], {"w": "text"}, {"w": None}, {0.5: [1.0]}, {"a": [1], "a/b": [1]}], ids=repr
)
def test_a_refused_publish_keeps_the_old_version(client, arrays):
    client.publish("policy", {"w": [1]})
    with pytest.raises(rr.InvalidArgument, match='"policy"'):
        client.publish("policy", arrays)
    assert client.fetch("policy").version == 1


def test_only_the_newest_version_counts_against_the_memory_limit(connect, transport):
    with rr.Server(memory_limit=3 << 20) as server:
        client = connect(server, transport)
        for _ in range(3):
            client.publish("policy", {"w": np.zeros(2 << 20, np.uint8)})
        with pytest.raises(rr.ResourceExhausted, match="3 MiB"):
            client.publish("policy", {"w": np.zeros(4 << 20, np.uint8)})
        assert client.fetch("policy").version == 3
