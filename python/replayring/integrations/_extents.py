"""Which steps each environment holds, found by reading single rows."""

from bisect import bisect_left
from functools import partial

from replayring._client import Client
from replayring._errors import FailedPrecondition, NotFound
from replayring._gpu import to_host
from replayring._table import Table, TableInfo
from replayring._tree import flatten

_DRAWS = 4096  # In each search for the rings that reading has missed.
_MISSED_HITS = 50  # The search gives up once it should have met them so many times.
_SAMPLE_SECONDS = 10.0  # With the writers paused, a draw that has to wait would wait for ever.


def find_extents(client: Client, info: TableInfo) -> dict[int, range]:
    """The step numbers in each ring that has any, by rising environment id. The table must stay as in `info`."""
    table = info.table
    found: dict[int, range] = {}
    missing = info.steps
    holds = partial(_holds, client, table)

    def measure(env: int, step: int) -> int:
        earlier = range(max(step - info.steps + 1, 0), step)
        later = range(step + 1, step + info.steps)
        found[env] = range(
            earlier.start + bisect_left(earlier, True, key=lambda other: holds(env, other)),
            later.start + bisect_left(later, True, key=lambda other: not holds(env, other)),
        )
        return len(found[env])

    # A ring holds a multiple of its capacity, unless it has been cleared or resized and has not filled since.
    for step in range(0, info.appended, table.capacity):
        if missing <= 0:
            break
        for env in range(count_rings(client, table)):
            if env not in found and holds(env, step):
                missing -= measure(env, step)
    in_vain = 0
    while missing > 0:  # Sampling comes last, because a limiter charges for it and may refuse.
        check_unchanged(client, info)
        if in_vain * missing > _MISSED_HITS * info.steps:
            raise FailedPrecondition(
                f'table "{table.name}": {missing} steps cannot be found, as their shard is below its min_steps or is '
                "held by its limiter; append more steps to it"
            )
        batch = client.sample(table.name, batch_size=_DRAWS, fields=_one_field(table), timeout=_SAMPLE_SECONDS)
        in_vain += _DRAWS
        for env, step in zip(to_host(batch.env).tolist(), to_host(batch.start).tolist(), strict=True):
            if env not in found:
                missing -= measure(env, step)
                in_vain = 0
    check_unchanged(client, info)
    return dict(sorted(found.items()))


def _one_field(table: Table) -> list[str]:
    return [min(flatten(table.fields), key=lambda leaf: len(leaf[1].shape))[0]]


def _holds(client: Client, table: Table, env: int, step: int) -> bool:
    try:
        client.read(table.name, envs=[env], starts=[step], fields=_one_field(table))
    except NotFound:
        return False
    return True


def whole_info(client: Client, table: str) -> TableInfo:
    """`client.info` leaves out a lost shard, but a read waits for it."""
    config = client.info(table).table
    for shard in range(len(client.shards)):
        _holds(client, config, shard * config.num_envs, 0)
    return client.info(table)


def check_unchanged(client: Client, info: TableInfo) -> None:
    now = whole_info(client, info.table.name)
    if (now.appended, now.steps) != (info.appended, info.steps):
        raise FailedPrecondition(f'table "{info.table.name}" changed meanwhile; pause and flush its writers first')


def count_rings(client: Client, table: Table) -> int:
    return table.num_envs * (len(client.shards) or 1)
