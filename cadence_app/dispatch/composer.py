"""Turns claimed calls into Celery messages."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from operator import attrgetter
from typing import Any, NamedTuple

from celery import Task
from celery.utils.nodenames import anon_nodename
from uuid_utils import uuid7

from cadence_app.celeryapp import call_header, payload, registry, routing
from cadence_app.celeryapp.call_header import CallHeader
from cadence_app.celeryapp.message import TaskMessage
from cadence_app.core import clock
from cadence_app.storage.statements import Claimed

#: Calls of a batched target share a message if they fall due within this of each other.
BATCH_WINDOW = 10_000
BATCH_BYTES = 8_000_000
# An SQS queue may take as little as 256 KiB, and kombu encodes a message in base64 twice over.
SQS_PAYLOAD = 64_000
# Arguments often hold personal data, and Celery writes these to logs and monitors.
HIDDEN = {"argsrepr": "(...)", "kwargsrepr": "{...}"}
IN_ORDER = attrgetter("due_at", "id")


@cache
def _origin(pid: int) -> str:
    return str(anon_nodename())


def _letter(
    task_id: str,
    name: str,
    args: Any,
    kwargs: Any,
    route: routing.Route,
    calls: Sequence[Claimed] = (),
    *,
    eta: int | None = None,
    retries: int = 0,
) -> TaskMessage:
    # Protocol 2 whatever the project's setting: only it has headers, and workers read both.
    message = registry.celery_app().amqp.as_task_v2(
        task_id,
        name,
        args,
        kwargs,
        eta=eta and clock.to_datetime(eta),
        retries=retries,
        origin=_origin(os.getpid()),
        **HIDDEN,
        **route.message,
    )
    message.headers.update(route.headers)
    return TaskMessage(name, message, route, [call.id for call in calls])


def plain(task_id: str, name: str, args: Any, kwargs: Any, options: str | None) -> TaskMessage:
    """A message with no ticket, for another service."""
    return _letter(task_id, name, args, kwargs, routing.route(name, None, options, args, kwargs))


def booked_sweep(eta: int | None) -> TaskMessage:
    return _letter(str(uuid7()), registry.SWEEP, (), {"booked": True}, routing.own_route(), eta=eta)


def goes_bare(call: Claimed) -> bool:
    """Its arguments are too large for the broker, so the worker reads them from the row."""
    return call.size > SQS_PAYLOAD and routing.driver(registry.celery_app()) == "sqs"


def needs_payload(call: Claimed) -> bool:
    """Some messages hold no arguments, but a router may still want to see them."""
    name = registry.current_name(call.task)
    task = None if call.remote else registry.find(name)
    return not ((registry.batch_size(task) or goes_bare(call)) and routing.is_fixed(task))


class Kind(NamedTuple):
    """What the messages of similar calls share."""

    name: str
    task: Task | None
    route: routing.Route | None
    batch: bool
    bare: bool
    header: str


class Composer:
    """Writes the messages for calls claimed at `now`. Those it cannot write are in `unfit`."""

    def __init__(self, alias: str, now: int, probe: bool, bundle: int) -> None:
        self.bundle = bundle
        self.alias, self.now, self.probe = alias, now, now if probe else None
        self.unfit: list[tuple[Claimed, Exception]] = []

    def letters(self, calls: Iterable[Claimed]) -> Iterator[list[TaskMessage]]:
        """The first due first, a bundle at a time."""
        alike: dict[tuple[Any, ...], list[Claimed]] = defaultdict(list)
        for call in sorted(calls, key=IN_ORDER):
            # A batch runs under one context.
            about = call.task, call.queue, call.options, call.remote, call.version, call.context
            alike[about, goes_bare(call)].append(call)
        plans = [plan for group in alike.values() for plan in self._plans(group)]
        if len(alike) > 1:
            plans.sort(key=lambda plan: IN_ORDER(plan[0][0]))
        for start in range(0, len(plans), self.bundle):
            letters = []
            for together, kind in plans[start : start + self.bundle]:
                try:
                    letters.append(self._letter(together, kind))
                except Exception as error:
                    self.unfit += [(call, error) for call in together]
            if letters:
                yield letters

    def _plans(self, calls: list[Claimed]) -> list[tuple[Sequence[Claimed], Kind]]:
        """The calls of each message."""
        first = calls[0]
        try:
            name = registry.current_name(first.task)
            task = None if first.remote else registry.find(name)
            route = routing.fixed_route(name, task, first.options)
        except Exception as error:
            self.unfit += [(call, error) for call in calls]
            return []
        size = registry.batch_size(task)
        batch, bare = bool(size), not size and goes_bare(first)
        stamp = call_header.stamp(first.task, first.queue, first.options)
        header = call_header.write(
            CallHeader(self.alias, first.version, stamp, batch, self.probe, bare)
        )
        kind = Kind(name, task, route, batch, bare, header)
        return [(each, kind) for each in (self._batches(calls, size) if size else zip(calls))]

    def _letter(self, calls: Sequence[Claimed], kind: Kind) -> TaskMessage:
        name, task, route, batch, bare, header = kind
        last = calls[-1]
        args: list[Any]
        kwargs: dict[str, Any]
        if batch:
            task_id, args, kwargs = str(uuid7()), [[call.id for call in calls]], {}
            # They were routed to one queue when armed, so any of them can speak for the rest.
            route = route or routing.route(name, task, last.options, *payload.decode(last.payload))
            # Nobody knows its task id, and a result backend could not store its calls.
            route = route._replace(message=route.message | {"ignore_result": True})
        elif bare:
            task_id, args, kwargs = last.id, [], {}
            if route is None and not last.remote:
                real_args, real_kwargs = payload.decode(last.payload)
                route = routing.route(name, task, last.options, real_args, real_kwargs, last.queue)
        else:
            task_id, (args, kwargs) = last.id, payload.decode(last.payload)
        if last.remote:
            name, args, kwargs = registry.FORWARD, [name, args, kwargs, last.options], {}
            route = routing.own_route()
        route = route or routing.route(name, task, last.options, args, kwargs, last.queue)
        eta = last.due_at if last.due_at > self.now else None
        letter = _letter(task_id, name, args, kwargs, route, calls, eta=eta, retries=last.retries)
        letter.content.headers[call_header.NAME] = header
        return letter

    def _batches(self, calls: list[Claimed], most: int) -> Iterator[Sequence[Claimed]]:
        batch: list[Claimed] = []
        size = closes = 0
        for call in calls:
            if call.attempt:
                yield [call]  # Alone, so that a call which fails again is the one to blame.
                continue
            if batch and (len(batch) == most or size > BATCH_BYTES or call.due_at > closes):
                yield batch
                batch = []
            if not batch:
                # A call that is due already waits for no other.
                size = 0
                closes = self.now if call.due_at <= self.now else call.due_at + BATCH_WINDOW
            batch.append(call)
            size += call.size
        if batch:
            yield batch
