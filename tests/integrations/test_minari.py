"""Minari datasets in and out. Each is made here, in a temporary folder."""

# ruff: noqa: F811 - the fixtures are imported.

import gymnasium as gym
import minari
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from minari_datasets import (  # noqa: F401
    FIELDS,
    LINE,
    Line,
    assert_identical,
    assert_round_trips,
    client,
    contents,
    dataset_of,
    episode,
    folder,
    observations,
    prepare,
    write_counting,
)

import replayring as rr
from replayring.integrations import _minari_save
from replayring.integrations.gymnasium import Recorder, fields_for
from replayring.integrations.minari import load, save, table_for
from shards import join
from tables import new_writer

pytestmark = pytest.mark.filterwarnings("ignore:.*(is set to None|env_spec is None)")


def test_a_collected_dataset_round_trips(server, connect, transport, capsys):
    env = minari.DataCollector(gym.make("CartPole-v1", max_episode_steps=15))
    env.action_space.seed(0)
    for seed in range(8):
        env.reset(seed=seed)
        while not any(env.step(env.action_space.sample())[2:4]):
            pass
    dataset = env.create_dataset("source-v0", author="A", description="Random.")
    assert {bool(e.terminations[-1]) for e in dataset} == {False, True}
    copy = assert_round_trips(connect(server, transport), dataset)
    assert copy.storage.metadata == dataset.storage.metadata | {"dataset_id": "copies/copy-v0", "jpeg_encoding": False}
    assert list(copy.storage.get_episode_metadata(range(8))) == list(dataset.storage.get_episode_metadata(range(8)))
    bars = capsys.readouterr().err
    assert "loading source-v0: 100%" in bars
    assert "copy-v0: 100%" in bars


def test_nested_spaces_images_infos_and_seeds_round_trip(client):
    random = np.random.default_rng(0)
    space = spaces.Dict(image=spaces.Box(0, 255, (32, 32, 3), np.uint8), pair=spaces.Tuple([LINE, spaces.Discrete(9)]))

    def rich(length, **options):
        rows = length + 1
        pair = random.normal(size=(rows, 1)), random.integers(9, size=rows)  # float64, in a float32 space.
        obs = {"image": random.integers(256, size=(rows, 32, 32, 3), dtype=np.uint8), "pair": pair}
        infos = {"won": random.random(rows) < 0.5, "body": {"speed": np.full((rows, 2), np.nan)}}
        return episode(length, observations=obs, infos=infos, **options)

    endings = [rich(3, terminated=True, seed=2**64 - 1), rich(1, terminated=True, truncated=False, seed=0)]
    assert_round_trips(client, dataset_of(*endings, rich(5), rich(2, truncated=False), observation_space=space))


def test_integer_rewards_round_trip_and_can_be_summed(client):
    assert_round_trips(client, dataset_of(episode(2, rewards=np.array([3, 5], np.int16))))
    t = client.sample_transitions("t", batch_size=50, n_step=2, gamma=0.5, seed=0)
    assert set(t["reward"].tolist()) == {5.5, 5}


def test_a_filtered_dataset_keeps_its_order_over_several_rings(client, monkeypatch):
    monkeypatch.setattr(_minari_save, "_SCAN_ROWS", 3)
    dataset = dataset_of(*(episode(length, first=10 * length, seed=length) for length in (5, 2, 9, 1, 4, 3)))
    assert_round_trips(client, dataset.filter_episodes(lambda e: len(e) != 9), envs=3, capacity=9)


def test_loaded_transitions_bootstrap_unless_terminated(client):
    dataset = dataset_of(episode(2, terminated=True), episode(2, first=10))
    client.create_table(table_for(dataset, "t"))
    load(client, "t", dataset, progress=False)
    t = client.sample_transitions("t", batch_size=100, gamma=0.5, seed=0)
    found = set(zip(t["obs"][:, 0], t["action"], t["reward"], t.next["obs"][:, 0], t.discount, strict=True))
    assert found == {(0, 0, 0.1, 1, 0.5), (1, 1, 1.1, 2, 0), (10, 0, 0.1, 11, 0.5), (11, 1, 1.1, 12, 0.5)}


def test_a_load_that_would_overwrite_stores_nothing(client):
    dataset = dataset_of(episode(3), episode(4))
    client.create_table(table_for(dataset, "t", capacity=17))
    load(client, "t", dataset)
    with pytest.raises(rr.FailedPrecondition, match=r"only 1 of 2 episodes fit.* 9 rows.* 8 free"):
        load(client, "t", dataset)
    assert (client.info("t").appended, client.info("t").writers) == (9, 0)


