"""The real Compose stack, under a project name of its own. It needs Docker, so ./run test leaves it out."""

import contextlib
import json
import os
import re
import subprocess
import urllib.parse
import urllib.request
from pathlib import Path

import pytest

from waiting import wait_until

DEPLOY = Path(__file__).parents[2] / "deploy"
PROJECT = f"replayring-test-{os.getpid()}"
ACTORS = 3
LEARNING = 300  # Seconds.
RECOVERY = 5  # Seconds from the server's return until the actors append again.
STEPS_PER_VERSION = 64  # As in examples/cpp/actor.cc.

pytestmark = pytest.mark.timeout(3600)


def compose(*arguments):
    return subprocess.check_output(
        ["docker", "compose", "--project-name", PROJECT, *arguments],
        cwd=DEPLOY,
        env=os.environ | {"REPLAYRING_PORT": "0", "PROMETHEUS_PORT": "0"},
        text=True,
    )


@pytest.fixture(scope="module", autouse=True)
def stack():
    try:
        build = [] if os.getenv("REPLAYRING_PREBUILT_IMAGES") else ["--build"]
        compose("up", "--detach", *build, "--scale", f"actor={ACTORS}")
        yield
    finally:
        print(compose("logs", "--tail", "20"))
        compose("down", "--volumes")


def info():
    return json.loads(compose("exec", "-T", "server", "replayring", "info", "--json"))["tables"][0]


def info_if_serving():
    with contextlib.suppress(subprocess.CalledProcessError):
        return info()


def returns():
    return [float(mean) for mean in re.findall(r"mean return ([\d.]+)", compose("logs", "actor"))]


def query(expression):
    url = f"http://{compose('port', 'prometheus', '9090').strip()}/api/v1/query?query={urllib.parse.quote(expression)}"
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=10) as response:
        return json.load(response)["data"]["result"]


def containers(*services):
    ids = compose("ps", "--quiet", "--status=running", "--status=restarting", *services).split()
    return json.loads(subprocess.check_output(["docker", "inspect", *ids])) if ids else []


def crash_the_server():
    """Docker would take `docker kill` for a deliberate stop, and process 1 cannot be killed from its own container."""
    (server,) = containers("server")
    killer = ["docker", "run", "--rm", "--network=none", "--pid=host", "--entrypoint=sh", server["Image"]]
    subprocess.run([*killer, "-c", f"kill -KILL {server['State']['Pid']}"], check=True)
    wait_until(lambda: any(now["RestartCount"] > server["RestartCount"] for now in containers("server")))


def test_the_agent_learns_over_shm():
    wait_until(lambda: max(returns(), default=0) >= 200, LEARNING)
    assert "learning over shm" in compose("logs", "learner")
    assert info()["writers"] == ACTORS


def test_prometheus_scrapes_the_server():
    wait_until(lambda: query('rate(replayring_sampled_slices_total{table="cartpole"}[1m]) > 0'))


def test_nothing_runs_as_root_or_is_published_beyond_loopback():
    everything = containers()
    assert not {container["Config"]["User"] for container in everything} & {"", "root", "0"}
    ports = [bound for each in everything for bound in each["NetworkSettings"]["Ports"].values() if bound]
    assert [[binding["HostIp"] for binding in bound] for bound in ports] == [["127.0.0.1"]] * 2


def test_a_client_without_a_token_is_refused():
    with pytest.raises(subprocess.CalledProcessError):
        compose("exec", "-T", "--env", "REPLAYRING_TOKEN_FILE=", "server", "replayring", "info")


@pytest.mark.parametrize("service", ["server", "learner", "actor", "prometheus"])
def test_other_users_cannot_read_a_services_tokens(service):
    modes = compose("exec", "-T", service, "sh", "-c", "stat -c %a /run/token/*")
    assert set(modes.split()) == {"640"}


def test_after_a_restart_the_data_is_back_and_training_goes_on():
    before = info()
    compose("restart", "server")
    after = info()
    assert after["steps"] >= before["steps"] > 0
    seen = len(returns())
    wait_until(lambda: len(returns()) > seen + ACTORS, LEARNING)
    assert info()["sampled"] > after["sampled"]
    assert {container["RestartCount"] for container in containers("actor", "learner")} == {0}
    assert "shm" not in compose("logs", "learner").split("learning over shm")[1]
    wait_until(lambda: containers("server")[0]["State"]["Health"]["Status"] == "healthy")


def test_after_a_crash_the_actors_soon_append_again_and_no_client_exits():
    def clients():
        return {(each["Id"], each["State"]["Pid"]) for each in containers("actor", "learner")}

    before = clients()
    assert len(before) == ACTORS + 1
    compose("exec", "-T", "server", "replayring", "checkpoint")
    saved = info()["appended"]
    # The crash has to lose steps, and more versions of the weights than the learner can publish again in time.
    wait_until(lambda: info()["appended"] > saved + 500 * ACTORS * STEPS_PER_VERSION, LEARNING)

    crash_the_server()
    back = wait_until(info_if_serving)
    # An actor can append one version's steps without the learner, so this many show that the whole loop runs.
    enough = back["appended"] + 3 * ACTORS * STEPS_PER_VERSION
    wait_until(lambda: (now := info())["appended"] > enough and now["writers"] == ACTORS, RECOVERY)

    seen = len(returns())
    wait_until(lambda: len(returns()) > seen + ACTORS, LEARNING)
    assert clients() == before


def test_the_gpu_override_changes_the_config_and_asks_for_a_gpu():
    files = ["--file", "compose.yaml", "--file", "compose.gpu.yaml"]
    server = json.loads(compose(*files, "config", "--format", "json"))["services"]["server"]
    (config,) = [volume["source"] for volume in server["volumes"] if volume["target"] == "/etc/replayring.yaml"]
    assert config == str(DEPLOY / "replay.gpu.yaml")
    assert server["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]
