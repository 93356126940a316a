"""Arming any number of calls, in constant memory, all or none."""

from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any
from uuid import UUID

from django.db import transaction

from cadence_app import clock, events
from cadence_app.calls.draft import Terms, draft, terms_of
from cadence_app.calls.value import Delay
from cadence_app.databases import alias_for
from cadence_app.dispatch import near
from cadence_app.errors import InvalidCall
from cadence_app.models.inserts import NewCall, OnConflict, insert_many
from cadence_app.readonly import require_writable

CHUNK_CALLS = 5000
CHUNK_BYTES = 4_000_000


def delay_many(delays: Iterable[Delay]) -> int:
    """Arm every `Delay`, as `delay()` would in that order, or none. Returns how many were given.

    Each `after` counts from the same instant. All must go to one database.
    """
    require_writable("arm calls")
    now, count = clock.now(), 0
    chunk: Chunk | None = None
    previous: tuple[Any, ...] = ()
    with ExitStack() as stack:
        for count, delay in enumerate(delays, start=1):
            try:
                if (basis := _basis(delay)) != previous:
                    terms: Terms = terms_of(delay)
                    previous, alias = basis, alias_for(delay.using)
                    if chunk is None:
                        stack.enter_context(transaction.atomic(alias))
                        chunk = Chunk(alias)
                    elif alias != chunk.alias:
                        raise InvalidCall("It is for another database than the calls before it.")
                new = draft(delay, now, terms)
            except InvalidCall as error:
                raise InvalidCall(f"Call {count}: {error}") from error
            assert chunk is not None
            chunk.add(new, delay.on_conflict)
        if chunk is not None:
            chunk.store()
    return count


def _basis(delay: Any) -> tuple[Any, ...]:
    """What a call's terms follow from. Neighbours usually share it, and are checked once."""
    try:
        signature = delay.signature
        return (
            type(signature),
            signature["task"],
            dict(signature["options"]),
            delay.overdue,
            delay.on_conflict,
            delay.max_wait,
            delay.attempts,
            type(delay.attempts),
            delay.backoff,
            delay.unchained,
            delay.remote,
            delay.using,
        )
    except (AttributeError, KeyError, TypeError):
        if isinstance(delay, Delay):
            terms_of(delay)
        raise InvalidCall(
            f"Got a {type(delay).__name__}. Write Delay(task.s(arguments), after=..., overdue=...)."
        ) from None


class Chunk:
    """Calls that are waiting to be stored together."""

    def __init__(self, alias: str) -> None:
        self.alias = alias
        self._empty()

    def _empty(self) -> None:
        self.plain: list[NewCall] = []
        # A statement can touch a row once. A key's nth appearance goes in the nth round.
        self.rounds: list[dict[OnConflict, list[NewCall]]] = []
        self.appearances: dict[str, int] = {}
        self.count = self.size = 0

    def add(self, new: NewCall, on_conflict: OnConflict) -> None:
        if new.reason:
            events.looping(new.task, UUID(new.id), new.reason)
        if new.slot is None or new.reason:
            self.plain.append(new)
        else:
            turn = self.appearances[new.slot] = self.appearances.get(new.slot, -1) + 1
            if turn == len(self.rounds):
                self.rounds.append({"replace": [], "keep": []})
            self.rounds[turn][on_conflict].append(new)
        self.count += 1
        self.size += new.size
        if self.count >= CHUNK_CALLS or self.size >= CHUNK_BYTES:
            self.store()

    def store(self) -> None:
        if self.plain:
            insert_many(self.alias, self.plain, None)
            few = len(self.plain) <= near.MOST
            ids = [new.id for new in self.plain] if few else None
            near.on_commit(self.alias, min(new.due_at for new in self.plain), ids)
        for turn in self.rounds:
            for on_conflict, calls in turn.items():
                if calls:
                    # In one order everywhere, so that two such statements cannot deadlock.
                    calls.sort(key=lambda new: new.slot or "")
                    insert_many(self.alias, calls, on_conflict)
                    near.on_commit(self.alias, min(map(_earliest, calls)), None)
        self._empty()


def _earliest(new: NewCall) -> int:
    """Under `max_wait` a replaced call may stay due sooner than the new one asks."""
    return new.due_at if new.max_wait is None else min(new.due_at, new.armed_at)