def test_a_load_drops_and_rounds_only_when_told_to(client):
    dataset = dataset_of(episode(2, infos={"note": ["a", "b", "c"], "x": np.ones(3)}, options={"level": 2}))
    with pytest.raises(rr.InvalidArgument, match=r'drop=\["info/note"\]'):
        table_for(dataset, "t")
    with pytest.raises(rr.InvalidArgument, match="drop must be a list"):
        table_for(dataset, "t", drop="info")
    client.create_table(rr.Table("t", FIELDS, num_envs=1, capacity=10))
    with pytest.warns(UserWarning, match="options"), pytest.raises(rr.InvalidArgument, match=r"no field for .'info/x'"):
        load(client, "t", dataset, drop=["info/note", "minari"])
    with pytest.warns(UserWarning, match="options"), pytest.raises(rr.InvalidArgument, match=r'"reward".*rounded'):
        load(client, "t", dataset, drop=["info", "minari"])
    with pytest.warns(UserWarning, match="options"):
        load(client, "t", dataset, drop=["info", "minari"], allow_rounding=True)
    assert client.info("t").appended == 3


def test_an_episode_that_outlives_its_termination_is_refused():
    with pytest.raises(rr.InvalidArgument, match="episode 0 goes on"):
        table_for(dataset_of(episode(2, terminations=np.array([True, False]))), "t")


def test_a_recorded_table_saves_what_minari_collects(client):
    collector = minari.DataCollector(gym.make("CartPole-v1", max_episode_steps=12))
    client.create_table(rr.Table("t", fields_for(collector), num_envs=1, capacity=1000))
    with client.writer("t", envs=1) as writer:
        env = Recorder(collector, writer)
        for seed in range(4):
            env.reset(seed=seed)
            step = 0
            while not any(env.step(step % 2 if seed % 2 else 0)[2:4]):
                step += 1
    saved, collected = save(client, "t", "saved-v0", like=collector.env), collector.create_dataset("collected-v0")
    assert [bool(e.truncations[-1]) for e in saved] == [False, True, False, True]
    for ours, theirs in zip(saved, collected, strict=True):
        for name in ("observations", "actions", "rewards", "terminations", "truncations"):
            np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name))
    assert saved.env_spec.id == "CartPole-v1"


def test_incomplete_episodes_need_a_decision(client, folder):
    writer = new_writer(client, FIELDS, capacity=9)
    for _ in range(3):
        write_counting(writer, 8)
    write_counting(writer, 2)
    with pytest.raises(rr.FailedPrecondition, match=r"2 of 3 episodes.*step 17 of environment 0"):
        save(client, "t", "refused-v0", like=Line())
    assert not (folder / "refused-v0").exists()
    assert observations(save(client, "t", "skipped-v0", like=Line(), incomplete="skip")) == [[4, 5, 6, 7]]
    kept = save(client, "t", "kept-v0", like=Line(), incomplete="keep")
    assert observations(kept) == [[1, 2, 3], [4, 5, 6, 7], [0, 1]]
    assert [(e.terminations[-1], e.truncations[-1]) for e in kept] == [(True, False), (True, False), (False, True)]


def test_saving_finds_every_ring_after_a_clear(client):
    with new_writer(client, FIELDS, num_envs=4) as writer:
        write_counting(writer, 12, env=0)
        write_counting(writer, 20, env=3)
        client.clear("t")
        for env, count in ((0, 4), (2, 4), (3, 8)):
            write_counting(writer, count, env)
    assert observations(save(client, "t", "saved-v0", like=Line())) == [[0, 1, 2, 3]] * 3 + [[4, 5, 6, 7]]


def test_saving_an_overwritten_table_asks_nothing_of_its_limiter(client):
    with new_writer(client, FIELDS, capacity=8, limiter=rr.SamplesPerInsert(1, tolerance=100)) as writer:
        for _ in range(5):
            write_counting(writer, 4)
    assert len(save(client, "t", "saved-v0", like=Line())) == 2
    assert client.info("t").sampled == 0


def test_other_fields_become_infos(client):
    with new_writer(client, FIELDS | {"value": rr.Field("float16")}) as writer:
        writer.extend({"obs": [[[0], [1]]], "action": [[0, 0]], "reward": [[1, 0]], "value": [[7, 8]]})
    (saved,) = save(client, "t", "saved-v0", like=Line())
    assert_identical(saved.infos, {"value": np.array([7, 8], np.float16)})
    assert saved.truncations.tolist() == [True]  # It was interrupted.


