"""Every release must open these checkpoints. Never write the files anew, or change what they hold.

checkpoint-v1.rr and checkpoint-v2.rr hold the same, in formats 1 and 2.
"""

import lzma
import shutil
import struct
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import replayring as rr
from checkpoints import drain, name, probabilities, running
from tables import DTYPES
from waiting import PATIENCE

WRITER_ID, RUN_ID = 0xE8FE992835288019, 0x2BE91E86D0AC7A93
REPLAY = rr.Table(
    "replay",
    {"x": rr.Field("int64"), "obs": {"pixels": rr.Field("uint8", (2, 3))}},
    num_envs=3,
    capacity=5,
    min_steps=2,
    samplers={
        "per": rr.Prioritized(length=2, boundary="pad", history=1, alpha=0.5),
        "steps": rr.Prioritized(n_step=3, period=2, alpha=1),
        "fifo": rr.Queue(length=2, period=1, boundary="cross", on_full="drop"),
    },
    limiter=rr.SamplesPerInsert(0.5, unit="steps", tolerance=20),
)
FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture(params=[1, 2])
def folder(tmp_path, request):
    shutil.copy(FIXTURES / f"checkpoint-v{request.param}.rr", tmp_path / name(1))
    return tmp_path


def test_its_tables_counters_and_limiter(folder):
    with running(folder) as client:
        assert client.tables() == ["dtypes", "replay"]
        assert client.info("replay") == rr.TableInfo(REPLAY, 8, 11, sampled=1, writers=0, dropped=3, stale_updates=1)
        client.sample("replay", batch_size=30, timeout=0)
        with pytest.raises(rr.Timeout, match="until 15 more steps"):
            client.sample("replay", batch_size=1, timeout=0)


@pytest.mark.parametrize(
    ("env", "start", "x", "flagged"),
    [
        (
            0,
            3,
            [13, 14, 15, 16, 17],
            {"is_first": [15], "is_last": [14, 17], "is_terminal": [14], "is_interrupted": [17]},
        ),
        (2, 0, [30, 31, 32], {"is_first": [30, 32], "is_last": [31, 32], "is_terminal": [], "is_interrupted": []}),
    ],
)
def test_its_steps(folder, env, start, x, flagged):
    with running(folder) as client:
        batch = client.read("replay", envs=[env], starts=[start], length=len(x))
    assert batch["x"].tolist() == [x]
    assert batch["obs/pixels"].tolist() == [[[[k, k + 1, k + 2], [k + 3, k + 4, k + 5]] for k in x]]
    assert {flag: batch["x"][getattr(batch, flag)].tolist() for flag in flagged} == flagged


def test_its_priorities_and_queue(folder):
    with running(folder, replace(REPLAY, limiter=None)) as client:
        weights = {(0, 4): 3, (0, 5): 5, (0, 6): 6, (0, 7): 4, (2, 0): 4, (2, 2): 7}
        assert probabilities(client, "per", "replay") == {key: weight / 29 for key, weight in weights.items()}
        batch = client.sample_transitions("replay", batch_size=100, sampler="steps", reward="x", seed=0)
        assert set(zip(batch.start.tolist(), batch.probability.tolist(), strict=True)) == {(5, 5 / 9), (0, 4 / 9)}
        assert drain(client, "fifo", "replay")["x"].tolist() == [[30, 31], [14, 15], [31, 32], [15, 16], [16, 17]]


def test_its_dtypes_up_to_bfloat16(folder):
    expected = {"bool": [True, False]} | {dtype: [-1.5, 2] for dtype in DTYPES if "float" in dtype}
    expected |= {dtype: [np.iinfo(dtype).min + 1, np.iinfo(dtype).max] for dtype in DTYPES if "int" in dtype}
    with running(folder) as client:
        assert client.info("dtypes").table == rr.Table(
            "dtypes",
            {dtype: rr.Field(dtype, 2) for dtype in expected},
            num_envs=1,
            capacity=2,
            samplers={"fifo": rr.Queue(length=1, period=1, boundary="episode", history=1, on_full="block")},
        )
        batch = drain(client, "fifo", "dtypes")
    assert len(expected) == 13
    assert {dtype: array.tolist() for dtype, array in batch.items()} == {k: [[row]] for k, row in expected.items()}


def test_its_weights(folder):
    with running(folder) as client:
        weights = client.fetch("policy", timeout=0)
    assert weights.version == 2
    assert [(weights[leaf].dtype.name, weights[leaf].tolist()) for leaf in ("layer/w", "layer/b", "step")] == [
        ("float32", [[1, 2], [3, 4]]),
        ("int8", [-1, 0, 1]),
        ("int64", 7),
    ]


def test_its_writer(folder, serve):
    """Only the wire protocol names a writer by its id. These are a CloseWriterRequest and the answer's Restored."""
    grpc = pytest.importorskip("grpc")
    request = b"\x0a\x06replay\x11" + struct.pack("<Q", WRITER_ID)
    restored = b"\x08\x08\x11" + struct.pack("<Q", RUN_ID)  # Eight steps.
    with grpc.insecure_channel(serve("--checkpoint-dir", folder).address, [("grpc.enable_http_proxy", 0)]) as channel:
        assert channel.unary_unary("/replayring.v1.ReplayService/CloseWriter")(request, PATIENCE).endswith(restored)


@pytest.mark.parametrize("capacity", [500, 333])
def test_a_table_whose_rows_take_many_records_of_format_1(tmp_path, capacity):
    """Its rings hold steps 211 to 710 and 0 to 399. Episodes have 50 steps, and the queue has handed out 4 slices."""
    path = tmp_path / "saved.rr"
    path.write_bytes(lzma.decompress((FIXTURES / "checkpoint-v1-many-records.rr.xz").read_bytes()))
    samplers = {"per": rr.Prioritized(alpha=1), "fifo": rr.Queue(length=20, period=25, on_full="drop")}
    config = rr.Table("t", {"x": rr.Field("int64", 2048)}, num_envs=2, capacity=capacity, samplers=samplers)
    with rr.Server([config], restore=path) as server:
        client = server.client()
        stored = [range(711 - capacity, 711), range(max(0, 400 - capacity), 400)]
        assert client.info("t").steps == sum(map(len, stored))
        for env, steps in enumerate(stored):
            batch = client.read("t", envs=[env], starts=[steps[0]], length=len(steps))
            assert (batch["x"][0] == 1000 * env + np.array(steps)[:, None]).all()
            assert batch.is_first[0].tolist() == [step % 50 == 0 for step in steps]
        batch = client.sample("t", sampler="per", batch_size=500, seed=0)
        total = sum(step + 1 for steps in stored for step in steps)
        np.testing.assert_allclose(batch.probability, (batch.start + 1) / total)
        queued = [*range(325, 700, 25), *range(1000, 1400, 25)]
        assert drain(client)["x"][:, 0, 0].tolist() == [x for x in queued if x % 1000 in stored[x // 1000]]
