"""The package beside other native libraries, and without them."""

import pytest

from samples import ROOT

ROUND_TRIP = """
import replayring as rr
from tables import new_writer, rows, write

server = rr.Server()
client = rr.connect(server.address, timeout=60)
write(new_writer(client), [1, 2])
"""

OTHERS = """
import grpc, jax, torch
from google.protobuf import descriptor_pb2
"""

USE_ALL = """
with grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]) as channel:
    print(channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=60).hex())
print(rows(client, 2).torch()["x"].sum().item(), rows(client, 2).jax()["x"].sum().item())
"""


@pytest.mark.parametrize("parts", [(OTHERS, ROUND_TRIP), (ROUND_TRIP, OTHERS)], ids=["before", "after"])
def test_torch_jax_and_grpcio_may_be_imported_in_either_order(python, parts):
    serving = "0801"
    assert python("".join([*parts, USE_ALL])).finish() == [serving, "3 3"]


def test_the_package_imports_no_framework(python):
    script = "import sys, replayring, replayring.integrations; print(*sys.modules)"
    frameworks = {"gymnasium", "jax", "minari", "stable_baselines3", "tensordict", "torch", "torchrl", "tqdm"}
    assert frameworks.isdisjoint(python(script).finish()[0].split())


@pytest.mark.parametrize(
    ("adapter", "package"),
    [
        ("gymnasium", "gymnasium"),
        ("minari", "minari"),
        ("sb3", "stable-baselines3"),
        ("torch", "torch"),
        ("torchrl", "torchrl"),
    ],
)
def test_an_adapter_without_its_framework_says_what_to_install(python, adapter, package):
    script = f"""
import sys
sys.modules.update(dict.fromkeys(["gymnasium", "minari", "torch"]))
try:
    import replayring.integrations.{adapter}
except ModuleNotFoundError as error:
    print(error)
"""
    (message,) = python(script).finish()
    assert f"replayring.integrations.{adapter} needs: pip install {package}" in message


def test_numpy_is_the_only_package_needed(python):
    block = "import sys; sys.modules.update(dict.fromkeys(['torch', 'jax', 'ml_dtypes', 'grpc', 'gymnasium']))"
    use = """
print(rows(client, 2)["x"].tolist())
with open("/proc/self/maps") as maps:
    print("libtorch" in maps.read())
with new_writer(client, {"x": rr.Field("bfloat16")}, name="half") as writer:
    writer.append({"x": [1.5]})
try:
    client.sample("half", batch_size=1)["x"]
except rr.FailedPrecondition as error:
    print("ml_dtypes" in str(error))
"""
    assert python(block + ROUND_TRIP + use).finish() == ["[[1, 2]]", "False", "True"]


def test_the_conformance_tests_load_with_only_what_the_gpu_script_asks_for(python):
    missing = ["google", "grpc", "gymnasium", "hypothesis", "jax", "ml_dtypes", "prometheus_client", "yaml"]
    script = f"""
import os, sys, pytest
sys.modules.update(dict.fromkeys({missing}))
os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
os.chdir({str(ROOT)!r})
print(int(pytest.main(["--collect-only", "--conformance", "-qq", "-p", "no:cacheprovider"])))
"""
    output = python(script).finish()
    assert output[-1] == "0", "\n".join(output)