def test_a_write_during_a_save_leaves_no_dataset(client, folder, monkeypatch):
    writer = new_writer(client, FIELDS)
    write_counting(writer, 4)
    convert = _minari_save.to_episode
    monkeypatch.setattr(_minari_save, "to_episode", lambda *given: write_counting(writer, 4) or convert(*given))
    with pytest.raises(rr.FailedPrecondition, match="changed meanwhile"):
        save(client, "t", "saved-v0", like=Line())
    assert not (folder / "saved-v0").exists()


def test_bad_saves_are_refused_and_harm_no_dataset(client, folder):
    dataset = dataset_of(episode(2))
    writer = new_writer(client, FIELDS)
    with pytest.raises(rr.FailedPrecondition, match="no episode"):
        save(client, "t", "saved-v0", like=dataset)
    write_counting(writer, 4)
    with pytest.raises(rr.InvalidArgument, match="expected the shapes"):
        save(client, "t", "saved-v0", like=gym.make("CartPole-v1"))
    with pytest.raises(rr.InvalidArgument, match="incomplete must be"):
        save(client, "t", "saved-v0", like=dataset, incomplete="drop")
    with pytest.raises(ValueError, match="csv"):
        save(client, "t", "saved-v0", like=dataset, data_format="csv")
    assert not (folder / "saved-v0").exists()
    with pytest.raises(rr.InvalidArgument, match="already exists"):
        save(client, "t", "source-v0", like=dataset)
    assert observations(minari.load_dataset("source-v0")) == [[0, 1, 2]]


@pytest.mark.parametrize(
    ("dtype", "value", "message"),
    [
        ("float16", 70000.0, "70000.0, which does not fit float16"),
        ("float16", -70000, "-70000, which does not fit float16"),
        ("float32", 1e39, "does not fit float32"),
        ("bfloat16", np.float32(3.4e38), "does not fit bfloat16"),
        ("uint8", -1, "-1, which does not fit uint8"),
        ("int64", np.uint64(2**63), "does not fit int64"),
        ("int64", 0.5, "not converted to int64"),
        ("bool", 1, "not converted to bool"),
        ("float64", [0.0, 0.0], r"has the shape \(2,\)"),
    ],
)
def test_a_value_that_does_not_fit_stops_a_load_before_it_writes(client, dtype, value, message):
    good = np.zeros(3, "float32" if dtype == "bfloat16" else dtype)
    dataset = dataset_of(episode(2, infos={"x": good}), episode(2, infos={"x": np.array([value] * 3)}))
    prepare(client, dataset, info={"x": rr.Field(dtype)})
    with pytest.raises(rr.InvalidArgument, match=f'episode 1 .*"info/x" .*{message}'):
        load(client, "t", dataset, allow_rounding=True)
    assert client.info("t").appended == 0


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_values_that_a_narrow_float_holds_exactly_need_no_permission(client, dtype):
    values = [np.inf, -np.inf, np.nan, -1.5]
    dataset = dataset_of(episode(3, infos={"x": np.array(values)}))
    prepare(client, dataset, info={"x": rr.Field(dtype)})
    load(client, "t", dataset)
    np.testing.assert_array_equal(client.read("t", envs=[0], starts=[0], length=4).torch()["info/x"][0].float(), values)
    with pytest.raises(rr.InvalidArgument, match="would be rounded"):
        load(client, "t", dataset_of(episode(3, infos={"x": np.full(4, 1 + 2**-12)}), name="fine-v0"))


class TestDroppedParts:
    SPACE = spaces.Dict(
        mission=spaces.Text(9), pair=spaces.Tuple([spaces.Discrete(3), LINE]), extra=spaces.Dict(x=LINE), image=LINE
    )

    @pytest.fixture
    def source(self):
        line = np.arange(3, dtype=np.float32)[:, None]
        obs = {"mission": ["go"] * 3, "pair": (np.arange(3), line + 10), "extra": {"x": line}, "image": line + 20}
        return dataset_of(episode(2, observations=obs), observation_space=self.SPACE, description="Missions.")

    def load_and_save(self, client, source, drop, like=None):
        client.create_table(table_for(source, "t", drop=drop))
        load(client, "t", source, drop=drop)
        save(client, "t", "copy-v0", like=like or source)
        return minari.load_dataset("copy-v0")

    def test_a_save_has_what_was_loaded(self, client, source):
        copy = self.load_and_save(client, source, ["obs/mission"])
        (expected,) = contents(source)
        del expected["observations"]["mission"]
        assert_identical(contents(copy), [expected])
        assert copy.observation_space == spaces.Dict({key: self.SPACE[key] for key in ("pair", "extra", "image")})
        assert copy.storage.metadata["description"] == "Missions."

    def test_a_tuple_closes_up_and_an_empty_group_goes(self, client, source):
        env = Line()
        env.observation_space = self.SPACE
        copy = self.load_and_save(client, source, ["obs/mission", "obs/pair/0", "obs/extra/x"], like=env)
        assert copy.observation_space == spaces.Dict(image=LINE, pair=spaces.Tuple([LINE]))
        obs = source[0].observations
        assert_identical(copy[0].observations, {"image": obs["image"], "pair": obs["pair"][1:]})

    @pytest.mark.parametrize("name", ["obs", "action", "reward"])
    def test_a_save_needs_what_every_episode_has(self, client, source, name):
        with pytest.raises(rr.InvalidArgument, match=f"expected the shapes.*{name}"):
            self.load_and_save(client, source, ["obs/mission", name])


