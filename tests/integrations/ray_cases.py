"""replayring.integrations.ray on a real cluster, whose GPUs exist only as Ray's resources. test_ray.py runs this."""

import contextlib
import fcntl
import os
import pickle
import re
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest
import ray

import replayring as rr
from processes import start_python
from ray_cluster import crash, inside, ray_cluster, ray_logs, server_pid
from replayring.integrations.ray import start_shards
from samples import samples
from shards import chances, fill
from tables import stored, table, write
from waiting import PATIENCE, in_background, wait_until


@pytest.fixture(scope="module")
def cluster():
    with ray_cluster({}, {"num_gpus": 2}) as cluster:
        yield cluster


@pytest.fixture
def second_node(cluster):
    return [node.node_id for node in cluster.worker_nodes]


def shard(shards, i):
    """A client of just that one."""
    return rr.connect(shards.handle.addresses[i], token=shards.handle.token, timeout=PATIENCE)


def take_port(host, port):
    """A socket that listens there, if the port is free."""
    try:
        return socket.create_server((host, port))
    except OSError:
        return None


@contextlib.contextmanager
def paused(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


@contextlib.contextmanager
def memory_looks_full(folder):
    """Changes what /proc/meminfo says, but only in the tests' own mount namespace."""
    fake = folder / "meminfo"
    fake.write_text(re.sub(r"(MemAvailable|MemFree): +\d+", r"\1: 1024", Path("/proc/meminfo").read_text()))
    subprocess.run(["mount", "--bind", fake, "/proc/meminfo"], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", "/proc/meminfo"], check=True)


def saved(folder):
    with rr.Server(checkpoint_dir=folder) as server, server.client() as client:
        return stored(client, client.info("t").steps)


def steps(shards):
    """The values that the first shard holds, once it serves."""
    with shard(shards, 0) as client:
        return stored(client, client.info("t").steps)


def append(shards, values):
    with shard(shards, 0) as client, client.writer("t", envs=1) as writer:
        write(writer, values)


def is_running(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def kill_the_server(shards):
    pid = server_pid(shards.actors[0])
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not is_running(pid))


@pytest.mark.usefixtures("cluster")
class Isolated:
    def test_each_node_gets_a_shard_that_needs_the_token_and_saves_as_it_stops(self, tmp_path):
        @ray.remote
        def act(handle, env):
            with handle.connect(timeout=PATIENCE) as client:
                fill(client, env, [env + 10])

        with start_shards([table()], checkpoint_dir=tmp_path) as shards:
            handle = shards.handle
            assert handle.addresses == ("127.0.0.1:7373", "127.0.0.2:7373")
            hosts = [inside(actor, ray.util.get_node_ip_address) for actor in shards.actors]
            assert hosts == ["127.0.0.1", "127.0.0.2"]
            ray.get([act.remote(handle, env) for env in (0, 1)])
            with pytest.raises(rr.PermissionDenied):
                handle.connect(token="wrong", timeout=PATIENCE).tables()
            with pytest.raises(TypeError, match=r"pass its \.handle"):
                pickle.dumps(shards)
        assert [saved(tmp_path / f"shard-{i}") for i in (0, 1)] == [[10], [11]]

    def test_steps_and_batches_pass_while_ray_is_paused(self):
        with start_shards([table()], checkpoint_dir=None) as shards, contextlib.ExitStack() as pauses:
            for raylet in [inside(actor, os.getppid) for actor in shards.actors]:  # Each holds an object store.
                pauses.enter_context(paused(raylet))
            with pickle.loads(pickle.dumps(shards.handle)).connect(timeout=PATIENCE) as client:
                for env in (0, 1):
                    fill(client, env, [env])
                assert chances(client) == {0: 0.5, 1: 0.5}

    def test_a_killed_shard_waits_for_its_port_and_restores(self, second_node, tmp_path):
        with start_shards([table()], checkpoint_dir=tmp_path, nodes=second_node, port=7400) as shards:
            with shard(shards, 0) as client, client.writer("t", envs=1) as writer:
                write(writer, [1, 2])
                client.checkpoint()
                write(writer, [3])

            raylet = inside(shards.actors[0], os.getppid)
            with paused(raylet):  # So that the port is taken before the shard can restart.
                crash(shards.actors[0])
                taken = wait_until(lambda: take_port("127.0.0.2", 7400))
            with taken:
                wait_until(lambda: "127.0.0.2:7400 cannot restart yet" in ray_logs())
            assert shards.handle.token not in f"{shards.handle!r} {ray_logs()}"
            with shard(shards, 0) as client:
                assert (client.info("t").steps, stored(client, 2)) == (2, [1, 2])
            crash(shards.actors[0])  # Leaving the block then has to wait for the restart.

    def test_a_shard_loses_nothing_when_the_memory_monitor_kills_its_actor(self, second_node, tmp_path):
        with start_shards([table()], checkpoint_dir=tmp_path, nodes=second_node, port=7440) as shards:
            append(shards, [1, 2])
            server, actor = server_pid(shards.actors[0]), inside(shards.actors[0], os.getpid)
            with memory_looks_full(tmp_path):
                wait_until(lambda: not is_running(actor))
            wait_until(lambda: not is_running(server))
            assert steps(shards) == [1, 2]

    def test_the_kernel_is_not_told_to_kill_a_server_first(self, second_node):
        with start_shards([table()], checkpoint_dir=None, nodes=second_node, port=7441) as shards:
            pids = [inside(shards.actors[0], os.getpid), server_pid(shards.actors[0]), os.getpid()]
            worker, server, usual = (int(Path(f"/proc/{pid}/oom_score_adj").read_text()) for pid in pids)
        assert worker > server == usual

    def test_a_shard_comes_back_once_its_checkpoint_can_be_read_again(self, second_node, tmp_path):
        with start_shards([table()], checkpoint_dir=tmp_path, nodes=second_node, port=7442) as shards:
            append(shards, [1, 2])
            with shard(shards, 0) as client:
                file = Path(client.checkpoint())
            whole = file.read_bytes()
            file.write_bytes(whole[:-8])
            kill_the_server(shards)
            wait_until(lambda: "127.0.0.2:7442 cannot restart yet" in ray_logs())
            file.write_bytes(whole)
            assert steps(shards) == [1, 2]

    def test_stop_says_why_a_shard_is_still_down(self, second_node, tmp_path):
        shards = start_shards([table()], checkpoint_dir=tmp_path, nodes=second_node, port=7443)
        with shard(shards, 0) as client:
            Path(client.checkpoint()).write_bytes(b"")
        kill_the_server(shards)
        with pytest.raises(rr.DataLoss, match=r"^the shard at 127\.0\.0\.2:7443 did not save"):
            shards.stop(timeout=PATIENCE)

    def test_a_new_run_waits_for_the_last_save_but_not_for_a_running_server(self, second_node, tmp_path):
        options = {"checkpoint_dir": tmp_path, "nodes": second_node, "port": 7444, "timeout": PATIENCE}
        (tmp_path / "shard-0").mkdir()
        with open(tmp_path / "shard-0/lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # As a server that is saving has it.
            starting = in_background(start_shards, [table()], **options)
            wait_until(lambda: "127.0.0.2:7444 waits for another server" in ray_logs())
        with starting.result(PATIENCE), pytest.raises(rr.FailedPrecondition, match="another server is using"):
            start_shards([table()], **options)

    @pytest.mark.parametrize("victim", ["server", "actor"])
    def test_restore_applies_only_to_the_first_start(self, second_node, tmp_path, victim):
        options = {"checkpoint_dir": tmp_path, "nodes": second_node, "port": 7445}
        with start_shards([table()], **options) as shards, shard(shards, 0) as client:
            append(shards, [1])
            client.checkpoint(name="early")
            append(shards, [2])
        with start_shards([table()], restore="early", **options) as shards:
            assert steps(shards) == [1]
            kill_the_server(shards)
            assert steps(shards) == [1]  # The first run's last checkpoint has [1, 2].
            append(shards, [3])
            with shard(shards, 0) as client:
                client.checkpoint()
            server = server_pid(shards.actors[0])
            os.kill(server if victim == "server" else inside(shards.actors[0], os.getpid), signal.SIGKILL)
            wait_until(lambda: not is_running(server))
            assert steps(shards) == [1, 3]

    def test_a_client_goes_on_without_a_shard_that_is_ended_for_good_and_stop_names_it(self, tmp_path):
        shards = start_shards([table()], checkpoint_dir=tmp_path, port=7430)
        with shards.handle.connect(timeout=PATIENCE) as client:
            for env in (0, 1):
                fill(client, env, [env])
            ray.kill(shards.actors[0])
            wait_until(lambda: chances(client) == {1: 1})
        with pytest.raises(rr.Unavailable, match=r"^the shard at 127\.0\.0\.1:7430 did not save"):
            shards.stop()
        assert saved(tmp_path / "shard-1") == [1]

    def test_each_gpu_gets_a_shard_and_a_failed_save_names_its_own(self, tmp_path):
        shards = start_shards([table()], checkpoint_dir=tmp_path, per="gpu", gpu_fraction=0.6)
        assert shards.handle.addresses == ("127.0.0.2:7373", "127.0.0.2:7374")
        assert {inside(actor, lambda: os.environ["CUDA_VISIBLE_DEVICES"]) for actor in shards.actors} == {"0", "1"}
        shutil.rmtree(tmp_path / "shard-0")
        with pytest.raises(rr.Error, match=r"^the shard at 127\.0\.0\.2:7373 did not save: [^\n]*$"):
            shards.stop()
        assert list(tmp_path.glob("shard-1/*.rr"))
        shards.stop()

    def test_a_shard_that_cannot_start_is_named_and_the_others_end(self):
        with socket.create_server(("127.0.0.2", 7410)), pytest.raises(rr.FailedPrecondition) as raised:
            start_shards([table()], checkpoint_dir=None, port=7410)
        assert "127.0.0.2:7410 did not start: cannot listen" in str(raised.value)
        wait_until(lambda: take_port("127.0.0.1", 7410)).close()

    def test_shards_that_ray_cannot_place_time_out(self):
        @ray.remote(num_cpus=0, num_gpus=2)
        class Learner:
            pass

        learner = Learner.remote()
        inside(learner, os.getpid)
        with pytest.raises(rr.Timeout, match="Ray has no place for it"):
            start_shards([table()], checkpoint_dir=None, per="gpu", timeout=0.2)

    def test_shards_save_when_their_driver_exits(self, cluster, second_node, tmp_path):
        script = """
            import sys, ray
            from replayring.integrations.ray import start_shards
            from tables import table, write

            ray.init(sys.argv[1])
            handle = start_shards([table()], checkpoint_dir=sys.argv[2], nodes=sys.argv[3:], port=7420).handle
            with handle.connect() as client, client.writer("t", envs=1) as writer:
                write(writer, [5])
        """
        with start_python(script, cluster.address, tmp_path, *second_node) as driver:
            driver.finish()
        assert saved(tmp_path / "shard-0") == [5]

    @pytest.mark.parametrize("end", ["ray.shutdown()", "kill"])
    @pytest.mark.parametrize("whose_ray", ["the cluster's", "its own"])
    def test_shards_save_and_end_without_a_stop(self, cluster, tmp_path, whose_ray, end):
        script = """
            import os, sys, ray
            from ray_cluster import inside, server_pid
            from replayring.integrations.ray import start_shards
            from tables import table, write

            ray.init(sys.argv[1], include_dashboard=False, log_to_driver=False)
            here = [ray.get_runtime_context().get_node_id()]
            options = {"checkpoint_dir": sys.argv[2], "shm_socket": sys.argv[3], "nodes": here, "port": 7421}
            shards = start_shards([table()], **options)
            with shards.handle.connect() as client, client.writer("t", envs=1) as writer:
                write(writer, [5])
            print(server_pid(shards.actors[0]), inside(shards.actors[0], os.getpid))
            input()
            ray.shutdown()
        """
        address = "local" if whose_ray == "its own" else cluster.address
        shm_socket = Path(os.environ["RAY_TMPDIR"], "shm")
        # A Ray of the driver's own gets a folder of its own, so that `ray_logs` still finds the cluster's logs.
        own = {"RAY_TMPDIR": f"{os.environ['RAY_TMPDIR']}/own"} if address == "local" else {}
        with start_python(script, address, tmp_path, shm_socket, env=own) as driver:
            pids = driver.read_line().split()
            if end == "kill":
                driver.kill()
            else:
                driver.write_line()
                driver.finish()
                assert "Traceback" not in driver.stderr
                assert saved(tmp_path / "shard-0") == [5]  # The driver has waited for the save.
        wait_until(lambda: not any(map(is_running, pids)))
        assert saved(tmp_path / "shard-0") == [5]
        assert not shm_socket.exists()

    def test_the_documented_sample_runs(self, tmp_path):
        changes = {"/data/replay": tmp_path, "ray.init()": ""}
        exec(samples("docs/clusters.md", "python", changes)[0], {"__name__": "__main__"})

    @pytest.mark.parametrize(
        ("options", "message"),
        [
            ({"tables": table()}, "tables must be a list"),
            ({"tables": ["t"]}, "expected a replayring.Table"),
            ({"tables": [table(device="cuda:0")]}, 'use per="gpu"'),
            ({"tables": [table(device="cuda:1")], "per": "gpu"}, "is on cuda:1"),
            ({"per": "cpu"}, "per must be"),
            ({"gpu_fraction": 0.5}, "over 0.5"),
            ({"port": 0}, "port must be from 1"),
            ({"timeout": -1}, "timeout must be"),
            ({"checkpoint_dir": ""}, "checkpoint_dir is empty"),
            ({"nodes": []}, "at least one node"),
            ({"nodes": "abc"}, "a list of node ids"),
            ({"nodes": ["abc"]}, "no living node"),
            ({"address": "127.0.0.1:1"}, "no option 'address'"),
            ({"memory": 1}, "no option 'memory'"),
        ],
    )
    def test_a_bad_argument_is_refused(self, options, message):
        with pytest.raises(rr.InvalidArgument, match=message):
            start_shards(**{"tables": [table()], "checkpoint_dir": None} | options)

    def test_shards_for_gpus_need_one(self, cluster):
        with pytest.raises(rr.FailedPrecondition, match="no GPU"):
            start_shards([table()], checkpoint_dir=None, per="gpu", nodes=[cluster.head_node.node_id])
