"""The files in deploy/, as far as they can be run without Docker. tests/deploy has the rest."""

import json
import re
import shutil
import signal
import subprocess
import urllib.request
from pathlib import Path

import pytest

import replayring as rr
from processes import Process
from proxy import reserved_address
from tables import table, write
from waiting import PATIENCE, wait_until

DEPLOY = Path(__file__).parents[2] / "deploy"
ROLES = ["actor", "learner", "monitor", "admin"]


def adapted(name, folder, replacements):
    text = (DEPLOY / name).read_text()
    for old, new in replacements.items():
        assert old in text
        text = text.replace(old, str(new))
    (folder / name).write_text(text)
    return folder / name


def test_the_tokens_are_made_once_and_open_the_configured_server(serve, tmp_path):
    for role in ROLES:
        (tmp_path / role).mkdir()
    script = adapted("make-tokens.sh", tmp_path, {"/tokens": tmp_path})

    def make():
        subprocess.run(["sh", script], check=True)
        return [(tmp_path / role / "token").read_text() for role in ROLES]

    assert make() == make()
    assert len(set(make())) == len(ROLES)
    places = {"0.0.0.0:7374": "127.0.0.1:0", "0.0.0.0": "127.0.0.1", "/run/token": tmp_path / "admin"}
    places |= {"/run/replayring": tmp_path, "/var/lib/replayring": tmp_path / "saved"}
    address = serve("--config", adapted("replay.yaml", tmp_path, places)).address

    def example(role, *flags):
        return Process([f"example_{role}", address, *flags], {"REPLAYRING_TOKEN_FILE": f"{tmp_path}/{role}/token"})

    with example("actor", "--forever") as actor, rr.connect(address, token_file=tmp_path / "admin/token") as client:
        with example("learner") as learner:
            version = client.fetch("policy", newer_than=3, timeout=PATIENCE).version
            assert "over shm, from version 0 " in learner.stderr
        with example("learner") as learner:
            assert int(wait_until(lambda: re.search(r"from version (\d+) ", learner.stderr))[1]) >= version
        wait_until(lambda: "mean return" in actor.stderr)
        actor.send_signal(signal.SIGTERM)
        assert (actor.finish(), client.info("cartpole").writers) == ([], 0)


def test_the_gpu_config_differs_only_in_its_device():
    cpu, gpu = ((DEPLOY / name).read_text().splitlines()[1:] for name in ("replay.yaml", "replay.gpu.yaml"))
    assert gpu == [*cpu, "    device: cuda:0"]


@pytest.mark.skipif(not shutil.which("prometheus"), reason="needs Prometheus")
def test_prometheus_scrapes_the_server_and_raises_the_alerts(start, cleanup, tmp_path):
    queue = table(capacity=4, samplers={"q": rr.Queue(length=1, period=1, on_full="drop")})
    server = start(queue, metrics_address="127.0.0.1:0", tokens={"monitor": "m"}, checkpoint_dir=tmp_path / "saved")
    (tmp_path / "token").write_text("m\n")
    shutil.copy(DEPLOY / "alerts.yml", tmp_path)
    changes = {"server:7374": server.metrics_address, "/run/token": tmp_path, "5s": "200ms"}
    flags = [f"--config.file={adapted('prometheus.yml', tmp_path, changes)}", f"--storage.tsdb.path={tmp_path}/data"]
    web = cleanup.enter_context(reserved_address())
    prometheus = cleanup.enter_context(Process(["prometheus", *flags, f"--web.listen-address={web}"]))
    wait_until(lambda: "Server is ready" in prometheus.stderr)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    writer = server.client().writer("t", envs=1)

    def rules():
        write(writer, [1, 2])
        with opener.open(f"http://{web}/api/v1/rules", timeout=PATIENCE) as response:
            return json.load(response)["data"]["groups"][0]["rules"]

    firing = wait_until(lambda: [rule for rule in rules() if rule["state"] == "firing"])
    assert [(rule["name"], rule["alerts"][0]["annotations"]["summary"]) for rule in firing] == [
        ("ReplayringQueueDropping", "A queue of t lost slices before they were read")
    ]
    assert {rule["health"] for rule in rules()} == {"ok"}
