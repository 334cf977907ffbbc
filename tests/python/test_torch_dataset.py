"""The IterableDataset, in this process and in a DataLoader's workers."""

import copy
import pickle
from functools import partial
from itertools import islice

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader
from torch.utils.data._utils.pin_memory import pin_memory

import replayring as rr
from replayring.integrations import _connecting
from replayring.integrations.torch import ReplayDataset
from tables import new_writer, write
from waiting import PATIENCE

FORKING = """
import sys
from itertools import islice
from torch.utils.data import DataLoader
from replayring.integrations.torch import ReplayDataset

for seed in (None, 0, 0, 1):
    dataset = ReplayDataset(sys.argv[1], "t", batch_size=8, seed=seed, timeout=60)
    loader = DataLoader(dataset, batch_size=None, num_workers=2, multiprocessing_context="fork")
    for sample in islice(loader, 6):
        print(sample["x"].flatten().tolist())
"""

# Prints two epochs for each of two datasets with one seed. PyTorch's own seed is the same for every epoch of a
# dataset, and differs between the two.
EPOCHS = """
import sys
from itertools import islice
import torch
from torch.utils.data import DataLoader
from replayring.integrations.torch import ReplayDataset

address, method, persistent, short = sys.argv[1:]
torch.multiprocessing.set_forkserver_preload(["torch"])
datasets = [ReplayDataset(address, "t", batch_size=8, seed=0, timeout=60) for _ in range(2)]
for run, dataset in enumerate(datasets):
    options = {"num_workers": 2, "multiprocessing_context": method, "persistent_workers": persistent == "True"}
    loader = DataLoader(dataset, batch_size=None, **options)
    for length in (int(short), 4):
        torch.manual_seed(run)
        for sample in islice(loader, length):
            assert sample.ids["start"].tolist() == sample["start"].tolist()
            print(sample["x"].flatten().tolist())
"""

# Two ranks inherit one dataset, as under torch.multiprocessing. Each prints its rank and two epochs.
RANKS = """
import multiprocessing, os, sys
from itertools import islice
import torch
from torch.utils.data import DataLoader
from replayring.integrations.torch import ReplayDataset

def learn(rank):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group("gloo", init_method=f"file://{sys.argv[2]}", rank=rank, world_size=2)
    loader = DataLoader(dataset, batch_size=None, num_workers=2, multiprocessing_context="fork")
    for epoch in range(2):
        for index, sample in enumerate(islice(loader, 2)):
            os.write(1, f"{rank} {epoch} {index}: {sample['x'].flatten().tolist()}\\n".encode())
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()

dataset = ReplayDataset(sys.argv[1], "t", batch_size=8, seed=0, timeout=60)
ranks = [multiprocessing.get_context("fork").Process(target=learn, args=[rank]) for rank in range(2)]
for process in ranks:
    process.start()
for process in ranks:
    process.join()
    assert process.exitcode == 0
"""


@pytest.fixture
def client(server, connect):
    client = connect(server, "local")
    with new_writer(client, samplers={"per": rr.Prioritized(n_step=2, alpha=1)}) as writer:
        write(writer, range(100), finish=True)
    return client


def values(dataset, count=3):
    return [sample["x"].flatten().tolist() for sample in islice(dataset, count)]


def test_slices_come_with_their_flags(server, client, remote_transport):
    connect = partial(rr.connect, server.address, transport=remote_transport, timeout=PATIENCE)
    dataset = ReplayDataset(connect, "t", batch_size=16, length=60, boundary="pad", seed=0)
    sample = next(iter(DataLoader(dataset, batch_size=None)))
    steps = sample["start"][:, None] + torch.arange(60)
    assert torch.equal(sample["mask"], steps < 100)
    assert torch.equal(sample["is_last"], steps == 99)
    assert torch.equal(sample["x"], steps * sample["mask"])


def test_a_spawned_workers_ids_update_priorities(server, client):
    options = {"batch_size": 8, "sampler": "per", "reward": "x", "gamma": 0.5, "timeout": PATIENCE}
    dataset = ReplayDataset(server.address, "t", transitions=True, beta=1, seed=0, **options)
    sample = next(iter(DataLoader(dataset, batch_size=None, num_workers=1, multiprocessing_context="spawn")))
    assert torch.equal(sample["next"]["x"], (sample["start"] + 2).clamp(max=99))
    assert torch.equal(sample["discount"], 0.5 ** (sample["next"]["x"] - sample["start"]))

    client.update_priorities("t", sample.ids, 1e9 * (1 + sample["start"]))
    after = next(iter(dataset))
    assert set(after["start"].tolist()) <= set(sample["start"].tolist())
    np.testing.assert_allclose(after["weights"], (1 + after["start"].min()) / (1 + after["start"]), rtol=1e-5)


