"""Checks a `Delay` and works out its row. Nothing is written until all of it has passed."""

from copy import copy
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any
from uuid import UUID

from celery import Task
from celery.canvas import Signature
from celery.utils.time import maybe_make_aware
from uuid_utils import uuid7

from cadence_app.calls import keys, overrides
from cadence_app.calls.loop_guard import lineage
from cadence_app.calls.value import Delay
from cadence_app.celeryapp import call_header, payload, registry, routing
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
    if options := signature["options"] or None:
        # A generator may change a dict or a list after it has yielded it, so those are encoded.
        flat = payload.SCALARS.issuperset(map(type, options.values()))
        options = {**options} if flat else payload.encode_options(options)
    return (
        type(signature),
        signature["task"],
        options,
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
    """Builds the rows of calls that share their options with `delay`, as armed at `now`.

    `arming` is False if the row is only checked, or is a schedule's pattern for later calls.
    `overridden` is True if the signature has been through the overrides of Celery's methods.
    """

    def __init__(
        self, delay: Delay, now: int, *, arming: bool = False, overridden: bool = False
    ) -> None:
        self.name = name = _task_name(delay.signature)
        self.task = task = None if delay.remote else _task(name)
        self.now, self.arming = now, arming
        self.has_overrides = not overridden and overrides.exist(name, task, arming)
        if self.has_overrides:
            return  # They may change anything, so each call is checked after them.
        given, batched = delay.signature["options"], registry.batch_size(task)
        if batched and (doubt := registry.batch_doubt(task)):
            raise InvalidCall(f"{name} {doubt}")
        self.declared_expiry = given.get(overrides.EXPIRES)
        if self.declared_expiry is not None:
            given = {key: value for key, value in given.items() if key != overrides.EXPIRES}
        self.options = options = payload.encode_options(given) if given else None
        if given and task and call_header.NAME in (given.get("headers") or ()):
            raise InvalidCall(f"The header {call_header.NAME!r} is Cadence's own. Rename yours.")
        if given and (given.get("link") or given.get("link_error")):
            if batched:
                raise InvalidCall(f"{name} takes batches, so one call of it can have no link.")
            payload.check_links(task, given)
        # A batch has no one parent. Nor has a call under `max_wait`, whose message must be able to
        # stand in for that of the call which replaces it.
        ids = not batched and delay.max_wait is None
        if arming and (inherited := routing.inherited(given, ids=ids)):
            options = payload.encode_options(given | inherited)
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
            name, delay.unchained or getattr(task, "unchained", None) is True
        )
        self.captures = bool(conf().context) and (
            not registry.is_own(name) or getattr(task, "carries_context", True)
        )
        #: The columns that all of these calls share.
        self.shared = new_call(
            task=name,
            queue=self.route and self.route.queue,
            options=options,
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
        if self.has_overrides:
            return self._through_overrides(delay)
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
        if delay.partition is not None:
            new["partition"] = validation.name("partition", delay.partition)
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
        if (route := self.route) is None:
            route = self._route(args, kwargs)
            new["queue"] = route.queue
        if route.expires is not None or self.declared_expiry is not None:
            _bound(new, route.expires if self.declared_expiry is None else self.declared_expiry)
        if self.refusal:
            new |= transitions.finished(REFUSED, self.now) | {"reason": self.refusal}
        return new

    def _through_overrides(self, delay: Delay) -> NewCall:
        call_id = uuid7().hex

        def draft(signature: Signature) -> NewCall:
            changed = copy(delay)
            changed.signature = signature
            return Drafter(changed, self.now, arming=self.arming, overridden=True)(changed)

        due = clock.to_datetime(validation.due(delay.after, delay.at, self.now))
        new = overrides.run(self.name, self.task, delay.signature, str(UUID(call_id)), due, draft)
        return new | {"id": call_id}

    def _checked_shape(self, count: int, *keywords: str) -> str:
        shape = registry.shape(count, *keywords)
        if self.task is not None and (binding_error := registry.binding_error(self.task, shape)):
            raise InvalidCall(f"The arguments do not fit {self.name}: {binding_error}.")
        return shape

    def _route(self, args: Any, kwargs: Any) -> routing.Route:
        """Return the call's route. For a remote call, that is the route of the forwarding task."""
        route: routing.Route = _routed(
            self.name, routing.route, self.task, self.options, args, kwargs
        )
        return route if self.task else routing.own_route()._replace(expires=route.expires)


def _bound(new: NewCall, expires: Any) -> None:
    """Apply Celery's `expires`. Its seconds count from the due time, wherever that is moved."""
    limit: Any
    if isinstance(expires, str):
        expires = datetime.fromisoformat(expires)
    if isinstance(expires, datetime):
        aware = maybe_make_aware(expires, registry.celery_app().timezone)
        column, limit = "expires_at", validation.expiry(aware)
    else:
        span = expires if isinstance(expires, timedelta) else timedelta(seconds=max(expires, 0))
        column, limit = "overdue", validation.overdue(span)
        new["options"] = _with_lifetime(new["options"], limit)
    new[column] = limit if new[column] is None else min(new[column], limit)


@lru_cache(maxsize=256)
def _with_lifetime(options: str | None, lifetime: int) -> str | None:
    return payload.encode_options(payload.decode(options or "{}") | {payload.LIFETIME: lifetime})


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
