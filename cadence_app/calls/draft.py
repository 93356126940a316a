"""Checks a `Delay` and works out its row. Nothing is written until all of it has passed."""

from typing import Any

from celery import Task
from celery.canvas import Signature
from uuid_utils import uuid7

from cadence_app.calls import keys
from cadence_app.calls.loop_guard import lineage
from cadence_app.calls.value import Delay
from cadence_app.celeryapp import payload, registry, routing
from cadence_app.core import clock, tenants, validation
from cadence_app.core.conf import conf
from cadence_app.core.errors import InvalidCall
from cadence_app.models.states import Lane, State
from cadence_app.propagation import context
from cadence_app.storage import transitions
from cadence_app.storage.inserts import NewCall, new_call
lazy from cadence_app.propagation import tracing

MAX_ATTEMPTS = 1_000_000
PENDING, REFUSED = State.PENDING.value, State.REFUSED.value
WAITING_LANE = Lane.WAITING.value


def shared_options(delay: Delay) -> tuple[Any, ...]:
    """Return the values that a `Drafter` checks once. Calls with equal values can share one."""
    signature = delay.signature
    return (
        type(signature),
        signature["task"],
        signature["options"] and {**signature["options"]},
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


class Drafter:
    """Builds the rows of calls that share their options with `delay`, as armed at `now`."""

    def __init__(self, delay: Delay, now: int) -> None:
        self.name = name = _task_name(delay.signature)
        self.task = task = None if delay.remote else _task(name)
        given = delay.signature["options"]
        self.options = payload.encode_options(given) if given else None
        if given and registry.batch_size(task) and (given.get("link") or given.get("link_error")):
            raise InvalidCall(f"{name} takes batches, so one call of it can have no link.")
        # The route is None if a call's arguments can affect it.
        self.route = _routed(name, routing.fixed_route, task, self.options)
        self.encode = payload.encoder(task, given.get("serializer"))
        if delay.on_conflict not in ("replace", "keep"):
            raise InvalidCall(
                f'on_conflict is {delay.on_conflict!r:.80}. Give "replace" or "keep".'
            )
        if type(delay.attempts) is not int or not 1 <= delay.attempts <= MAX_ATTEMPTS:
            raise InvalidCall(f"attempts is {delay.attempts!r:.80}. Give 1 to {MAX_ATTEMPTS:,}.")
        wait = delay.max_wait
        self.max_wait = None if wait is None else validation.duration("max_wait", wait)
        parent_id, trail, self.refusal = lineage(
            name, delay.unchained or getattr(task, "unchained", False)
        )
        self.now = now
        self.captures = bool(conf().context) and getattr(task, "carries_context", True)
        #: The columns that all of these calls share.
        self.shared = new_call(
            task=name,
            queue=self.route and self.route.queue,
            options=self.options,
            remote=task is None,
            state=PENDING,
            lane=WAITING_LANE,
            region=conf().region,
            overdue=validation.overdue(delay.overdue),
            armed_at=now,
            max_wait=self.max_wait,
            max_attempts=delay.attempts,
            backoff=min(validation.duration("backoff", delay.backoff), clock.LATEST // 2),
            parent_id=parent_id,
            trail=trail,
            tenant=tenants.nobody(),
            trace=tracing.capture() if conf().tracing else None,
        )
        # Consecutive calls often share these values too, so the last of each is remembered.
        self._after = self._at = self._expires = self._arity = object()

    def __call__(self, delay: Delay) -> NewCall:
        signature, shared = delay.signature, self.shared
        args, kwargs = signature["args"], signature["kwargs"]
        text = self.encode(args, kwargs)
        if (arity := (len(args), *kwargs)) != self._arity:
            shared["shape"], self._arity = self._checked_shape(len(args), *kwargs), arity
        if delay.after is not self._after or delay.at is not self._at:
            due = validation.due(delay.after, delay.at, self.now)
            if self.max_wait is not None:
                due = min(due, self.now + self.max_wait)
            shared["due_at"] = shared["wake_at"] = due
            self._after, self._at = delay.after, delay.at
        if delay.expires is not self._expires:
            shared["expires_at"], self._expires = validation.expiry(delay.expires), delay.expires
        new = shared.copy()
        new["id"], new["payload"], new["size"] = uuid7().hex, text, len(text)
        key = new["key"] = delay.key
        if delay.owned:
            new["owner"], new["name"] = _, key = delay.owned
        if self.max_wait is not None and (key is None or delay.on_conflict != "replace"):
            raise InvalidCall('max_wait needs a key, or a name, and on_conflict="replace".')
        if self.captures:
            new["context"], new["tenant"] = context.capture(), tenants.current()
        if key is not None:
            # The gateway's calls carry no context, and their keys are the whole project's.
            tenant = new["tenant"] if self.captures else None
            new["slot"] = keys.slot(key, new["owner"], tenant=tenant)
        if self.route is None:
            new["queue"] = self._queue(args, kwargs)
        if self.refusal:
            new |= transitions.finished(REFUSED, self.now) | {"reason": self.refusal}
        return new

    def _checked_shape(self, count: int, *keywords: str) -> str:
        shape = registry.shape(count, *keywords)
        if self.task is not None and (binding_error := registry.binding_error(self.task, shape)):
            raise InvalidCall(f"The arguments do not fit {self.name}: {binding_error}.")
        return shape

    def _queue(self, args: Any, kwargs: Any) -> str:
        """Return the call's queue. For a remote call, that is the queue of the forwarding task."""
        route = _routed(self.name, routing.route, self.task, self.options, args, kwargs)
        return str(route.queue if self.task else routing.own_queue().name)


def _task_name(signature: Any) -> str:
    if not isinstance(signature, Signature):
        given = "task" if isinstance(signature, Task) else type(signature).__name__
        raise InvalidCall(
            f"Got a {given} where a signature belongs. "
            'Write task.s(arguments), or signature("its.name", args=[...]).'
        )
    if kind := signature["subtask_type"]:
        raise InvalidCall(f"A {kind} cannot be delayed. Delay a task that starts it.")
    name = validation.name("task name", signature["task"])
    if not name.isprintable():
        raise InvalidCall(f"The task name {name!r} has control characters.")
    return registry.current_name(name)


def _task(name: str) -> Task:
    task = registry.find(name)
    if task is None:
        raise InvalidCall(registry.not_found(name))
    return task


def _routed(name: str, find_route: Any, *arguments: Any) -> Any:
    try:
        return find_route(name, *arguments)
    except Exception as error:
        raise InvalidCall(f"{name} cannot be routed: {error!r}.") from error
