"""Turns claimed calls into Celery messages."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import batched
from operator import attrgetter
from typing import Any, NamedTuple

from celery import Task
from celery.utils.nodenames import anon_nodename
from uuid_utils import uuid7

from cadence_app.celeryapp import call_header, payload, registry, routing
from cadence_app.celeryapp.call_header import CallHeader
from cadence_app.celeryapp.message import TaskMessage
from cadence_app.core import clock
from cadence_app.models.states import Lane
from cadence_app.storage.statements import Claimed

#: Calls of a batched target share a message if they are due within this many microseconds.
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


def _message(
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
    # This is protocol 2 whatever the project's setting. Only it has headers, and workers read both.
    content = registry.celery_app().amqp.as_task_v2(
        task_id,
        name,
        args,
        kwargs,
        eta=eta and clock.to_datetime(eta),
        retries=retries,
        **{"origin": _origin(os.getpid()), **HIDDEN, **route.message},
    )
    content.headers.update(route.headers)
    return TaskMessage(name, content, route, [call.id for call in calls])


def plain(task_id: str, name: str, args: Any, kwargs: Any, options: str | None) -> TaskMessage:
    """Return a message without Cadence's header, for a task of another service."""
    # As in Celery, a local task of that name, such as a stub, gives the message its options.
    route = routing.route(name, registry.celery_app().tasks.get(name), options, args, kwargs)
    if route.expires is not None:
        route.message["expires"] = route.expires
    return _message(task_id, name, args, kwargs, route)


def booked_sweep(eta: int | None, **more: Any) -> TaskMessage:
    """Return a message that asks for an extra sweep at `eta`, or at once."""
    return _message(
        str(uuid7()), registry.SWEEP, (), {"booked": True, **more}, routing.own_route(), eta=eta
    )


def drain(args: Sequence[Any], route: routing.Route, eta: int | None) -> TaskMessage:
    return _message(str(uuid7()), registry.DRAIN, args, {}, route, eta=eta)


def unsent(call_id: str, name: str, args: Any, kwargs: Any, route: routing.Route) -> TaskMessage:
    """Return the message that a call of a slice would have had."""
    return _message(call_id, name, args, kwargs, route)


def own(name: str, *args: object) -> TaskMessage:
    """Return a message for one of Cadence's own tasks."""
    return _message(str(uuid7()), name, args, {}, routing.own_route())


def is_sent_bare(call: Claimed) -> bool:
    """Return whether its arguments are too large for the broker, and so stay in the row."""
    return call.size > SQS_PAYLOAD and routing.driver(registry.celery_app()) == "sqs"


def needs_payload(call: Claimed) -> bool:
    """Return whether the call's message holds its arguments, or a router may want to see them."""
    name = registry.current_name(call.task)
    task = None if call.remote else registry.find(name)
    return not ((registry.batch_size(task) or is_sent_bare(call)) and routing.is_fixed(task))


class Template(NamedTuple):
    """What the messages of calls with the same task, queue, options and version share."""

    name: str
    task: Task | None
    route: routing.Route | None
    batch: bool
    bare: bool
    header: str


class Composer:
    """Writes the messages for calls claimed at `now`, and collects the `unsendable` calls."""

    def __init__(self, alias: str, now: int, probe: bool, bundle: int) -> None:
        self.bundle = bundle
        self.alias, self.now, self.probe = alias, now, now if probe else None
        self.unsendable: list[tuple[Claimed, Exception]] = []

    def bundles(self, calls: Iterable[Claimed]) -> Iterator[list[TaskMessage]]:
        """Yield the messages a bundle at a time, in the order in which they are due."""
        alike: dict[tuple[Any, ...], list[Claimed]] = defaultdict(list)
        for call in sorted(calls, key=IN_ORDER):
            # The context is among these because a batch runs under one context.
            about = call.task, call.queue, call.options, call.remote, call.version, call.context
            alike[about, is_sent_bare(call)].append(call)
        plans = [*self._plans(group) for group in alike.values()]
        if len(alike) > 1:
            plans.sort(key=lambda plan: IN_ORDER(plan[0][0]))
        for some in batched(plans, self.bundle):
            messages = []
            for together, template in some:
                try:
                    messages.append(self._message(together, template))
                except Exception as error:
                    self.unsendable += [(call, error) for call in together]
            if messages:
                yield messages

    def _plans(self, calls: list[Claimed]) -> list[tuple[Sequence[Claimed], Template]]:
        """Divide calls that are alike among messages, and return the calls of each."""
        first = calls[0]
        try:
            name = registry.current_name(first.task)
            task = None if first.remote else registry.find(name)
            route = routing.fixed_route(name, task, first.options)
        except Exception as error:
            self.unsendable += [(call, error) for call in calls]
            return []
        size = registry.batch_size(task)
        batch, bare = bool(size), not size and is_sent_bare(first)
        stamp = call_header.stamp(first.task, first.queue, first.options)
        header = call_header.write(
            CallHeader(self.alias, first.version, stamp, batch, self.probe, bare)
        )
        template = Template(name, task, route, batch, bare, header)
        return [(each, template) for each in (self._batches(calls, size) if size else zip(calls))]

    def _message(self, calls: Sequence[Claimed], template: Template) -> TaskMessage:
        name, task, route, batch, bare, header = template
        last = calls[-1]
        args: list[Any]
        kwargs: dict[str, Any]
        if batch:
            task_id, args, kwargs = str(uuid7()), [[call.id for call in calls]], {}
            # The calls were routed to one queue when armed, so any one of them gives the route.
            route = route or routing.route(name, task, last.options, *payload.decode(last.payload))
            # Nobody knows a batch's task id, and a result backend could not store its calls.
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
        message = _message(task_id, name, args, kwargs, route, calls, eta=eta, retries=last.retries)
        message.content.headers[call_header.NAME] = header
        return message

    def _batches(self, calls: list[Claimed], most: int) -> Iterator[Sequence[Claimed]]:
        batch: list[Claimed] = []
        size = closes = 0
        for call in calls:
            if call.attempt or call.lane != Lane.WAITING:
                # A retry goes alone, so that a call which fails again is the one to blame. So does
                # a round that is replayed beside the next, as the two must not start together.
                yield [call]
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
