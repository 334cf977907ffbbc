"""Actors get the learner's next weights after a restart of the server."""

import pytest

import replayring as rr
from proxy import reserved_address
from shards import join
from waiting import blocked


@pytest.fixture
def address():
    with reserved_address() as address:
        yield address


def publish(client, values, name="policy"):
    return [client.publish(name, {"w": [value]}) for value in values][-1]


def fetched(client, newer_than, **options):
    weights = client.fetch("policy", newer_than=newer_than, **options)
    return weights.version, weights["w"].item()


@pytest.mark.parametrize("saved", [0, 10])
def test_versions_count_on_after_a_crash(serve, connect, address, tmp_path, saved):
    server = serve("--checkpoint-dir", tmp_path, listen=address)
    learner, actor = connect(server, "grpc"), connect(server, "grpc")
    if saved:
        publish(learner, range(1, saved + 1))
        learner.checkpoint()
    publish(learner, range(3), name="other name")
    assert publish(learner, range(saved + 1, 101)) == 100
    assert fetched(actor, 0) == (100, 100)
    for version in (101, 102):
        server.kill()
        server = serve("--checkpoint-dir", tmp_path, listen=address)
        waiting = blocked(fetched, actor, version - 1)
        assert publish(connect(server, "grpc"), [-version]) == version
        assert waiting.result() == (version, -version)
    assert publish(learner, [0], name="other name") == 4


def test_versions_count_on_after_going_back_to_an_older_checkpoint(tmp_path):
    with rr.Server(checkpoint_dir=tmp_path) as server:
        publish(server.client(), [1])
        server.client().checkpoint(name="first")
        publish(server.client(), [2, 3])
    with rr.Server(checkpoint_dir=tmp_path, restore="first") as server:
        assert fetched(server.client(), 0) == (1, 1)
        assert publish(server.client(), [0]) == 4


def test_half_a_line_from_a_crash_is_passed_over(tmp_path):
    (tmp_path / "weights.versions").write_text(f"{7:020} policy\n{9:020} a long name that was cut sho")
    for version in (1, 2):
        with rr.Server(checkpoint_dir=tmp_path) as server:
            assert (publish(server.client(), [0], "b"), publish(server.client(), [0])) == (version, 7 + version)
        for checkpoint in tmp_path.glob("*.rr"):
            checkpoint.unlink()


@pytest.mark.parametrize("old", [1, 5])
@pytest.mark.parametrize("shards", [1, 2])
def test_without_checkpoints_an_actor_takes_the_newest_weights_of_a_new_server(start, cleanup, old, shards):
    addresses = [cleanup.enter_context(reserved_address()) for _ in range(shards)]
    servers = [start(address=address) for address in addresses]
    actor = join(cleanup, servers)
    publish(join(cleanup, servers), [0] * old)
    assert fetched(actor, 0) == (old, 0)
    for server in servers:
        server.stop()
    servers = [start(address=address) for address in addresses]
    publish(join(cleanup, servers), [7])
    assert fetched(actor, old, timeout=10) == (1, 7)
    with pytest.raises(rr.Timeout):
        fetched(actor, 1, timeout=0)
