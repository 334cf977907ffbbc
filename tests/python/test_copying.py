"""A batch that is given back to a writer."""

import pickle

import numpy as np
import pytest

import replayring as rr
from tables import new_writer, rows, write


@pytest.fixture
def copy(client):
    """A writer of the table "copy". The table "t" holds [0, 1, 2], terminated, and [10, 11, 12], truncated."""
    with new_writer(client) as writer:
        writer.extend({"x": [[0, 1]]})
        writer.end_episode({"x": [2]}, is_terminal=True)
        write(writer, [10, 11, 12], finish=True)
    return new_writer(client, name="copy")


def transitions(client, writer):
    writer.flush()
    t = client.sample_transitions("copy", batch_size=200, reward="x", gamma=1, seed=0)
    return set(zip(t["x"].tolist(), t.next["x"].tolist(), t.discount.tolist(), strict=True))


EXPECTED = {(0, 1, 1), (1, 2, 0), (10, 11, 1), (11, 12, 1)}
FORMS = {
    "plain": lambda batch: batch,
    "pickled": lambda batch: pickle.loads(pickle.dumps(batch)),
    "torch": lambda batch: batch.torch(),
    "jax": lambda batch: batch.jax(),
}
pytestmark = pytest.mark.filterwarnings("ignore:.*a row with is_last")  # Here "x" also serves as the reward.


@pytest.mark.parametrize(
    "form", ["plain", "pickled", *(pytest.param(form, marks=pytest.mark.cpu_only) for form in ("torch", "jax"))]
)
def test_a_batch_brings_its_flags(client, copy, form):
    copy.extend(FORMS[form](rows(client, 6)))
    assert transitions(client, copy) == EXPECTED


def test_a_ring_may_be_copied_in_pieces(client, copy):
    for start in (0, 2, 4):
        copy.extend(rows(client, 2, start=start), envs=np.array([0]))
    assert transitions(client, copy) == EXPECTED


def test_a_slice_is_not_joined_to_an_unrelated_one(client, copy):
    copy.extend(rows(client, 2))
    with pytest.raises(rr.InvalidArgument, match="does not continue"):
        copy.extend(rows(client, 3, start=3))
    copy.end_episode({"x": [2]}, is_terminal=True)
    copy.extend(rows(client, 3, start=3))
    assert transitions(client, copy) == EXPECTED


def test_other_writes_neither_hide_a_gap_nor_let_a_slice_join_their_episode(client, copy):
    writer = new_writer(client, name="two", num_envs=2)
    writer.extend(rows(client, 2), envs=[0])
    writer.append({"x": [99]}, envs=[1])
    for env in (0, 1):
        with pytest.raises(rr.InvalidArgument, match=f"environment {env} .* does not continue"):
            writer.extend(rows(client, 2, start=3), envs=[env])
    writer.append({"x": [99]}, envs=[0])
    with pytest.raises(rr.InvalidArgument, match="does not continue"):
        writer.extend(rows(client, 1, start=2), envs=[0])


def test_given_flags_end_each_slice(client, copy):
    for start in (0, 3):
        copy.extend(rows(client, 2, start=start), is_last=[[False, True]])
    assert transitions(client, copy) == {(0, 1, 1), (10, 11, 1)}


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda client: client.sample("t", batch_size=1, length=4, boundary="pad"), "padding"),
        (lambda client: client.sample("t", batch_size=1, time_major=True), "time_major"),
        (lambda client: client.sample_transitions("t", batch_size=1, reward="x"), "transitions"),
    ],
)
def test_what_is_not_consecutive_steps_is_refused(client, copy, draw, message):
    with pytest.raises(rr.InvalidArgument, match=message):
        copy.extend(draw(client))
    copy.flush()
    assert client.info("copy").appended == 0


def test_transitions_are_not_appended_as_steps(client, copy):
    for call in (copy.append, copy.step):
        with pytest.raises(rr.InvalidArgument, match="transitions"):
            call(client.sample_transitions("t", batch_size=1, reward="x"))
