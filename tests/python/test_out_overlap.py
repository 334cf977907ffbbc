"""`out` arrays that lie in the same memory."""

import numpy as np
import pytest

import replayring as rr
from tables import new_writer


@pytest.fixture
def read(client):
    with new_writer(client, {"a": rr.Field("int32"), "b": rr.Field("int32")}, num_envs=3) as writer:
        writer.extend({"a": np.arange(12).reshape(3, 4), "b": 100 + np.arange(12).reshape(3, 4)})
    return lambda length, **out: client.read("t", envs=[0, 1, 2], starts=[0] * 3, length=length, out=out)


def test_arrays_that_overlap_are_refused_and_left_alone(read):
    m = np.zeros((3, 3), np.int32)
    with pytest.raises(rr.InvalidArgument, match='"a" and "b" share memory'):
        read(2, a=m[:, :2], b=m[:, 1:])
    assert not m.any()


def test_random_views_are_refused_exactly_when_they_share_a_byte(read):
    random = np.random.default_rng(0)
    memory = np.zeros(400, np.uint8)
    outcomes = set()
    for _ in range(500):
        views = []
        for _ in "ab":
            short = int(random.choice([4, 6, 8, 12]))
            strides = [4 * short + int(random.choice([0, 4, 8])), short]
            if random.random() < 0.3:
                strides = [short, 3 * short]
            view = np.ndarray((3, 4), np.int32, memory, int(random.integers(50)) * 2, strides)
            views.append(view[:: random.choice([1, -1]), :: random.choice([1, -1])])
        shared = np.shares_memory(*views)
        outcomes.add((shared, np.may_share_memory(*views)))
        if shared:
            with pytest.raises(rr.InvalidArgument, match="share memory"):
                read(4, a=views[0], b=views[1])
        else:
            read(4, a=views[0], b=views[1])
            assert [view.ravel().tolist() for view in views] == [list(range(12)), list(range(100, 112))]
    assert outcomes == {(True, True), (False, True), (False, False)}
