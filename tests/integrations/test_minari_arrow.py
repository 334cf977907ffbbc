"""Minari datasets in Arrow and Parquet files."""

# ruff: noqa: F811 - the fixtures are imported.

import minari
import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pytest
from gymnasium import spaces
from minari_datasets import (  # noqa: F401
    LINE,
    assert_identical,
    client,
    contents,
    dataset_of,
    episode,
    folder,
    observations,
    prepare,
)

import replayring as rr
from replayring.integrations.minari import load, save, table_for

pytestmark = pytest.mark.filterwarnings("ignore:.*(is set to None|env_spec is None)")


@pytest.mark.parametrize("data_format", ["arrow", "parquet"])
class TestArrow:
    def rewrite(self, dataset, index, change):
        """Replaces an episode's file by one with the pieces that `change` makes of its own."""
        storage = dataset.storage
        (path,) = (storage.data_path / str(index)).glob("part-*")
        table = pa.dataset.dataset(path, format=storage.FORMAT).to_table()
        pieces = change(table.combine_chunks().to_batches(max_chunksize=2**15))
        path.unlink()
        pa.dataset.write_dataset(
            pieces, path.parent, format=storage.FORMAT, use_threads=False, existing_data_behavior="overwrite_or_ignore"
        )

    @pytest.mark.parametrize("swapped", [False, True])
    def test_long_episodes_load_whole(self, client, data_format, swapped):
        episodes = [episode(40_000, terminated=True, seed=1), episode(3, first=-9), episode(40_000, first=50_000)]
        dataset = dataset_of(*episodes, data_format=data_format)
        if swapped:  # As Minari's threads may leave them.
            self.rewrite(dataset, 0, lambda pieces: pieces[::-1])
        prepare(client, dataset)
        load(client, "t", dataset)
        assert client.info("t").steps == 80_006
        copy = save(client, "t", "copy-v0", like=dataset)
        assert_identical(contents(copy), contents(dataset_of(*episodes, name="hdf5-v0")))
        with pytest.raises(rr.InvalidArgument, match=r'40000 steps, but Minari cannot read.*"hdf5"'):
            save(client, "t", "cut-v0", like=dataset, data_format=data_format)

    def test_the_longest_episodes_that_are_allowed_come_back_whole(self, client, data_format):
        dataset = dataset_of(episode(2**15 - 1), episode(2**16 - 2), data_format=data_format)
        prepare(client, dataset)
        load(client, "t", dataset)
        assert client.info("t").steps == 3 * 2**15 - 1
        client.clear("t")
        load(client, "t", minari.MinariDataset(dataset.storage, np.array([0])))
        assert len(save(client, "t", "copy-v0", like=dataset, data_format=data_format)[0]) == 2**15 - 1

    @pytest.mark.parametrize("length", [2**16 - 1, 100_000])
    def test_pieces_in_an_unknown_order_are_refused(self, client, data_format, length):
        dataset = dataset_of(episode(2), episode(length), data_format=data_format)
        prepare(client, dataset)
        with pytest.raises(rr.InvalidArgument, match=f'episode 1 .* {length + 1} rows in . pieces.*order.*"hdf5"'):
            load(client, "t", dataset)
        assert client.info("t").appended == 0

    def test_missing_steps_are_noticed_before_anything_is_written(self, client, data_format):
        dataset = dataset_of(episode(2), episode(9), data_format=data_format)
        self.rewrite(dataset, 1, lambda pieces: [pieces[0][:5]])
        prepare(client, dataset)
        with pytest.raises(rr.InvalidArgument, match="counts 11 steps, but its files hold 6; episode 1 has 4 of its 9"):
            load(client, "t", dataset)
        assert client.info("t").appended == 0

    @pytest.mark.parametrize("jpeg_encoding", [False, True])
    def test_every_kind_of_value_loads_as_from_hdf5(self, client, data_format, jpeg_encoding):
        random = np.random.default_rng(0)
        image, cells = spaces.Box(0, 255, (32, 32, 3), np.uint8), spaces.MultiDiscrete([[3, 3], [3, 3]])
        space = spaces.Dict(image=image, pair=spaces.Tuple([cells, spaces.Discrete(9)]), mission=spaces.Text(9))
        obs = {
            "image": random.integers(256, size=(4, 32, 32, 3), dtype=np.uint8),
            "pair": (random.integers(3, size=(4, 2, 2)), np.arange(4)),
            "mission": ["go"] * 4,
        }
        body = {"speed": random.normal(size=(4, 2, 3)), "mass": np.arange(4, dtype=np.float16)}
        infos = {"won": random.random(4) < 0.5, "body": body, "level": [5, 6, 7, 8]}
        rich = episode(3, observations=obs, actions=np.ones((3, 1), np.float32), infos=infos, seed=2**64 - 1)
        options = {"observation_space": space, "action_space": LINE, "jpeg_encoding": jpeg_encoding}
        copies = []
        for name in (data_format, "hdf5"):
            dataset = dataset_of(rich, name=f"{name}-v0", data_format=name, **options)
            with pytest.raises(rr.InvalidArgument, match=r'drop=\["obs/mission"\]'):
                table_for(dataset, name)
            client.create_table(table_for(dataset, name, drop=["obs/mission"]))
            load(client, name, dataset, drop=["obs/mission"])
            copies.append(contents(save(client, name, f"{name}-v1", like=dataset)))
        assert_identical(*copies)

    def test_an_info_of_lists_loads_as_an_array(self, client, data_format):
        goals = [[1, 2], [3, 4], [5, 6]]
        dataset = dataset_of(episode(2, infos={"goal": goals}), data_format=data_format)
        prepare(client, dataset)
        load(client, "t", dataset)
        assert client.read("t", envs=[0], starts=[0], length=3)["info/goal"].tolist() == [goals]

    @pytest.mark.parametrize("levels", [[None, 1, 2], [[0], [1, 2], [3, 4, 5]]])
    def test_an_info_with_gaps_is_refused(self, data_format, levels):
        dataset = dataset_of(episode(2, infos={"level": levels}), data_format=data_format)
        with pytest.raises(rr.InvalidArgument, match=r'drop=\["info/level"\]'):
            table_for(dataset, "t")

    def test_minari_reads_the_infos_that_were_saved(self, client, data_format):
        dataset = dataset_of(episode(2, infos={"won": np.array([False, False, True]), "goal": np.ones((3, 2))}))
        prepare(client, dataset)
        load(client, "t", dataset)
        copy = save(client, "t", "copy-v0", like=dataset, data_format=data_format)
        assert_identical(contents(copy), contents(dataset))
