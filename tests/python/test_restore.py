"""What comes back from a checkpoint, with the same settings and with others."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import replayring as rr
from checkpoints import drain, probabilities, running
from tables import rows, slices, stored, table, write


def save(folder, saved, values, *, priority=None, taken=0):
    """Saves one open episode, of which the queue has handed out `taken` slices."""
    with running(folder, saved) as client:
        client.writer("t", envs=1).extend({"x": [list(values)]}, priority=priority and {"per": [priority]})
        if taken:
            client.sample("t", sampler="fifo", batch_size=taken)


def with_queue(capacity=100, **options):
    return table(capacity=capacity, samplers={"fifo": rr.Queue(**options)})


def with_priorities(capacity=100, **options):
    return table(capacity=capacity, samplers={"per": rr.Prioritized(**options)})


def by_step(client):
    return {step: probability for (_, step), probability in probabilities(client).items()}


def test_three_steps_restored_twice_are_three_steps(tmp_path):
    save(tmp_path, table(), [5, 6, 7])
    for _ in range(2):
        with running(tmp_path, table()) as client:
            assert (client.info("t").steps, client.info("t").appended) == (3, 3)
            assert stored(client, 3) == [5, 6, 7]


def test_a_restart_interrupts_the_open_episode(tmp_path):
    save(tmp_path, table(), [0, 1, 2])
    with running(tmp_path, table()) as client:
        write(client.writer("t", envs=1), [10, 11])
        assert slices(client, length=2) == {(0, 1), (1, 2), (10, 11)}
        assert rows(client, 4).is_interrupted.tolist() == [[False, False, True, False]]
        assert rows(client, 4).is_first.tolist() == [[True, False, False, True]]


def test_a_restored_queue_names_its_shortfall_and_then_gives_all(tmp_path):
    save(tmp_path, with_queue(length=2, period=2), range(8), taken=1)
    with running(tmp_path) as client:
        with pytest.raises(rr.Timeout, match="3 slices queued, 1 short of the 4"):
            client.sample("t", sampler="fifo", batch_size=4, timeout=0)
        assert client.sample("t", sampler="fifo", batch_size=3)["x"].tolist() == [[2, 3], [4, 5], [6, 7]]


LIMITED = table(min_steps=2, limiter=rr.SamplesPerInsert(2, tolerance=4))


def overdraw(folder):
    """Leaves a balance of -20."""
    with running(folder, LIMITED) as client:
        write(client.writer("t", envs=1), range(4))
        client.sample("t", batch_size=24)


@pytest.mark.parametrize(("tolerance", "needed"), [(4, 8), (10, 5)])
def test_a_limiter_out_of_credit_says_how_many_inserts_it_needs(tmp_path, tolerance, needed):
    overdraw(tmp_path)
    with running(tmp_path, replace(LIMITED, limiter=rr.SamplesPerInsert(2, tolerance=tolerance))) as client:
        with pytest.raises(rr.Timeout, match=f"needs inserts.* {needed} more steps"):
            client.sample("t", batch_size=1, timeout=0)
        write(client.writer("t", envs=1), range(needed))
        client.sample("t", batch_size=1, timeout=0)


@pytest.mark.parametrize(
    "change",
    [
        {"limiter": rr.SamplesPerInsert(1, tolerance=4)},
        {"limiter": rr.SamplesPerInsert(2, unit="steps", tolerance=4)},
        {"min_steps": 0},
    ],
)
def test_another_limiter_starts_with_a_balance_of_zero(tmp_path, change):
    overdraw(tmp_path)
    changed = replace(LIMITED, **change)
    with running(tmp_path, changed) as client:
        client.sample("t", batch_size=10, timeout=0)
        with pytest.raises(rr.Timeout, match=f" {6 // changed.limiter.ratio} more steps"):
            client.sample("t", batch_size=1, timeout=0)


def test_a_limiter_can_be_removed_and_min_steps_raised(tmp_path):
    overdraw(tmp_path)
    with running(tmp_path, table(min_steps=5)) as client:
        with pytest.raises(rr.Timeout, match="needs 1 more to reach min_steps=5"):
            client.sample("t", batch_size=1, timeout=0)
        write(client.writer("t", envs=1), [4])
        client.sample("t", batch_size=1, timeout=0)


def test_a_larger_capacity_keeps_all_and_has_room_for_more(tmp_path):
    save(tmp_path, table(capacity=4), range(10))
    with running(tmp_path, table(capacity=7)) as client:
        assert slices(client) == {(6,), (7,), (8,), (9,)}
        write(client.writer("t", envs=1), [10, 11, 12, 13])
        assert stored(client, 7, start=7) == [7, 8, 9, 10, 11, 12, 13]
        assert client.info("t").steps == 7


def test_a_smaller_capacity_keeps_the_newest_and_says_so(tmp_path, capfd):
    save(tmp_path, with_priorities(capacity=8, alpha=1), range(10), priority=[9] * 7 + [1, 2, 5])
    with running(tmp_path, with_priorities(capacity=3, alpha=1)) as client:
        assert stored(client, 3, start=7) == [7, 8, 9]
        assert not rows(client, 3, start=7).is_first.any()
        assert by_step(client) == {7: 1 / 8, 8: 2 / 8, 9: 5 / 8}
    assert "the oldest 5 steps of the checkpoint don't fit" in capfd.readouterr().err


def test_queued_slices_that_no_longer_fit_are_counted_as_dropped(tmp_path):
    save(tmp_path, with_queue(length=2, period=2), range(10), taken=1)
    with running(tmp_path, with_queue(capacity=5, length=2, period=2)) as client:
        assert drain(client).start.tolist() == [6, 8]
        assert client.info("t").dropped == 2


def test_another_alpha_applies_to_the_saved_priorities(tmp_path):
    save(tmp_path, with_priorities(alpha=0.5), range(3), priority=[1, 0, 3])
    with running(tmp_path, with_priorities(alpha=2)) as client:
        assert by_step(client) == pytest.approx({0: 0.1, 2: 0.9})


def test_rows_that_become_starts_under_a_shorter_history_have_their_own_priorities(tmp_path):
    with running(tmp_path, with_priorities(capacity=4, alpha=1, history=2)) as client:
        writer = client.writer("t", envs=1)
        for priority in [1, 1, 0, 5, 1, 2]:
            writer.append({"x": [0]}, priority={"per": priority})
    with running(tmp_path, with_priorities(capacity=4, alpha=1)) as client:
        assert by_step(client) == {3: 5 / 8, 4: 1 / 8, 5: 2 / 8}


@pytest.mark.parametrize(
    ("steps", "taken", "starts"),
    [(11, 1, [4, 6, 8]), (11, 2, [8]), (3, 0, [0])],
    ids=["some queued", "all taken", "none complete"],
)
def test_a_queue_of_another_shape_goes_on_where_the_old_one_had_come_to(tmp_path, steps, taken, starts):
    save(tmp_path, with_queue(length=4, period=4), range(steps), taken=taken)
    with running(tmp_path, with_queue(length=2, period=2)) as client:
        assert drain(client).start.tolist() == starts


def test_a_slice_that_a_clear_had_cut_is_not_counted_as_dropped(tmp_path):
    with running(tmp_path, with_queue(length=3, period=1, boundary="pad", history=1)) as client:
        writer = client.writer("t", envs=1)
        write(writer, [0])
        client.clear("t")
        write(writer, [1, 2])
    with running(tmp_path) as client:
        assert drain(client).start.tolist() == [2]
        assert client.info("t").dropped == 0


def test_new_samplers_cover_all_steps_and_removed_ones_are_gone(tmp_path):
    old = {"per": rr.Prioritized(), "fifo": rr.Queue(length=1, period=1, on_full="drop"), "gone": rr.Prioritized()}
    save(tmp_path, table(capacity=4, samplers=old), range(6), priority=[1, 2, 3, 4, 5, 6], taken=4)
    new = {"fifo": rr.Prioritized(), "per": rr.Queue(length=1, period=1, history=1), "new": rr.Prioritized(length=3)}
    with running(tmp_path, table(capacity=4, samplers=new)) as client:
        assert probabilities(client, "fifo") == {(0, step): 0.25 for step in (2, 3, 4, 5)}
        assert probabilities(client, "new") == {(0, 2): 0.5, (0, 3): 0.5}
        assert drain(client, "per").start.tolist() == [3, 4, 5]
        assert client.info("t").dropped == 0
        with pytest.raises(rr.InvalidArgument, match='no sampler "gone"'):
            client.sample("t", sampler="gone", batch_size=1)


def test_fields_and_samplers_are_matched_by_name(tmp_path):
    fields = {"x": rr.Field("int64"), "y": rr.Field("int64"), "z": rr.Field("uint8", 3)}
    samplers = {"a": rr.Prioritized(), "b": rr.Prioritized()}
    step = {"x": [[1, 2]], "y": [[3, 4]], "z": [[[5, 6, 7], [8, 9, 10]]]}
    with running(tmp_path, table(fields, samplers=samplers)) as client:
        client.writer("t", envs=1).extend(step, priority={"a": [[1, 0]], "b": [[0, 1]]})
    with running(tmp_path, table(dict(reversed(fields.items())), samplers=dict(reversed(samplers.items())))) as client:
        assert {name: array.tolist() for name, array in rows(client, 2).items()} == step
        assert (probabilities(client, "a"), probabilities(client, "b")) == ({(0, 0): 1}, {(0, 1): 1})


@pytest.mark.parametrize(
    ("changed", "difference"),
    [
        (table({"x": rr.Field("int32")}), 'its field "x" is int64.*, not int32'),
        (table({"x": rr.Field("int64", 1)}), r'its field "x" is int64.*, not int64\[1\]'),
        (table({"x": rr.Field("int64"), "y": rr.Field("bool")}), 'it has no field "y"'),
        (table(num_envs=2), "its num_envs is 1, not 2"),
    ],
)
def test_other_fields_or_num_envs_are_refused_by_name(tmp_path, changed, difference):
    save(tmp_path, table(), [1, 2, 3])
    with pytest.raises(rr.FailedPrecondition, match=f'table "t" was saved in another form: {difference}'):
        rr.Server([changed], checkpoint_dir=tmp_path)
    with running(tmp_path) as client:
        assert stored(client, 3) == [1, 2, 3]


def test_a_table_that_is_not_configured_comes_back_as_it_was_unless_it_was_deleted(tmp_path):
    samplers = {"per": rr.Prioritized(n_step=2, history=1), "fifo": rr.Queue(length=1, period=1, on_full="drop")}
    created = table(capacity=3, min_steps=1, samplers=samplers, limiter=rr.SamplesPerInsert(0.5, tolerance=99))
    with running(tmp_path, table(name="deleted")) as client:
        client.create_table(created)
        client.delete_table("deleted")
        writer = client.writer("t", envs=1)
        write(writer, [0])
        ids = client.sample("t", batch_size=2).ids
        write(writer, range(1, 7))
        client.update_priorities("t", ids[:1], 1)
    with running(tmp_path, table(name="new")) as client:
        assert client.tables() == ["new", "t"]
        assert client.info("t") == rr.TableInfo(created, 3, 7, sampled=2, writers=0, dropped=4, stale_updates=1)


def test_a_table_that_no_longer_fits_the_memory_limit_is_refused(tmp_path):
    save(tmp_path, table(capacity=1_000_000), [1])
    with pytest.raises(rr.ResourceExhausted, match=r'cannot restore .*table "t"'):
        rr.Server(checkpoint_dir=tmp_path, memory_limit=1 << 20)
    with running(tmp_path, table(), memory_limit=1 << 20) as client:
        assert stored(client, 1) == [1]


def test_weights_come_back_and_their_versions_count_on(tmp_path):
    arrays = {"odd": np.arange(3, dtype=np.int8), "w": np.arange(6.0).reshape(2, 3).T, "none": np.zeros((0, 2))}
    with running(tmp_path) as client:
        client.publish("policy", {"old": [1]})
        client.publish("policy", arrays)
        client.publish("critic", {"scalar": np.float32(2)})
    with running(tmp_path) as client:
        weights = client.fetch("policy", timeout=0)
        assert (weights.version, list(weights)) == (2, list(arrays))
        for name, array in arrays.items():
            np.testing.assert_array_equal(weights[name], array, strict=True)
        assert client.fetch("critic", timeout=0)["scalar"] == 2
        assert client.publish("policy", arrays) == 3


def test_ids_from_before_a_restart_are_stale(tmp_path):
    with running(tmp_path, with_priorities()) as client:
        write(client.writer("t", envs=1), [1, 2])
        ids = rows(client, 1).ids
    with running(tmp_path) as client:
        client.update("t", ids, {"x": [[9]]})
        client.update_priorities("t", ids, 0)
        assert client.info("t").stale_updates == 2
        assert stored(client, 2) == [1, 2]
        assert by_step(client) == {0: 0.5, 1: 0.5}


def test_a_table_moves_to_a_gpu_and_back(tmp_path, python):
    driver = Path(shutil.which("replayring")).parents[1] / "simulated_gpu"
    if not any(driver.glob("libcuda.so*")):
        pytest.skip("the simulated GPU is not built")
    fields = {"x": rr.Field("int64", 5000), "odd": rr.Field("uint8", 3)}
    x = np.arange(2 * 90 * 5000).reshape(2, 90, 5000)
    with running(tmp_path, table(fields, num_envs=2, capacity=70)) as client:
        writer = client.writer("t", envs=2)
        writer.extend({"x": x[:, :80], "odd": x[:, :80, :3] % 251})
    script = """
        import dataclasses, sys
        import numpy as np
        from checkpoints import running
        with running(sys.argv[1]) as client:
            table = dataclasses.replace(client.info("t").table, device="cuda:0", capacity=85)
        x = np.arange(2 * 90 * 5000).reshape(2, 90, 5000)[1:, 80:]
        with running(sys.argv[1], table) as client:
            client.writer("t", envs=[1]).extend({"x": x, "odd": x[..., :3] % 251})
        with running(sys.argv[1]) as client:
            print(client.info("t").table.device)
    """
    assert python(script, tmp_path, env={"LD_LIBRARY_PATH": str(driver)}).finish() == ["cuda:0"]
    with running(tmp_path, table(fields, num_envs=2, capacity=100)) as client:
        assert client.info("t").steps == 150
        for env, head in enumerate([80, 90]):
            batch = rows(client, head - 10, start=10, env=env)
            np.testing.assert_array_equal(batch["x"][0], x[env, 10:head])
            np.testing.assert_array_equal(batch["odd"][0], x[env, 10:head, :3] % 251)
