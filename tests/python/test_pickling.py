"""Batches, transitions, weights and clients as pickles."""

import copy
import pickle

import numpy as np
import pytest

import replayring as rr
from proxy import reserved_address
from shards import join
from tables import new_writer, table

OF_BOTH = ["env", "start", "probability", "ids"]
OF_SLICES = [*OF_BOTH, "is_first", "is_last", "is_terminal", "is_interrupted", "mask", "steps"]
FIELDS = {"obs": {"pixels": rr.Field("uint8", 100), "id": rr.Field("int64")}, "pay": rr.Field("float32")}


def again(value):
    return pickle.loads(pickle.dumps(value))


@pytest.fixture
def filled(client):
    samplers = {"slices": rr.Prioritized(length=3, boundary="pad"), "pairs": rr.Prioritized(n_step=2)}
    with new_writer(client, FIELDS, samplers=samplers) as writer:
        steps = {"obs/pixels": np.ones((1, 6, 100), int), "obs/id": [range(6)], "pay": [range(6)]}
        writer.extend(steps, priority=dict.fromkeys(samplers, np.arange(1, 7)[None]))
        writer.end_episode({"obs/id": [6]}, is_terminal=True)
    return client


def assert_same(found, expected, attributes):
    assert (type(found), repr(found)) == (type(expected), repr(expected))
    np.testing.assert_equal(dict(found), dict(expected))
    for name in attributes:
        np.testing.assert_array_equal(getattr(found, name), getattr(expected, name), strict=True)
    for normalize in ("batch", "table"):
        weights = [each.weights(beta=0.7, normalize=normalize) for each in (found, expected)]
        np.testing.assert_allclose(*weights, rtol=1e-6, strict=True)


@pytest.mark.cpu_only
@pytest.mark.parametrize("clone", [again, copy.deepcopy, lambda value: again(again(value))])
class TestBatches:
    def test_slices_keep_every_attribute(self, filled, clone):
        batch = filled.sample("t", batch_size=4, sampler="slices", time_major=True, seed=0)
        batch["pay"][0] = -1
        assert_same(clone(batch), batch, [*OF_SLICES, "time_major"])
        assert not np.shares_memory(clone(batch)["obs/pixels"], batch["obs/pixels"])

    def test_transitions_keep_next_discount_and_ids(self, filled, clone):
        t = filled.sample_transitions("t", batch_size=4, sampler="pairs", reward="pay", seed=0)
        assert_same(clone(t), t, [*OF_BOTH, "discount", "reward_field"])
        np.testing.assert_equal(dict(clone(t).next), dict(clone(t.next)))
        np.testing.assert_equal(dict(clone(t).next), dict(t.next))
        filled.update_priorities("t", clone(t).ids, 0, sampler="pairs")
        later = filled.sample_transitions("t", batch_size=50, sampler="pairs", reward="pay")
        assert set(later.start).isdisjoint(t.start)

    @pytest.mark.parametrize("view", ["torch", "jax"])
    def test_a_view_stays_one_even_in_bfloat16(self, client, clone, view):
        with new_writer(client, {"x": rr.Field("bfloat16")}) as writer:
            writer.append({"x": [1.5]})
        batch = getattr(client.sample("t", batch_size=1), view)()
        for array, original in ((clone(batch)["x"], batch["x"]), (clone(batch).weights(), batch.weights())):
            assert (type(array), array.dtype, array.tolist()) == (type(original), original.dtype, original.tolist())


def test_a_batch_from_any_device_is_pickled_through_the_host(filled):
    t = again(filled.sample_transitions("t", batch_size=4, reward="pay", gamma=0.5, seed=0))
    assert (t.next["obs/id"] - t["obs/id"]).tolist() == [1] * 4
    assert t.discount.tolist() == [0 if start == 5 else 0.5 for start in t.start]


def test_weights_keep_their_version_and_nesting(client):
    client.publish("w", [{"a/b": np.ones(1)}])
    weights = again(client.fetch("w"))
    assert (weights.version, weights.tree()) == (1, [{"a/b": 1}])


class TestClients:
    def test_a_copy_is_a_client_of_its_own(self, client):
        client.create_table(table())
        with again(client) as other:
            assert other.tables() == ["t"]
            assert other.transport == {"local": "shm"}.get(client.transport, client.transport)
        assert client.tables() == ["t"]

    def test_a_copy_keeps_the_shards_and_the_timeout(self, start, cleanup):
        client = rr.connect(join(cleanup, [start(table()), start(table())]).shards, timeout=0.2)
        with client, again(client) as other:
            assert other.shards == client.shards
            with pytest.raises(rr.Timeout):
                other.sample("t", batch_size=1)

    def test_a_copy_connects_when_it_is_first_used_and_within_that_calls_timeout(self):
        with reserved_address() as address:
            with rr.Server(address=address), rr.connect(address) as client:
                sent = pickle.dumps(client)
            unused, other = pickle.loads(sent), pickle.loads(sent)
            unused.close()
            with pytest.raises(rr.FailedPrecondition, match="closed"):
                unused.tables()
            with pytest.raises(rr.Unavailable, match=r"0\.1 s"):
                other.tables(timeout=0.1)
            with rr.Server([table()], address=address), other:
                assert other.tables() == ["t"]

    def test_a_pickle_holds_no_token(self, start, connect, transport, monkeypatch):
        secret = "s3cret" * 5
        sent = pickle.dumps(connect(start(tokens={"admin": secret}), transport, token=secret))
        assert secret.encode() not in sent
        with pytest.raises(rr.PermissionDenied, match="token"):
            pickle.loads(sent).tables()
        monkeypatch.setenv("REPLAYRING_TOKEN", secret)
        with pickle.loads(sent) as other:
            assert other.tables() == []

    def test_a_token_file_is_found_from_another_folder(self, start, connect, tmp_path, monkeypatch):
        secret = "s3cret" * 5
        (tmp_path / "token").write_text(secret)
        monkeypatch.chdir(tmp_path)
        sent = pickle.dumps(connect(start(tokens={"admin": secret}), "grpc", token_file="token"))
        monkeypatch.chdir("/")
        with pickle.loads(sent) as other:
            assert secret.encode() not in sent
            assert other.tables() == []


def test_what_cannot_be_pickled_says_what_to_pass_instead(server, client):
    for each in (server, new_writer(client), client.stream("t", batch_size=1)):
        with pytest.raises(TypeError, match=r"pass .*client"):
            pickle.dumps(each)
