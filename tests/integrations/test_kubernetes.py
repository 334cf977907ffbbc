"""The container of deploy/kubernetes, as a process on loopback. tests/deploy has the API server."""

import base64
import contextlib
import signal
import urllib.request

import numpy as np
import pytest
import yaml

import replayring as rr
from processes import ServeProcess, run
from proxy import reserved_address
from samples import ROOT
from waiting import PATIENCE

BASE = ROOT / "deploy/kubernetes"
(CONTAINER,) = yaml.safe_load((BASE / "statefulset.yaml").read_text())["spec"]["template"]["spec"]["containers"]
(SECRET,) = yaml.safe_load((BASE / "kustomization.yaml").read_text())["secretGenerator"]
COMMITTED_TOKENS = dict(literal.split("=") for literal in SECRET["literals"])
TOKENS = {role: f"{role}-secret" for role in COMMITTED_TOKENS}
PORTS = {port["name"]: port["containerPort"] for port in CONTAINER["ports"]}


def environment(tokens):
    references = {variable["name"]: variable["valueFrom"]["secretKeyRef"] for variable in CONTAINER["env"]}
    assert {reference["name"] for reference in references.values()} == {SECRET["name"]}
    return {name: tokens[reference["key"]] for name, reference in references.items()}


@pytest.fixture
def addresses():
    """What stands in for each of the container's ports."""
    with contextlib.ExitStack() as stack:
        yield {port: stack.enter_context(reserved_address()) for port in PORTS.values()}


@pytest.fixture
def arguments(addresses, tmp_path):
    """The container's, with a folder for each of its volumes."""
    places = {mount["mountPath"]: tmp_path / mount["name"] for mount in CONTAINER["volumeMounts"]}
    places |= {f"0.0.0.0:{port}": address for port, address in addresses.items()}

    def moved(text):
        for old, new in places.items():
            text = text.replace(old, str(new))
        return text

    config = moved((BASE / "replay.yaml").read_text())
    assert "0.0.0.0" not in config
    assert yaml.safe_load(config)["checkpoint_dir"] == str(tmp_path / "checkpoints")
    (tmp_path / "config").mkdir()
    (tmp_path / "config/replay.yaml").write_text(config)
    return [moved(argument) for argument in CONTAINER["args"]]


@pytest.fixture
def start_pod(arguments):
    assert arguments[0] == "serve"
    with contextlib.ExitStack() as stack:
        yield lambda: stack.enter_context(ServeProcess(*arguments[1:], listen=None, env=environment(TOKENS)))


def test_the_committed_secret_starts_no_server(arguments):
    assert set(COMMITTED_TOKENS.values()) == {""}
    result = run("replayring", *arguments, env=environment(COMMITTED_TOKENS))
    assert result.returncode != 0
    assert "_TOKEN" in result.stderr


def test_the_probes_pass_without_a_token_and_the_metrics_with_one(start_pod, addresses):
    pod = start_pod()
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        assert run("replayring", "health", addresses[CONTAINER[probe]["grpc"]["port"]]).returncode == 0
    assert run("replayring", "info", pod.address).returncode != 0
    assert run("replayring", "info", pod.address, env=environment(TOKENS)).returncode == 0

    password = base64.b64encode(f"prometheus:{TOKENS['monitor']}".encode()).decode()
    url = f"http://{addresses[PORTS['metrics']]}/metrics"
    request = urllib.request.Request(url, headers={"Authorization": f"Basic {password}"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=PATIENCE) as response:
        assert b"replayring_stored_steps" in response.read()


def test_a_pod_that_is_deleted_comes_back_with_its_steps(start_pod):
    pod = start_pod()
    with rr.connect(pod.address, token=TOKENS["actor"]) as actor, actor.writer("replay", envs=1) as writer:
        writer.append({"obs": np.zeros((1, 4)), "action": [7], "reward": [0]})
    pod.send_signal(signal.SIGTERM)
    assert pod.wait() == 0
    with rr.connect(start_pod().address, token=TOKENS["learner"], timeout=PATIENCE) as learner:
        assert learner.read("replay", envs=[0], starts=[0], length=1)["action"].tolist() == [[7]]
