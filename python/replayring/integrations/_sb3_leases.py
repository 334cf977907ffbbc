"""Leases rings for a model, taking them over from an earlier model of this process if it has to."""

import weakref
from contextlib import suppress
from typing import Protocol

from replayring._client import Client
from replayring._errors import FailedPrecondition
from replayring._samplers import Queue
from replayring._table import Table
from replayring._writer import Writer


class Holder(Protocol):
    def release(self) -> None:
        """Gives up the lease. The holder takes another when it next needs one."""


# A model that was replaced, as by running a notebook's cell again, often stays alive with its lease.
_holders: weakref.WeakKeyDictionary[Holder, tuple[str, list[str]]] = weakref.WeakKeyDictionary()


def lease(holder: Holder, client: Client, table: Table, count: int) -> Writer:
    check_never_waits(table)
    writer = None
    for earlier in _holders_of(client, table):
        with suppress(FailedPrecondition):
            writer = client.writer(table.name, envs=count)
            break
        earlier.release()
    try:
        writer = writer or client.writer(table.name, envs=count)
    except FailedPrecondition as error:
        raise FailedPrecondition(
            f"{error}; stop the other writers, or give this model a table of its own or one with more num_envs"
        ) from None
    _holders[holder] = table.name, client.shards
    return writer


def forget(holder: Holder) -> None:
    _holders.pop(holder, None)


def release_others(holder: Holder, client: Client, table: Table) -> None:
    """Has the other models of this process give up their rings of the table."""
    for earlier in _holders_of(client, table):
        if earlier is not holder and client.info(table.name).writers > (holder in _holders):
            earlier.release()


def _holders_of(client: Client, table: Table) -> list[Holder]:
    """One server can go by several addresses, so those with another address are included, but come last."""
    found = [
        (shards != client.shards, holder) for holder, (name, shards) in list(_holders.items()) if name == table.name
    ]
    return [holder for _, holder in sorted(found, key=lambda pair: pair[0])]


def check_never_waits(table: Table) -> None:
    blocking = any(isinstance(sampler, Queue) and sampler.on_full == "block" for sampler in table.samplers.values())
    if table.min_steps or table.limiter or blocking:
        raise FailedPrecondition(
            f'table "{table.name}" has min_steps, a limiter or a blocking queue, on which a model that adds and '
            "samples in one thread would wait for ever; use learning_starts and train_freq instead"
        )
