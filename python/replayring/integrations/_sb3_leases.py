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
        """Gives up the lease, if it has one. The holder takes another when it next needs one."""


class Claim:
    """The rings that one buffer last leased. It outlasts the lease, to show whether another buffer has had them."""

    def __init__(self, table: str) -> None:
        self.table = table
        self.addresses: set[str] = set()  # One server can go by several.
        self.envs: set[int] = set()
        self.holder: weakref.ref[Holder] | None = None  # Set while the lease is held.
        self.displaced = False

    def check(self) -> None:
        if self.displaced:
            raise FailedPrecondition(
                f'another model has taken table "{self.table}" over, so this one would train on that model\'s steps; '
                "give each model its own table in replay_buffer_kwargs"
            )


# A model that was replaced, as by running a notebook's cell again, often stays alive with its lease.
_claims: weakref.WeakSet[Claim] = weakref.WeakSet()


def lease(claim: Claim, client: Client, table: Table, count: int) -> Writer:
    """Leases rings that the caller is about to write to, and so displaces the buffers that had them before."""
    check_never_waits(table)
    address, others = address_of(client), _others(claim, client)
    writer = None
    for earlier in others:
        with suppress(FailedPrecondition):
            writer = client.writer(table.name, envs=count)
            break
        _release(earlier, client)
    try:
        writer = writer or client.writer(table.name, envs=count)
    except FailedPrecondition as error:
        raise FailedPrecondition(
            f"{error}; stop the other writers, or give this model a table of its own or one with more num_envs"
        ) from None
    claim.addresses.add(address)
    claim.envs = set(writer.envs)
    _claims.add(claim)
    for earlier in others:
        if address in earlier.addresses and earlier.envs & claim.envs:
            earlier.displaced = True
    return writer


def release_others(claim: Claim, client: Client) -> None:
    """Has the other models of this process send their steps and give up their leases. That alone displaces none."""
    for earlier in _others(claim, client):
        if earlier.holder is not None and client.info(claim.table).writers > (claim.holder is not None):
            _release(earlier, client)


def address_of(client: Client) -> str:
    return str(client._endpoint.address)


def _others(claim: Claim, client: Client) -> list[Claim]:
    """The other claims on a table of this name. Those made at another address may be on this server, but come last."""
    found = [other for other in list(_claims) if other.table == claim.table and other is not claim]
    return sorted(found, key=lambda other: address_of(client) not in other.addresses)


def _release(claim: Claim, client: Client) -> None:
    holder = claim.holder() if claim.holder is not None else None
    if holder is not None:
        writers = client.info(claim.table).writers
        holder.release()
        if client.info(claim.table).writers < writers:  # So its lease was on this server.
            claim.addresses.add(address_of(client))


def check_never_waits(table: Table) -> None:
    blocking = any(isinstance(sampler, Queue) and sampler.on_full == "block" for sampler in table.samplers.values())
    if table.min_steps or table.limiter or blocking:
        raise FailedPrecondition(
            f'table "{table.name}" has min_steps, a limiter or a blocking queue, on which a model that adds and '
            "samples in one thread would wait for ever; use learning_starts and train_freq instead"
        )
