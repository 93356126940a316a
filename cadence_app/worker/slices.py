"""Runs calls that one statement has started, one after another, through Celery's tracer."""

import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from operator import attrgetter
from typing import Any

from billiard.common import terminate_handler_fired
from celery import Task
from django.db import Error, connections
from uuid_utils import uuid7

from cadence_app import runtime
from cadence_app.celeryapp import payload, registry
from cadence_app.celeryapp.message import BrokerDown
from cadence_app.core import clock
from cadence_app.dispatch import drains, recovery
from cadence_app.dispatch.composer import BATCH_BYTES
from cadence_app.dispatch.drains import Drain
from cadence_app.models import DelayedCall
from cadence_app.storage import statements, transitions
from cadence_app.storage.backends import get_backend
from cadence_app.storage.connection import internal_connection
from cadence_app.storage.shelves import Shelf
from cadence_app.storage.statements import InSlice, Started
from cadence_app.worker import pace
from cadence_app.worker.background import background
from cadence_app.worker.failures import record
from cadence_app.worker.guard import drop_started
from cadence_app.worker.leases import Lease, leases
from cadence_app.worker.run import Run
from cadence_app.worker.slice_requests import Requests
from cadence_app.worker.tracer import guarded_tracer

#: What has not begun after this long goes back to its shelf.
OVERRUN_SECONDS = 0.08
_STARTED = len(Started._fields)

#: The calls of one run of the target, with their version and options.
type Step = tuple[list[Started], int, str | None]


