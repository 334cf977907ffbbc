"""Replaces a table's steps: with those of a saved buffer, or with its own when the model needs other rings."""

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
    """Leases a ring for each of the model's environments, and first rebuilds the table if it has to."""
    settings = link.settings
    if link.appender is not None:
        return link.lease()
    settings.claim.check()
    link.read_table()
    fresh = not link.memory
    if _needs_rebuilding(link):
        purpose = f"give it {settings.n_envs} environments in place of {link.table.num_envs}"
        with _emptied(link, purpose if link.has_other_rings else "fit buffer_size") as old:
            source = Source(old, settings.spaces, settings.n_envs)
            _create(link, _fitting(link, settings, source), created=link.made_by_buffer)
            _write(link, source)
        link.inherited = True
    appender = link.lease()
    if fresh and (count := int(appender.rings.index.counts.sum())):
        warnings.warn(
            f'this new model starts with {count} transitions that were already in table "{settings.table}"; to start '
            "without them, name another table, or call replay_buffer.reset(), which empties this one",
            stacklevel=3,
        )
    _warn_of_misfit(link, appender.rings)
    return appender


def load(link: Link, source: Source) -> None:
    """Makes the table hold just the transitions of one of Stable-Baselines3's buffers."""
    settings = replace(link.settings, window=max(link.settings.window, source.longest))
    link.read_table()
    table = link.table
    leases.check_never_waits(table)
    created = link.made_by_buffer or repr(table) == source.memory.get("created")
    wanted = _fitting(link, settings, source) if created or table.num_envs < settings.n_envs else table
    if wanted.capacity < source.capacity:
        raise FailedPrecondition(
            f'table "{table.name}" has a capacity of {table.capacity}, but the saved buffer needs {source.capacity}; '
            "name a table that does not exist yet"
        )
    saved_here = source.memory.get("origin") == link.origin and (created or link.ring_count <= settings.n_envs)
    has_steps = _check_replaceable(link, saved_here=saved_here)
    link.release()
    link.settings.window = settings.window
    if wanted != table:
        with _emptied(link, "fit the saved buffer"):
            _create(link, wanted, created=created)
    elif has_steps:
        link.client.clear(table.name)
    settings.claim.displaced = False
    _write(link, source)


def reset(link: Link) -> None:
    link.release()
    leases.release_others(link.settings.claim, link.client)  # Or the steps that they have yet to send would stay.
    link.client.clear(link.table.name)
    link.settings.claim.displaced = False


def _needs_rebuilding(link: Link) -> bool:
    """Any table is rebuilt if it has too few rings. The model's own is also rebuilt to suit its other settings."""
    table, new = link.table, link.settings.new_table(link.client)
    if table.num_envs < new.num_envs:
        return True
    if not link.made_by_buffer or (table.num_envs == new.num_envs and table.capacity >= new.capacity):
        return False
    leases.release_others(link.settings.claim, link.client)
    return not link.client.info(table.name).writers


def _warn_of_misfit(link: Link, rings: Rings) -> None:
    table, window = link.table, link.settings.window
    info = link.client.info(table.name)
    if info.writers > 1:
        return  # Other actors share the table, so its shape is meant to be what it is.
    if link.has_other_rings and info.steps > rings.stored_rows:
        problem = "has steps in rings that this model never overwrites, so it will keep drawing them"
    elif table.capacity < window:
        problem = (
            f"has {table.capacity} rows for each environment, so it keeps fewer than the {window} transitions that "
            "buffer_size asks for"
        )
    else:
        return
    warnings.warn(
        f'table "{table.name}" {problem}; unless you set it up that way, call save_replay_buffer, and then '
        "load_replay_buffer on a model that names a new table",
        stacklevel=4,
    )


def _check_replaceable(link: Link, *, saved_here: bool) -> bool:
    """Refuses to delete steps that the buffer didn't write, unless it rewinds the table. Returns whether it has any."""
    name = link.table.name
    rings = None if link.appender is None else link.rings()
    all_ours = rings is not None and not link.inherited and not link.others_have_steps(rings)
    info = link.client.info(name)
    if saved_here or not info.steps:  # Otherwise the other models are not disturbed.
        leases.release_others(link.settings.claim, link.client)
        info = link.client.info(name)
        all_ours = all_ours and rings is not None and not link.others_have_steps(rings)
    if not info.steps:
        return False
    if info.writers > (rings is not None) or not (all_ours or saved_here):
        raise FailedPrecondition(
            f'table "{name}" has other writers or their steps, which loading would delete; name another table, or '
            "call replay_buffer.reset() to delete them and then load the steps again"
        )
    if not all_ours:
        warnings.warn(
            f'loading replaces the {info.steps} rows that an earlier run left in table "{name}"', stacklevel=5
        )
    return True


@contextmanager
def _emptied(link: Link, purpose: str) -> Iterator[Any]:
    """Deletes the table, and gives a copy of its steps. If the block fails, they are saved to a file."""
    client, table, claim = link.client, link.table, link.settings.claim
    leases.release_others(claim, client)
    if len(client.shards) > 1 or client.info(table.name).writers:
        raise FailedPrecondition(
            f'table "{table.name}" has to be created again to {purpose}, but it has shards or other writers; '
            "name another table"
        )
    writer = leases.lease(claim, client, table, table.num_envs)  # No step can arrive between the copy and the deletion.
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
    """The present table, with the rings that the model and the source need. It never has fewer rows in all."""
    table, new = link.table, settings.new_table(link.client)
    kept = -(-table.num_envs * table.capacity // new.num_envs)
    return replace(table, num_envs=new.num_envs, capacity=max(new.capacity, source.capacity, kept))


def _create(link: Link, table: Table, *, created: bool) -> None:
    link.create(table)
    link.read_table()
    link.remember(created=created)


def _write(link: Link, source: Source) -> None:
    appender = link.lease()
    rings = appender.rings
    rings.index.added = source.added(rings.index.window)
    for ring in range(len(rings.envs)):
        appender.fill(ring, source.parts(ring, max(rings.rows_per_request // 2, 1)))
    appender.flush()