def test_workers_draw_different_batches_which_a_seed_repeats(server, client, python):
    lines = python(FORKING, server.address).finish()
    unseeded, first, again, other = (lines[start : start + 6] for start in range(0, 24, 6))
    assert first == again
    assert len({*unseeded, *first, *other}) == 18


def test_each_epoch_is_new_and_a_seed_repeats_them_all(server, client):
    def epochs():
        loader = DataLoader(ReplayDataset(server.address, "t", batch_size=8, seed=0), batch_size=None)
        return [tuple(batch) for _ in range(3) for batch in values(loader)]

    first = epochs()
    assert len(set(first)) == 9
    assert epochs() == first


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_each_epoch_is_new_in_workers_too(server, client, python, method, persistent):
    short = 2 if method == "spawn" else 1  # With 1, the first epoch ends before the second worker's turn.
    process = python(EPOCHS, server.address, method, persistent, short)
    first, again = ([process.read_line() for _ in range(short + 4)] for _ in range(2))
    assert process.finish() == []
    assert len(set(first)) == short + 4
    assert again == first


def test_each_epoch_of_each_rank_is_new(server, client, python, tmp_path):
    first, again = (sorted(python(RANKS, server.address, tmp_path / name).finish()) for name in "ab")
    assert len({line.partition(":")[2] for line in first}) == 8
    assert first == again


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda dataset: pickle.loads(pickle.dumps(dataset))])
def test_a_copy_goes_on_from_the_same_epoch_by_itself(server, client, duplicate):
    dataset = ReplayDataset(server.address, "t", batch_size=8, seed=0)
    first = values(dataset)
    other = duplicate(dataset)
    assert values(other) == values(dataset) != first


def test_a_sample_keeps_its_ids_when_it_is_pinned_or_pickled(server, client, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor.clone())  # The real one needs a GPU.
    sample = next(iter(ReplayDataset(server.address, "t", transitions=True, batch_size=8, reward="x")))
    for other in (pin_memory(sample), pickle.loads(pickle.dumps(sample))):
        assert other["next"]["x"].data_ptr() != sample["next"]["x"].data_ptr()
        assert other.ids.tobytes() == sample.ids.tobytes()
        client.update_priorities("t", other.ids, np.ones(8))


def test_each_rank_has_its_own_sequence_even_once_pickled(server, client, monkeypatch):
    dataset = ReplayDataset(server.address, "t", batch_size=8, seed=0)
    with monkeypatch.context() as patch:
        patch.setattr(torch.distributed, "is_initialized", lambda: True)
        patch.setattr(torch.distributed, "get_rank", lambda: 1)
        sent, second = pickle.dumps(dataset), values(dataset)
    assert values(pickle.loads(sent)) == second != values(dataset)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_worker_forked_after_connecting_says_to_spawn(server, client):
    dataset = ReplayDataset(server.address, "t", batch_size=8)
    loader = DataLoader(dataset, batch_size=None, num_workers=1, multiprocessing_context="fork", timeout=PATIENCE)
    with pytest.raises(rr.FailedPrecondition, match=r'fork.*"spawn"'):
        next(iter(loader))


def test_a_list_of_addresses_reaches_connect_untouched(server, client, monkeypatch):
    given = []
    monkeypatch.setattr(_connecting, "connect", lambda address: given.append(address) or server.client())
    addresses = [server.address] * 2
    values(ReplayDataset(addresses, "t", batch_size=8))
    assert given == [addresses]


def test_bad_arguments_are_refused(server, client):
    with pytest.raises(rr.InvalidArgument, match="makes a new client"):
        ReplayDataset(server, "t", batch_size=8)
    with pytest.raises(rr.InvalidArgument, match=r"Client\.stream: .*n_step"):
        ReplayDataset(server.address, "t", batch_size=8, n_step=3)
    with pytest.raises(rr.InvalidArgument, match="must return a client"):
        next(iter(ReplayDataset(lambda: server.address, "t", batch_size=8)))
    with new_writer(client, {"mask": rr.Field("bool")}, name="masks") as writer:
        writer.append({"mask": [True]})
    with pytest.raises(rr.InvalidArgument, match=r"\['mask'\]"):
        next(iter(ReplayDataset(server.address, "masks", batch_size=8)))
