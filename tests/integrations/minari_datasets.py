"""Datasets, fixtures and comparisons for the tests of the Minari adapter."""

from dataclasses import replace

import gymnasium as gym
import minari
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer

import replayring as rr
from replayring.integrations.minari import load, save, table_for

LINE = spaces.Box(-np.inf, np.inf, (1,))
FIELDS = {"obs": rr.Field("float32", 1), "action": rr.Field("int64"), "reward": rr.Field("float32")}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    return tmp_path


@pytest.fixture
def client(server, connect):
    return connect(server, "local")


class Line(gym.Env):
    observation_space, action_space = LINE, spaces.Discrete(2)


def episode(length, *, terminated=False, truncated=True, first=0, **changes):
    last = np.arange(length) == length - 1
    plain = EpisodeBuffer(
        observations=np.arange(first, first + length + 1, dtype=np.float32)[:, None],
        actions=np.arange(length) % 2,
        rewards=np.arange(length) + 0.1,
        terminations=last & terminated,
        truncations=last & truncated,
        infos={},
    )
    return replace(plain, **changes)


def dataset_of(*episodes, name="source-v0", **options):
    options = {"observation_space": LINE, "action_space": spaces.Discrete(2), "jpeg_encoding": False} | options
    return minari.create_dataset_from_buffers(name, list(episodes), **options)


def assert_identical(found, expected):
    assert type(found) is type(expected)
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        for key in expected:
            assert_identical(found[key], expected[key])
    elif isinstance(expected, tuple | list):
        for pair in zip(found, expected, strict=True):
            assert_identical(*pair)
    elif isinstance(expected, np.ndarray):
        assert (found.dtype, found.shape, found.tobytes()) == (expected.dtype, expected.shape, expected.tobytes())
    else:
        assert found == expected


def contents(dataset):
    metadata = dataset.storage.get_episode_metadata(dataset.episode_indices)
    return [vars(e) | {"id": None, "seed": m.get("seed")} for e, m in zip(dataset, metadata, strict=True)]


def assert_round_trips(client, dataset, envs=1, **options):
    client.create_table(table_for(dataset, "t", num_envs=envs, **options))
    load(client, "t", dataset, envs=envs)
    save(client, "t", "copies/copy-v0", like=dataset)
    copy = minari.load_dataset("copies/copy-v0")
    assert_identical(contents(copy), contents(dataset))
    assert (copy.total_steps, copy.observation_space) == (dataset.total_steps, dataset.observation_space)
    return copy


def observations(dataset):
    return [e.observations.flatten().tolist() for e in dataset]


def write_counting(writer, count, env=0):
    """Row i has the observation i, and every fourth row is terminal."""
    rows = np.arange(count)[None]
    steps = {"obs": rows[..., None], "action": rows % 2, "reward": rows}
    writer.extend(steps, is_last=rows % 4 == 3, is_terminal=rows % 4 == 3, envs=[env])


def prepare(client, dataset, **changes):
    """Creates the table that suits the dataset, but for the fields in `changes`."""
    table = table_for(dataset, "t")
    client.create_table(rr.Table("t", {**table.fields, **changes}, num_envs=1, capacity=table.capacity))
