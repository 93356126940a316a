"""Arms any number of calls in constant memory, and stores all of them or none."""

from collections.abc import Iterable
from contextlib import ExitStack
from operator import itemgetter
from typing import Any, get_args

from django.db import connections

from cadence_app.calls import keys, loop_guard
from cadence_app.calls.draft import Drafter, shared_options
from cadence_app.calls.value import Delay
from cadence_app.core import clock
from cadence_app.core.errors import InvalidCall
from cadence_app.core.readonly import require_writable
from cadence_app.storage import on_commit
from cadence_app.storage.backends import get_backend
from cadence_app.storage.backends.base import Bulk
from cadence_app.storage.databases import alias_for
from cadence_app.storage.inserts import NewCall, OnConflict, is_too_late

CHUNK_CALLS = 5000
CHUNK_BYTES = 4_000_000
#: How many drafters are kept, for an input that alternates between sets of options.
CACHED_DRAFTERS = 8


def delay_many(delays: Iterable[Delay]) -> int:
    """Arm every `Delay` as `delay()` would in that order, or none, and count them.

    Each `after` counts from the same instant. All must go to one database.
    """
    count, armed = store_many(delays)
    if armed:
        on_commit.send_calls(armed.alias, armed.due, armed.ids)
    return count


def store_many(delays: Iterable[Delay]) -> tuple[int, on_commit.CallsHook | None]:
    """Store calls as `delay_many` does, for a caller that sends the ones due soon itself.

    Return their count, and a hook that holds their earliest due time and, if known, their ids.
    """
    require_writable("arm calls")
    count = 0
    with ExitStack() as stack:
        drafters = DrafterCache(stack)
        current, draft = None, None
        for count, delay in enumerate(delays, start=1):
            try:
                if (options := _shared_options(delay)) != current or draft is None:
                    current, draft = options, drafters.drafter(delay, options)
                new = draft(delay)
            except InvalidCall as error:
                raise InvalidCall(f"Call {count}: {error}") from error
            drafters.chunk.add(new, delay.on_conflict)
        if count:
            drafters.chunk.store(last=True)
    return count, drafters.chunk.armed if count else None


def _shared_options(delay: Any) -> tuple[Any, ...]:
    try:
        return shared_options(delay)
    except AttributeError, KeyError, TypeError:
        if isinstance(delay, Delay):
            Drafter(delay, 0)  # This raises an error that says what is wrong with the signature.
        raise InvalidCall(
            f"Got a {type(delay).__name__}. Write Delay(task.s(arguments), after=..., overdue=...)."
        ) from None


class DrafterCache:
    """The drafters used most recently.

    The first call chooses the database and opens the transaction.
    """

    chunk: Chunk

    def __init__(self, stack: ExitStack) -> None:
        self.stack, self.now = stack, clock.now()
        self.known: list[tuple[tuple[Any, ...], Drafter]] = []

    def drafter(self, delay: Delay, options: tuple[Any, ...]) -> Drafter:
        for known_options, drafter in self.known:
            if known_options == options:
                return drafter
        drafter, alias = Drafter(delay, self.now, arming=True), alias_for(delay.using)
        if not self.known:
            connection = connections[alias]
            self.chunk = Chunk(
                alias, self.stack.enter_context(get_backend(connection).bulk(connection))
            )
        elif alias != self.chunk.alias:
            raise InvalidCall("It is for another database than the calls before it.")
        self.known = [(options, drafter), *self.known[: CACHED_DRAFTERS - 1]]
        return drafter


class Chunk:
    """Calls that are waiting to be stored together."""

    def __init__(self, alias: str, bulk: Bulk) -> None:
        self.alias, self.bulk = alias, bulk
        self.armed = on_commit.CallsHook(alias)
        self._empty()

    def _empty(self) -> None:
        self.plain: list[NewCall] = []
        self.keyed: dict[str, tuple[NewCall, OnConflict]] = {}
        self.count = self.size = 0

    def add(self, new: NewCall, on_conflict: OnConflict) -> None:
        if new["reason"]:
            loop_guard.report_loop(self.alias, new)
            self.plain.append(new)
        elif new["slot"] is None:
            self.plain.append(new)
        # A statement can change a row only once, so only the call that wins under a key is kept.
        elif on_conflict == "replace" or (earlier := self.keyed.get(new["slot"])) is None:
            self.keyed[new["slot"]] = new, on_conflict
        elif is_too_late(earlier[0]):
            self.keyed[new["slot"]] = new, earlier[1]
        self.count += 1
        self.size += new["size"] + len(new["options"] or "")
        if self.count >= CHUNK_CALLS or self.size >= CHUNK_BYTES:
            self.store()

    def store(self, last: bool = False) -> None:
        groups: list[tuple[list[NewCall], OnConflict | None]] = []
        if self.plain:
            ids = (
                [new["id"] for new in self.plain] if len(self.plain) <= on_commit.MAX_IDS else None
            )
            self.armed.add(min(map(itemgetter("due_at"), self.plain)), ids)
            groups.append((self.plain, None))
        keys.link(self.alias, [new for new, _ in self.keyed.values()])
        # The keys are sorted, so that two such statements lock them in the same order.
        keyed = sorted(self.keyed.values(), key=lambda each: each[0]["slot"])
        for on_conflict in get_args(OnConflict):
            if calls := [new for new, how in keyed if how == on_conflict]:
                self.armed.add(min(map(_earliest, calls)), None)
                groups.append((calls, on_conflict))
        self.bulk.write(groups, last)
        self._empty()


def _earliest(new: NewCall) -> int:
    """Return the earliest time at which the call may be due.

    Under `max_wait`, a replaced call may stay due sooner than the new one asks.
    """
    due: int = new["due_at"]
    return due if new["max_wait"] is None else min(due, int(new["armed_at"]))
