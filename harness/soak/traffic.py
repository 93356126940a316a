"""The callers' side of the soak: arming, cancelling, rescheduling and keys."""

import random
import sched
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

from django.db import Error as DatabaseError

from harness.soak.ledger import Entry, Ledger
from harness.waiting import wait_for

if TYPE_CHECKING:
    from harness.site.caller import Caller

FURTHEST = 6.0
"""Calls are due up to this many seconds ahead: some go out on commit, the rest are swept."""

CROWD = 12
"""Calls of the batched target that are due at one instant: more than fit in a batch."""


class Traffic:
    def __init__(self, caller: Caller, ledger: Ledger, seed: int) -> None:
        self._caller = caller
        self._ledger = ledger
        self._random = random.Random(f"traffic {seed}")
        self._agenda = sched.scheduler(time.time)

    def run(self, count: int, seconds: float, bursts: list[int]) -> None:
        """Arm `count` calls and the bursts over `seconds`, and follow each story to its end."""
        for size in bursts:
            self._agenda.enter(self._random.uniform(0, seconds), 0, self._burst, (size,))
        stories: list[tuple[Callable[[], None], int]] = [
            (self._leave, 1),
            (self._cancel, 1),
            (self._reschedule, 1),
            (self._replace, 2),
            (self._keep, 2),
            (self._crowd, CROWD),
        ]
        while count:
            [(story, calls)] = self._random.choices(stories, weights=[55, 15, 15, 10, 5, 3])
            if calls <= count:
                self._agenda.enter(self._random.uniform(0, seconds), 0, story)
                count -= calls
        self._agenda.run()

    def _leave(self) -> None:
        self._arm()

    def _cancel(self) -> None:
        entry, _ = self._arm()
        self._near_due(entry, self._cancel_now)

    def _reschedule(self) -> None:
        entry, _ = self._arm()
        self._near_due(entry, self._reschedule_now)

    def _replace(self) -> None:
        self._arm_twice("replace")

    def _keep(self) -> None:
        self._arm_twice("keep")

    def _crowd(self) -> None:
        due = self._soon()
        crowd = [self._arm(task="batch", due=due)[0] for _ in range(CROWD)]
        actions = [self._cancel_now, self._cancel_now, self._reschedule_now]
        for entry, action in zip(self._random.sample(crowd, len(actions)), actions, strict=True):
            self._near_due(entry, action)

    def _burst(self, size: int) -> None:
        """Calls at one instant, in a partition of their own. Some bursts have an `overdue`."""
        first, due = len(self._ledger.entries), self._soon()
        overdue = self._random.choice([None, None, 2 + size / 2000])
        burst = {
            label: Entry(label=label, due=due, overdue=overdue)
            for label in (f"call-{first + number}" for number in range(size))
        }
        self._ledger.entries += burst.values()
        how: dict[str, Any] = {"at": _aware(due), "backoff": timedelta(seconds=1)}
        how |= {"overdue": overdue and timedelta(seconds=overdue), "partition": str(first)}
        with self._in_doubt("arm", *burst.values()):
            self._caller.delay_many("work", [(label,) for label in burst], **how)
            for label, call_id in self._caller.labels(10, partition=str(first)).items():
                burst[label].id = call_id
                self._near_due(burst[label], self._cancel_now)

    def _arm_twice(self, on_conflict: str) -> None:
        key = f"key-{len(self._ledger.entries)}"
        first, _ = self._arm(key=key)
        self._near_due(first, self._arm_again, key, on_conflict)

    def _near_due(self, entry: Entry, action: Callable[..., None], *args: object) -> None:
        self._agenda.enterabs(entry.due + self._random.gauss(-0.1, 0.5), 0, action, (entry, *args))

    def _arm(self, task: str = "", due: float = 0, **how: Any) -> tuple[Entry, Any]:
        """Returns the entry, and the surviving call unless arming raised."""
        entry = Entry(label=f"call-{len(self._ledger.entries)}", due=due or self._soon())
        self._ledger.entries.append(entry)
        task = task or self._random.choice(["work", "work", "batch"])
        seconds = 0.2 if self._random.random() < 0.01 else 0.002
        how |= {"at": _aware(entry.due), "backoff": timedelta(seconds=1)}
        with self._in_doubt("arm", entry):
            call = self._caller.delay(task, entry.label, kwargs={"seconds": seconds}, **how)
            entry.id = call.id
            return entry, call
        return entry, None

    def _arm_again(self, first: Entry, key: str, on_conflict: str) -> None:
        second, call = self._arm(key=key, on_conflict=on_conflict)
        if call is None:
            first.unknown = "replace"
        elif call.created:
            first.too_late_at = time.time()
        # Even `keep` replaces a retry, which a call can be once it is due and its worker is killed.
        elif on_conflict == "keep" and (round(call.due, 3) == first.due or time.time() < first.due):
            second.withdrawn_at = time.time()
        else:
            first.withdrawn_at = time.time()

    def _cancel_now(self, entry: Entry) -> None:
        if entry.id is None:
            return
        with self._in_doubt("cancel", entry):
            if self._caller.cancel(entry.id):
                entry.withdrawn_at = time.time()
            else:
                entry.too_late_at = time.time()

    def _reschedule_now(self, entry: Entry) -> None:
        if entry.id is None:
            return
        entry.moved_to = self._soon()
        with self._in_doubt("reschedule", entry):
            if self._caller.reschedule(entry.id, _aware(entry.moved_to)):
                entry.moved_at = time.time()
            else:
                entry.moved_to = None

    def _soon(self) -> float:
        return round(time.time() + self._random.uniform(0, FURTHEST), 3)

    @contextmanager
    def _in_doubt(self, operation: str, *entries: Entry) -> Iterator[None]:
        try:
            yield
        except DatabaseError:
            for entry in entries:
                entry.unknown = operation
            wait_for(self._caller.reconnect, "the database to come back")


def _aware(moment: float) -> datetime:
    return datetime.fromtimestamp(moment, UTC)
