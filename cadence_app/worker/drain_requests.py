"""What a worker's main process does with a drain message, before a child has it.

It writes into the request what only it knows. And as it may fetch the message while all its
children are busy, it sends one that has had to wait on, for another worker to take. It does
that for a booked sweep too. It also lets its children see when any other task needs one of them.
"""

import logging
import mmap
import time
from contextlib import suppress
from functools import partial
from math import inf
from typing import Any, NamedTuple

from celery import signals
from celery.worker import state
from celery.worker.request import Request

from cadence_app import runtime
from cadence_app.celeryapp import registry
from cadence_app.celeryapp.message import BrokerDown
from cadence_app.dispatch import composer, drains
from cadence_app.dispatch.drains import Drain
from cadence_app.worker.background import background

log = logging.getLogger(__name__)

KEY = "cadence_drain"
HOLD_SECONDS = 0.25
#: A booked sweep is sent on this often at most, as every worker may be busy. A drain's hold
#: doubles this often at most.
MOST_PASSES = 3
#: A call may begin this long after its drain, whose time limits must leave it the whole of its own.
LAST_BEGINNING_SECONDS = 1.2
#: Ids are checked one by one only while a worker remembers no more revoked ones than this.
MOST_REVOKED = 2000

#: When the first such task is due, in memory that forked children share. It errs early.
_first_other = memoryview(mmap.mmap(-1, 8)).cast("d")
_first_other[0] = inf


class Notes(NamedTuple):
    #: When the main process received the message.
    received: float
    #: The seconds after which the main process sends the message on, if no child has taken it.
    hold: float = inf
    #: True if the main process has work to do for every call, so that each needs its own message.
    needs_messages: bool = False
    #: The tasks that have a rate limit, which may have been set while the worker ran.
    limited: tuple[str, ...] = ()

    @property
    def was_sent_on(self) -> bool:
        return time.time() > self.received + self.hold


def notes_in(request: Any) -> Notes:
    given = request.get(KEY)
    return Notes(*given) if given else Notes(time.time())


def received(sender: Any, request: Request, **_: Any) -> None:
    if request.type == registry.DRAIN:
        _first_other[0] = _when_another_is_due()
        request.time_limits = _time_limits(request.task, sender.controller)
        limited = tuple(name for name, bucket in sender.task_buckets.items() if bucket)
        # The hold grows, as copies of the message would only add to the load of slow workers.
        hold = HOLD_SECONDS * 2 ** Drain(*request.args).passes
        _watch(request, hold, _needs_messages(sender), limited)
        return
    _first_other[0] = min(_first_other[0], request.eta.timestamp() if request.eta else 0)
    is_booked = request.type == registry.SWEEP and request.kwargs.get("booked")
    if is_booked and request.kwargs.get("passes", 0) < MOST_PASSES:
        _watch(request, HOLD_SECONDS)


def _time_limits(task: Any, worker: Any) -> list[float | None]:
    """Return the hard and soft limits of a drain. The project's go before the command line's."""
    limits = task.time_limit or worker.time_limit, task.soft_time_limit or worker.soft_time_limit
    return [limit and limit + LAST_BEGINNING_SECONDS for limit in limits]


def _watch(request: Request, hold: float, *notes: Any) -> None:
    since = max(time.time(), request.eta.timestamp() if request.eta else 0)
    request.request_dict[KEY] = tuple(Notes(since, hold, *notes))
    until = since + hold
    background.submit(partial(_send_on_if_held, request, until), until - time.time())


def _when_another_is_due() -> float:
    # A pool's threads may change the sets meanwhile.
    with suppress(RuntimeError):
        if not any(r.type != registry.DRAIN and not r.time_start for r in state.reserved_requests):
            etas = [r.eta for r in state.scheduled_requests if r.type != registry.DRAIN]
            return min(etas).timestamp() if etas else inf
    return 0


def another_waits() -> bool:
    """Return whether a task other than a drain may be waiting for a child of this worker."""
    return _first_other[0] <= time.time()


def _needs_messages(consumer: Any) -> bool:
    events = consumer.event_dispatcher
    return bool(
        (events and events.enabled and (not events.groups or "task" in events.groups))
        or consumer.app.conf.task_send_sent_event
        or consumer.controller.max_tasks_per_child
        or state.revoked_stamps
        or _may_have_revoked_a_call()
        or any(
            not getattr(receiver, "__module__", "").startswith("cadence_app.")
            for receiver in signals.task_received._live_receivers(consumer)
        )
    )


def _may_have_revoked_a_call() -> bool:
    """A call's id is a UUID of version 7, and Celery's own are of version 4."""
    return len(state.revoked) > MOST_REVOKED or any(str(pk)[14:15] == "7" for pk in state.revoked)


def _send_on_if_held(request: Request, until: float) -> None:
    if request.time_start is not None and request.time_start <= until:
        return
    publish = runtime.current().publish_with_timeout
    try:
        if request.type == registry.DRAIN:
            drain = Drain(*request.args)
            drains.publish([drain._replace(passes=min(drain.passes + 1, MOST_PASSES))], by=publish)
        else:
            again = request.kwargs | {"passes": request.kwargs.get("passes", 0) + 1}
            publish([composer.booked_sweep(None, **again)])
    except BrokerDown as error:
        log.warning("A backlog waits for the next sweep: %s", error)
