"""Replaces a table's steps: with those of a saved buffer, or with its own when it needs more rings."""

import pickle
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from replayring._errors import DataLoss, Error, FailedPrecondition
from replayring._table import Table
from replayring.integrations import _sb3_leases as leases
from replayring.integrations._sb3_appender import Appender
from replayring.integrations._sb3_link import Link, Settings
from replayring.integrations._sb3_loading import Source
from replayring.integrations._sb3_rings import Rings
from replayring.integrations._sb3_saving import Copier
from replayring.integrations._sb3_steps import Returns


def lease(link: Link) -> Appender:
    """Leases a ring for each of the model's environments, and first rebuilds a table that has too few."""
    settings = link.settings
    if link.appender is not None:
        return link.lease()
    link.read_table()
    if link.table.num_envs < settings.n_envs:
        with _emptied(link, f"give it {settings.n_envs} environments in place of {link.table.num_envs}") as old:
            source = Source(old, settings.spaces, settings.n_envs)
            link.create(_fitting(link, settings, source))
            _write(link, source)
        link.inherited = True
    appender = link.lease()
    if link.table.capacity < settings.window and not link.has_other_rings:
        warnings.warn(
            f'table "{link.table.name}" exists with {link.table.capacity} rows for each environment, so it keeps fewer '
            f"than the {settings.window} transitions that buffer_size asks for; delete it, or name another table",
            stacklevel=3,
        )
    return appender


def load(link: Link, buffer: Any) -> None:
    """Makes the table hold just the transitions of one of Stable-Baselines3's buffers."""
    source = Source(buffer, link.settings.spaces, link.settings.n_envs)
    settings = replace(link.settings, window=max(link.settings.window, source.longest))
    link.read_table()
    table = link.table
    leases.check_never_waits(table)
    # A buffer may resize a table that it, or the saved one, has created. One that a user has set up keeps its size.
    resizable = link.made_by_buffer or table == settings.new_table(link.client) or repr(table) == source.created
    wanted = _fitting(link, settings, source) if resizable or table.num_envs < settings.n_envs else table
    if wanted.capacity < source.capacity:
        raise FailedPrecondition(
            f'table "{table.name}" has a capacity of {table.capacity}, but the saved buffer needs {source.capacity}; '
            "name a table that does not exist yet"
        )
    has_steps = _check_replaceable(link, from_same_run=resizable or source.table == table.name)
    link.release()
    link.settings.window = settings.window
    if wanted != table:
        with _emptied(link, "fit the saved buffer"):
            link.create(wanted)
    elif has_steps:
        link.client.clear(table.name)
    _write(link, source)


def _check_replaceable(link: Link, *, from_same_run: bool) -> bool:
    """Refuses to delete what other writers have stored. Returns whether the table has any steps."""
    name = link.table.name
    leases.release_others(link, link.client, link.table)
    rings = None if link.appender is None else link.rings()
    all_ours = rings is not None and not link.inherited and not link.others_have_steps(rings)
    info = link.client.info(name)
    if not info.steps:
        return False
    if info.writers > (rings is not None) or not (all_ours or from_same_run):
        raise FailedPrecondition(
            f'table "{name}" has other writers or their steps, which loading would delete; carry on with those steps '
            "without loading, name another table, or call replay_buffer.reset() first to delete them"
        )
    if not all_ours:
        warnings.warn(
            f'loading replaces the {info.steps} rows that an earlier run left in table "{name}"', stacklevel=5
        )
    return True


@contextmanager
def _emptied(link: Link, purpose: str) -> Iterator[Any]:
    """Deletes the table, and gives a copy of its steps. If the block fails, they are saved to a file."""
    client, table = link.client, link.table
    leases.release_others(link, client, table)
    if len(client.shards) > 1 or client.info(table.name).writers:
        raise FailedPrecondition(
            f'table "{table.name}" has to be created again to {purpose}, but it has shards or other writers; '
            "name another table"
        )
    writer = leases.lease(link, client, table, table.num_envs)  # No step can arrive between the copy and the deletion.
    leases.forget(link)
    try:
        rings = Rings(client, table, range(table.num_envs), table.capacity)
        old = Copier(link.settings.spaces, Returns()).end_to_end([rings])
        client.delete_table(table.name)
    finally:
        with suppress(Error):  # It has written nothing, and its table is gone.
            writer.close()
    try:
        yield old
    except BaseException as error:
        with suppress(Error):
            client.create_table(table, timeout=0)
        if not old.size():
            raise
        with tempfile.NamedTemporaryFile(prefix="replayring-", suffix=".pkl", delete=False) as file:
            pickle.dump(old, file, pickle.HIGHEST_PROTOCOL)
        raise DataLoss(
            f'table "{table.name}" was deleted to {purpose}, which then failed: {error!r}. Its steps are in '
            f"{file.name}, which load_replay_buffer reads"
        ) from error


def _fitting(link: Link, settings: Settings, source: Source) -> Table:
    """The present table, with the rings that the model and the source need."""
    new = settings.new_table(link.client)
    return replace(link.table, num_envs=new.num_envs, capacity=max(new.capacity, source.capacity))


def _write(link: Link, source: Source) -> None:
    appender = link.lease()
    rings = appender.rings
    rings.index.added = source.added(rings.index.window)
    for ring in range(len(rings.envs)):
        appender.fill(ring, source.parts(ring, max(rings.rows_per_request // 2, 1)))
    appender.flush()