class Slice:
    def __init__(self, drain: Drain, shelf: Shelf, task: Task, rows: Sequence[Any]) -> None:
        self.drain, self.alias, self.shelf, self.task = drain, drain.alias, shelf, task
        self.batched = bool(registry.batch_size(task))
        calls = [(Started._make(row[:_STARTED]), InSlice._make(row[_STARTED:])) for row in rows]
        now = clock.now()
        #: The calls that were too late already. They are dropped together.
        self._late = [([c], s.version, s.options) for c, s in calls if c.start_by < now]
        if self._late:
            calls = [(call, about) for call, about in calls if call.start_by >= now]
        calls.sort(key=lambda call: (call[0].due_at, call[0].id))
        #: Each is taken by one thread: the slice's own to run it, or the other to put it back.
        self.steps: deque[Step] = deque(
            _batches(calls) if self.batched else (([c], s.version, s.options) for c, s in calls)
        )
        self.current: Step | None = None
        #: The steps that could not go back, as a newer call waits under the key. It must not pass.
        self._kept: list[Step] = []
        self._putting_back = threading.Lock()

    def run(self, hostname: str | None, first: Callable[[], object] = lambda: None) -> None:
        """Call `first`, and then the task for each step that is not put back meanwhile."""
        held = _leases(self.alias, self.steps)
        for lease in held:
            leases.hold(lease)
        requests, count = Requests(self.task, self.shelf.queue, hostname), 0
        try:
            for late in _leases(self.alias, self._late):
                background.run_now(partial(drop_started, self.alias, late.version, list(late.ids)))
            first()
            background.submit(self._overrun, OVERRUN_SECONDS)
            began = time.perf_counter()
            while time.perf_counter() < began + OVERRUN_SECONDS and (step := self._pop()):
                self.current, count = step, count + 1
                self._run(step, requests)
            if count:
                pace.note(self.task.name, time.perf_counter() - began, count)
            self.current = None
            self._put_back()
            while self._kept:
                self._run(self._kept.pop(0), requests)
                self._put_back()
        finally:
            self.current = None
            # A child told to stop has 0.1 s to live, and its parent records what it held.
            if not terminate_handler_fired():
                self.steps += self._kept
                self._put_back(may_keep=False)
            for lease in held:
                leases.release(lease)

    def _pop(self) -> Step | None:
        try:
            return self.steps.popleft()
        except IndexError:
            return None

    def _run(self, step: Step, requests: Requests) -> None:
        calls, version, options = step
        if self.batched or calls[0].payload is None:
            calls = self._with_payloads(step)
        now = clock.now()
        if late := [call.id for call in calls if call.start_by < now]:
            background.run_now(partial(drop_started, self.alias, version, late))
            calls = [call for call in calls if call.start_by >= now]
        if not calls:
            return
        run = Run(self.task, self.task.name, self.alias, version, calls)
        run.is_alone = len(calls) == 1
        try:
            if self.batched:
                request = requests.make(str(uuid7()), options, [[c.id for c in calls]], {})
                request["ignore_result"] = True
            else:
                request = requests.make(calls[0].id, options, *payload.decode(calls[0].payload))
        except Exception as error:
            run.celery_decides = False  # The task has not run, so its policy does not apply.
            run.end(error)
        else:
            tracer = guarded_tracer(self.task)
            tracer.run(run, request["id"], request["args"], request["kwargs"], request)

    def _with_payloads(self, step: Step) -> list[Started]:
        """Read the large arguments that the start left out. A batch takes what fits of them."""
        calls, version, options = step
        found, size = [], 0
        for place, call in enumerate(calls):
            if size > BATCH_BYTES:
                self.steps.appendleft((calls[place:], version, options))
                self.current = calls[:place], version, options
                break
            try:
                found.append(call if call.payload else call._replace(payload=self._payload(call)))
            except BaseException:
                self.steps.appendleft(step)
                raise
            size += len(found[-1].payload or "")
        return [call for call in found if call.payload]

    def _payload(self, call: Started) -> str | None:
        with internal_connection(self.alias) as using:
            row = DelayedCall.objects.using(using).filter(pk=call.id)
            return row.values_list("payload", flat=True).first()

    def _overrun(self) -> None:
        self._put_back()
        if step := self.current:
            with internal_connection(self.alias) as using:
                statements.begun(using, ids=[call.id for call in step[0]], version=step[1])

    def _put_back(self, may_keep: bool = True) -> None:
        """Undo the start of the steps that have not begun, and have other children take them."""
        with self._putting_back:
            if not (steps := list(iter(self._pop, None))):
                return
            slots = [call.slot for calls, _, _ in steps for call in calls if call.slot]
            for lease in _leases(self.alias, steps):
                if not (may_keep and self._shelve_or_keep(lease, slots, steps)):
                    leases.hold(lease)
                    background.submit(partial(self._shelve_later, lease, slots), 0)

    def _shelve_or_keep(self, lease: Lease, slots: list[str], steps: list[Step]) -> bool:
        try:
            left = self._shelve(lease, slots)
        except Error:
            return False  # They may have gone back even so, and must not be run here.
        for calls, version, options in steps:
            if version == lease.version and (kept := [c for c in calls if c.id in left]):
                self._kept.append((kept, version, options))
        return True

    def _shelve_later(self, lease: Lease, slots: list[str]) -> None:
        for call_id in self._shelve(lease, slots):
            record(self.alias, call_id, lease.version, recovery.worker_lost("Its slice ended."))
        leases.release(lease)

    def _shelve(self, lease: Lease, slots: list[str]) -> set[str]:
        """Put calls back on their shelf, and return the ids of those that are still running."""
        alias, version, ids = lease
        where = {"shelf": self.shelf.number, "region": self.shelf.region}
        with internal_connection(alias) as using:
            backend = get_backend(connection := connections[using])
            with backend.nowait(connection):
                if slots:
                    backend.hold_keys(connection, slots, wait=False)
                statements.put_back(using, ids=ids, version=version, **where)
            calls = DelayedCall.objects.using(using).filter(pk__in=ids, version=version)
            left = set(map(str, calls.filter(transitions.IS_RUNNING).values_list("pk", flat=True)))
        slow = self.drain._replace(generation=clock.now(), slow=self.task.name, resting=False)
        with suppress(BrokerDown):  # The next sweep sends others.
            drains.publish(slow.all(), by=runtime.current().publish_with_timeout)
        return left


def _batches(calls: list[tuple[Started, InSlice]]) -> list[Step]:
    alike: dict[tuple[Any, ...], list[Started]] = defaultdict(list)
    for call, about in calls:
        alike[about.version, about.options, call.context].append(call)
    return [(batch, version, options) for (version, options, _), batch in alike.items()]


def _leases(alias: str, steps: Sequence[Step]) -> list[Lease]:
    ids: dict[int, list[str]] = defaultdict(list)
    for calls, version, _ in steps:
        ids[version] += map(attrgetter("id"), calls)
    return [Lease(alias, version, tuple(some)) for version, some in ids.items()]