class TestLikeARecorder:
    @pytest.mark.parametrize(
        ("inner", "outer", "names", "limit"),
        [
            ([], [], [], 500),
            ([wrappers.FlattenObservation], [wrappers.RecordEpisodeStatistics], ["Flatten", "RecordEpisode"], 500),
            ([], [lambda env: wrappers.TimeLimit(env, 4)], [], 4),
            ([minari.DataCollector], [], [], 500),
            ([], [wrappers.NormalizeReward, wrappers.RecordEpisodeStatistics], [], 500),
            ([], [lambda env: wrappers.FrameStackObservation(env, 3)], [], 500),
        ],
    )
    def test_the_recovered_environment_gives_the_saved_steps(self, client, inner, outer, names, limit):
        env = gym.make("CartPole-v1")
        for wrapper in inner:
            env = wrapper(env)
        with new_writer(client, fields_for(env)) as writer:
            env = Recorder(env, writer)
            for wrapper in outer:
                env = wrapper(env)
            self.play(env)
            env.close()
        save(client, "t", "saved-v0", like=env, eval_env=env)
        saved = minari.load_dataset("saved-v0")
        recovered = saved.recover_environment()
        kept = [wrapper.name for wrapper in recovered.spec.additional_wrappers]
        assert all(name.startswith(start) for name, start in zip(kept, names, strict=True))
        assert (recovered.spec.max_episode_steps, recovered.observation_space) == (limit, saved.observation_space)
        steps = self.play(recovered)
        np.testing.assert_array_equal([step[0] for step in steps], saved[0].observations[1:])
        np.testing.assert_array_equal([step[1] for step in steps], saved[0].rewards)
        assert saved.recover_environment(eval_env=True).observation_space == env.observation_space

    def play(self, env):
        env.reset(seed=0)
        steps = [env.step(0)]
        while not any(steps[-1][2:4]):
            steps.append(env.step(0))
        return steps


class TestOnShards:
    @pytest.fixture
    def source(self):
        return dataset_of(*(episode(9, first=100 * i) for i in range(6)))

    @pytest.fixture
    def sharded(self, start, cleanup, source):
        def sharded(*capacities, **options):
            self.servers = [start(table_for(source, "t", capacity=capacity, **options)) for capacity in capacities]
            return join(cleanup, self.servers)

        return sharded

    def test_save_finds_rings_of_any_size_and_draws_nothing(self, sharded, source):
        client = sharded(7, 100, min_steps=1)
        with self.servers[1].client() as own:
            load(own, "t", source)
        assert_identical(contents(save(client, "t", "copy-v0", like=source)), contents(source))
        assert client.info("t").sampled == 0

    def test_load_overwrites_nothing_on_a_smaller_shard(self, sharded, source):
        client = sharded(100, 50)
        with pytest.raises(rr.FailedPrecondition, match="5 of 6 episodes fit"):
            load(client, "t", source, envs=[1])
        assert client.info("t").appended == 0

    def test_save_needs_every_shard(self, sharded, source, cleanup):
        client = sharded(100, 100)
        for env in (0, 1):
            load(client, "t", source, envs=[env])
        impatient = join(cleanup, self.servers, timeout=0.2)
        self.servers[1].stop()
        with pytest.raises(rr.Unavailable, match="shard 1"):
            save(impatient, "t", "copy-v0", like=source)

    def test_save_gives_up_on_steps_that_it_cannot_find(self, sharded, source):
        client = sharded(1000, 1000, min_steps=100)
        load(client, "t", source, envs=[1])
        client.clear("t")
        for env in (0, 0, 1):
            load(client, "t", source, envs=[env])
        with pytest.raises(rr.FailedPrecondition, match="cannot be found"):
            save(client, "t", "copy-v0", like=source)
