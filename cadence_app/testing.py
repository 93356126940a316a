"""Test code that delays calls: move the clock and run what falls due, with no broker or worker.

    with Timeline() as timeline:
        place_order()
        timeline.advance(hours=1)

Calls go through the real sweep and guard, on the test's own database connection, so it works
inside `TestCase`. Needs the `testing` extra.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Self

import time_machine
from django.db.models import Min

from cadence_app import clock, databases, local, targets, ticket, times
from cadence_app.conf import conf
from cadence_app.dispatch.sweep import sweep
from cadence_app.local import LocalBroker, Message
from cadence_app.models import DelayedCall, Schedule, State
from cadence_app.worker import inline

__all__ = ["Message", "Timeline"]

MAX_ROUNDS = 1000


class Timeline:
    """Stops the clock, at `start` or now. It moves only when the test moves it."""

    def __init__(self, start: datetime | None = None) -> None:
        self._now = clock.now() if start is None else times.moment("start", start)
        self._broker = LocalBroker()

    def __enter__(self) -> Self:
        self._travel = time_machine.travel(0, tick=False)
        self._traveller = self._travel.start()
        self._move_to(self._now)
        self._outer, local.timeline_broker = local.timeline_broker, self._broker
        return self

    def __exit__(self, *_: object) -> None:
        local.timeline_broker = self._outer
        self._travel.stop()

    @property
    def now(self) -> datetime:
        return clock.to_datetime(self._now)

    @property
    def messages(self) -> list[Message]:
        """What has been sent and not delivered. Messages to other services stay here."""
        return self._broker.messages

    def advance(self, by: timedelta | None = None, **parts: float) -> None:
        """Let time pass, by a `timedelta` or its keywords. Each call runs at its due time."""
        end = self._now + _span(by, parts)
        self.run_due()
        while self._now < end:
            self._move_to(min(end, self._next_event()))
            self.run_due()

    def jump(self, by: timedelta | None = None, **parts: float) -> None:
        """Let time pass with nothing running, as in an outage."""
        self._move_to(self._now + _span(by, parts))

    def run_due(self) -> None:
        """Sweep and deliver until nothing more is due."""
        for _ in range(MAX_ROUNDS):
            self.sweep()
            ready = [each for each in self.messages if _ours(each) and each.eta <= self._now]
            if not ready:
                return
            taken = set(ready)
            self.messages[:] = [each for each in self.messages if each not in taken]
            for message in ready:
                inline.deliver(message)
        raise RuntimeError(f"Calls still arm others, due at once, after {MAX_ROUNDS} rounds.")

    def sweep(self) -> int:
        """One sweep, which sends messages and delivers none."""
        return sweep()

    def deliver(self, message: Message) -> None:
        """Hand one message to a worker, whatever its time, even if it was delivered before."""
        if message in self.messages:
            self.messages.remove(message)
        inline.deliver(message)

    def _next_event(self) -> int:
        events = [message.eta for message in self.messages if _ours(message)]
        for alias in databases.aliases():
            for wake in _wakings(alias):
                events.append(wake if wake > self._now else self._now + conf().discreteness)
        return min(events, default=clock.LATEST)

    def _move_to(self, instant: int) -> None:
        # Whole seconds first: time-machine takes a float, which would round the microseconds.
        seconds, microseconds = divmod(instant, clock.SECOND)
        self._traveller.move_to(seconds)
        self._traveller.shift(timedelta(microseconds=microseconds))
        self._now = instant


def _wakings(alias: str) -> Iterator[int]:
    """When the first call in each state, and the first schedule, needs a sweep."""
    live = {"region__in": conf().regions, "wake_at__lte": clock.LATEST}
    calls = DelayedCall.objects.using(alias).filter(**live)
    states = (State.PENDING, State.SENT, State.RUNNING)
    firsts = [calls.filter(state=state).aggregate(Min("wake_at")) for state in states]
    schedules = Schedule.objects.using(alias).filter(**live)
    firsts.append(schedules.aggregate(Min("wake_at"), Min("next_at")))
    return (clock.instant(moment) for each in firsts for moment in each.values() if moment)


def _ours(message: Message) -> bool:
    return ticket.HEADER in message.headers or message.task == targets.SWEEP


def _span(by: timedelta | None, parts: dict[str, float]) -> int:
    if not isinstance(by, timedelta | None):
        raise TypeError(f"Got {by!r}. Give a timedelta, or its keywords, such as seconds=60.")
    span = clock.span((by or timedelta()) + timedelta(**parts))
    if span < 0:
        raise ValueError("A timeline only moves forward.")
    return span
