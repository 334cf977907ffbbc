"""deploy/kubernetes against a real API server and its controllers. There is no node, so no container runs.

It needs etcd, kube-apiserver, kube-controller-manager and kubectl, so ./run test leaves it out.
"""

import base64
import contextlib
import json
import secrets
import shutil
import subprocess

import pytest

from isolated import require_isolation, run_isolated
from processes import Process, run
from samples import ROOT, samples
from waiting import wait_until

PROGRAMS = ["etcd", "kube-apiserver", "kube-controller-manager", "kubectl"]
STRICTLY = ["--validate=strict", "--warnings-as-errors"]  # Pod Security only warns of a StatefulSet.
BASE = ROOT / "deploy/kubernetes"


@pytest.mark.skipif(not all(map(shutil.which, PROGRAMS)), reason=f"needs {', '.join(PROGRAMS)}")
def test_in_a_namespace():
    run_isolated(__file__)


def kubectl(*arguments):
    result = run("kubectl", *arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


def create(kind, name, **rest):
    manifest = json.dumps({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}} | rest)
    subprocess.run(["kubectl", "create", "--filename=-"], input=manifest, text=True, check=True)


def items(kind):
    return json.loads(kubectl("get", kind, "--output=json"))["items"]


def pods(count):
    wait_until(lambda: len(items("pods")) == count)
    return items("pods")


@pytest.fixture(scope="module")
def control_plane(tmp_path_factory):
    require_isolation()
    folder = tmp_path_factory.mktemp("kubernetes")
    key, token = folder / "accounts.key", secrets.token_hex()
    subprocess.run(["openssl", "genrsa", "-out", key], check=True)
    (folder / "users.csv").write_text(f"{token},admin,admin,system:masters\n")
    with contextlib.ExitStack() as stack:
        environment = stack.enter_context(pytest.MonkeyPatch.context())
        environment.setenv("KUBECONFIG", str(folder / "config"))
        environment.setenv("HOME", str(folder))
        stack.enter_context(Process(["etcd", f"--data-dir={folder}/etcd"]))
        api_server = [
            *("kube-apiserver", "--etcd-servers=http://127.0.0.1:2379", f"--cert-dir={folder}"),
            *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"),
            *(f"--token-auth-file={folder}/users.csv", "--authorization-mode=RBAC"),
            *(f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}"),
            *("--service-account-issuer=https://127.0.0.1", "--service-cluster-ip-range=10.0.0.0/24"),
        ]
        stack.enter_context(Process(api_server))
        wait_until((folder / "apiserver.crt").exists)
        authority = f"--certificate-authority={folder}/apiserver.crt"
        kubectl("config", "set-cluster", "test", "--server=https://127.0.0.1:6443", authority)
        kubectl("config", "set-credentials", "admin", f"--token={token}")
        kubectl("config", "set-context", "test", "--cluster=test", "--user=admin")
        kubectl("config", "use-context", "test")
        wait_until(lambda: run("kubectl", "get", "--raw=/readyz").returncode == 0)
        controllers = [
            *("kube-controller-manager", f"--kubeconfig={folder}/config", "--leader-elect=false", "--secure-port=0"),
            "--controllers=statefulset,serviceaccount,endpointslice,disruption",
        ]
        stack.enter_context(Process(controllers))
        yield


@pytest.fixture
def restricted(control_plane):
    """Moves to a new Kubernetes namespace that admits only pods of the restricted level."""
    name = f"test-{secrets.token_hex(4)}"
    kubectl("create", "namespace", name)
    kubectl("label", "namespace", name, *(f"pod-security.kubernetes.io/{m}=restricted" for m in ("enforce", "warn")))
    kubectl("config", "set-context", "--current", f"--namespace={name}")
    wait_until(lambda: items("serviceaccounts"))


@pytest.mark.usefixtures("restricted")
class Isolated:
    def test_the_base_becomes_pods_with_a_volume_each(self):
        kubectl("apply", *STRICTLY, "--kustomize", BASE)
        (config,) = items("configmaps")
        for i, pod in enumerate(pods(2)):
            volumes = {volume.pop("name"): volume for volume in pod["spec"]["volumes"]}
            assert volumes["config"]["configMap"]["name"] == config["metadata"]["name"]
            assert volumes["checkpoints"]["persistentVolumeClaim"]["claimName"] == f"checkpoints-replayring-{i}"
        assert len(items("persistentvolumeclaims")) == 2
        wait_until(lambda: items("poddisruptionbudgets")[0]["status"]["expectedPods"] == 2)

    def test_the_service_lists_a_pod_by_its_name_before_it_is_ready(self):
        kubectl("apply", *STRICTLY, "--kustomize", BASE)
        pods(2)
        # What a node would do. The address is one of those that are set aside for examples.
        create("Node", "node")
        create("Binding", "replayring-1", target={"name": "node"})
        status = json.dumps({"status": {"podIP": "192.0.2.1", "podIPs": [{"ip": "192.0.2.1"}]}})
        kubectl("patch", "pod", "replayring-1", "--subresource=status", "--patch", status)

        (listed,) = wait_until(lambda: [found for found in items("endpointslices") if found["endpoints"]])
        assert {port["name"]: port["port"] for port in listed["ports"]} == {"grpc": 7373, "metrics": 7374}
        assert [(end["hostname"], end["conditions"]["ready"]) for end in listed["endpoints"]] == [
            ("replayring-1", True)
        ]
        assert items("services")[0]["spec"]["clusterIP"] == "None"

    def test_the_documented_overlay_sets_the_image_the_count_and_the_tokens(self, tmp_path):
        shutil.copytree(BASE, tmp_path / "deploy/kubernetes")
        changes = {"kubectl apply": f"kubectl apply {' '.join(STRICTLY)}"}
        (sample,) = [text for text in samples("docs/clusters.md", "sh", changes) if "kubectl" in text]
        subprocess.run(["bash", "-e", "-c", sample], cwd=tmp_path, check=True)
        assert {pod["spec"]["containers"][0]["image"] for pod in pods(4)} == {"registry.example.com/replayring:v1"}
        (secret,) = items("secrets")
        assert secret["metadata"]["name"] == "replayring-tokens"
        stored = {f"{role}={base64.b64decode(token).decode()}" for role, token in secret["data"].items()}
        assert stored == set((tmp_path / "my-replay/tokens.env").read_text().split())

    @pytest.mark.parametrize(
        ("old", "new", "complaint"),
        [("startupProbe", "startProbe", "unknown field"), ("runAsNonRoot: true", "runAsNonRoot: false", "PodSecurity")],
    )
    def test_this_api_server_refuses_a_spoilt_base(self, tmp_path, old, new, complaint):
        spoilt = shutil.copytree(BASE, tmp_path / "base") / "statefulset.yaml"
        spoilt.write_text(spoilt.read_text().replace(old, new))
        result = run("kubectl", "apply", *STRICTLY, "--kustomize", spoilt.parent)
        assert result.returncode != 0
        assert complaint in result.stderr
