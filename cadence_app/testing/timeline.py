"""The stopped clock, and the sweeps and deliveries that follow it as it moves."""

from collections.abc import Iterable
from contextlib import ExitStack
from datetime import datetime, timedelta
from typing import Self

import time_machine
from asgiref.sync import sync_to_async

from cadence_app import runtime
from cadence_app.brokers.memory import MemoryBroker, Message
from cadence_app.core import clock, validation
from cadence_app.core.conf import conf
from cadence_app.dispatch.sweep import sweep
from cadence_app.signals import call_refused
from cadence_app.testing import agenda, commits, declarations
from cadence_app.testing.assertions import Assertions
from cadence_app.testing.matchers import Target
from cadence_app.testing.runtime import TimelineRuntime
from cadence_app.worker import inline

__unittest = __tracebackhide__ = True

MAX_ROUNDS = 1000


class Timeline(Assertions):
    """Stops the clock, at `start` or now. It moves only when the test moves it.

    `declared` says which `@periodic` and `@pulse` schedules run: all, none, or those of some tasks.
    If `strict`, the block fails when a target has raised, or the loop guard has refused a call, and
    no assertion has expected that.
    """

    def __init__(
        self,
        start: datetime | None = None,
        *,
        declared: bool | Iterable[Target] = True,
        strict: bool = False,
    ) -> None:
        super().__init__(clock.now() if start is None else validation.moment("start", start))
        self._broker = MemoryBroker()
        self._declared, self._strict = declared, strict

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(declarations.only(self._declared))
            self._traveller = stack.enter_context(time_machine.travel(0, tick=False))
            self._move_to(self._now)
            stack.enter_context(runtime.override(TimelineRuntime(self._broker, self._exceptions)))
            call_refused.connect(self._exceptions.add_refusal)
            stack.callback(call_refused.disconnect, self._exceptions.add_refusal)
            self._stack = stack.pop_all()
        return self

    def __exit__(
        self, _kind: object = None, error: BaseException | None = None, *_: object
    ) -> None:
        with self._stack:
            self.conclude(error)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, _kind: object, error: BaseException | None, _: object) -> None:
        self.__exit__(_kind, error)

    def conclude(self, error: BaseException | None = None) -> None:
        """Bring up what targets raised unexpectedly: in the test's own `error`, if it has one."""
        if error is not None:
            self._exceptions.explain(error)
        elif self._strict:
            self._exceptions.complain()

    @property
    def messages(self) -> list[Message]:
        """The messages that are sent and not delivered. Those to other services stay here."""
        return self._broker.messages

    def advance(self, by: timedelta | None = None, **parts: float) -> None:
        """Let time pass, by a `timedelta` or its keywords. Each call runs at its due time."""
        end = self._now + _span(by, parts)
        self.run_due()
        if end == self._now:
            return
        waking = agenda.first_waking()
        while (event := self._next_event(waking)) < end:
            self._move_to(event)
            waking = self._run_what_wakes(waking)
        self._move_to(end)
        self.run_due()

    def advance_to(self, moment: datetime) -> None:
        """Let time pass until an aware `datetime`."""
        self.advance(clock.to_timedelta(validation.moment("The moment", moment) - self._now))

    def jump(self, by: timedelta | None = None, **parts: float) -> None:
        """Let time pass with nothing running, as in an outage."""
        self._require_open()
        self._move_to(self._now + _span(by, parts))

    def run_due(self) -> None:
        """Sweep and deliver until nothing more is due."""
        for _ in range(MAX_ROUNDS):
            self.sweep()
            if not self._deliver_ready():
                return
        raise _endless()

    def sweep(self) -> int:
        """Run one sweep, which sends messages and delivers none."""
        self._require_open()
        self._history.keep_what_will_be_pruned()
        return sweep()

    def deliver(self, message: Message) -> None:
        """Hand one message to a worker, whatever its time, even if it was delivered before."""
        if message in self.messages:
            self.messages.remove(message)
        _deliver([message])

    aadvance = sync_to_async(advance)
    aadvance_to = sync_to_async(advance_to)
    arun_due = sync_to_async(run_due)

    def _run_what_wakes(self, waking: int) -> int:
        """Do `run_due` without the sweeps that would find nothing, and return the next waking."""
        for _ in range(MAX_ROUNDS):
            sent = waking <= self._now and agenda.send_what_is_near()
            if waking <= self._now and not sent:
                self.sweep()
            delivered = self._deliver_ready()
            waking = agenda.first_waking()
            if not (sent or delivered) or (waking > self._now and not self._ready()):
                return waking
        raise _endless()

    def _ready(self) -> list[Message]:
        return [each for each in self.messages if agenda.is_ours(each) and each.eta <= self._now]

    def _deliver_ready(self) -> bool:
        taken = set(ready := self._ready())
        self.messages[:] = [each for each in self.messages if each not in taken]
        if ready:
            _deliver(agenda.in_due_order(ready))
        return bool(ready)

    def _next_event(self, waking: int) -> int:
        """Return the time of the next sweep or delivery. What a sweep left waits for the next."""
        sweep_at = waking if waking > self._now else self._now + conf().discreteness
        return min([sweep_at, *(each.eta for each in self.messages if agenda.is_ours(each))])

    def _move_to(self, instant: int) -> None:
        # Whole seconds go first: time-machine takes a float, which would round the microseconds.
        seconds, microseconds = divmod(instant, clock.SECOND)
        self._traveller.move_to(seconds)
        self._traveller.shift(timedelta(microseconds=microseconds))
        self._now = instant

    def _require_open(self) -> None:
        """Raise unless a timeline is open, as a sweep would publish to the real broker."""
        if not isinstance(runtime.current(), TimelineRuntime):
            raise RuntimeError("This timeline is not open. Write `with Timeline() as timeline:`.")


def _deliver(messages: list[Message]) -> None:
    with commits.as_in_a_worker():
        for message in messages:
            inline.deliver(message)


def _endless() -> RuntimeError:
    return RuntimeError(f"Calls still arm others, due at once, after {MAX_ROUNDS} rounds.")


def _span(by: timedelta | None, parts: dict[str, float]) -> int:
    if not isinstance(by, timedelta | None):
        raise TypeError(f"Got {by!r}. Give a timedelta, or its keywords, such as seconds=60.")
    span = clock.span((by or timedelta()) + timedelta(**parts))
    if span < 0:
        raise ValueError("A timeline only moves forward.")
    return span
