"""Checks a `Delay` and works out its row. Nothing is written until all of it has passed."""

from difflib import get_close_matches
from typing import Any, NamedTuple

from celery import Task
from celery.canvas import Signature
from uuid_utils import uuid7

from cadence_app import clock, payload, routes, targets
from cadence_app.calls import keys, times
from cadence_app.calls.trail import Lineage, lineage
from cadence_app.calls.value import Delay
from cadence_app.conf import conf
from cadence_app.errors import InvalidCall
from cadence_app.models.inserts import NewCall
from cadence_app.models.states import Lane, State

MAX_ATTEMPTS = 1_000_000


class Terms(NamedTuple):
    """All that does not depend on a call's arguments, time or key."""

    name: str
    task: Task | None
    options: str | None
    #: None if the arguments can affect it.
    route: routes.Route | None
    serializer: str
    overdue: int | None
    max_wait: int | None
    backoff: int
    lineage: Lineage


def draft(delay: Delay, now: int, terms: Terms) -> NewCall:
    name, task, options, route, serializer, overdue, max_wait, backoff, origin = terms
    args, kwargs = delay.signature["args"], delay.signature["kwargs"]
    text = payload.encode(task, args, kwargs, serializer)
    shape = targets.shape(len(args), *kwargs)
    if task is not None and (misfit := targets.misfit(task, shape)):
        raise InvalidCall(f"The arguments do not fit {name}: {misfit}.")
    route = route or _routed(name, routes.route, task, options, args, kwargs)
    due = times.due(delay.after, delay.at, now)
    owner, label = delay.owned or (None, None)
    key = delay.key if owner is None else label
    if max_wait is not None:
        if key is None or delay.on_conflict != "replace":
            raise InvalidCall('max_wait needs a key, or a name, and on_conflict="replace".')
        due = min(due, now + max_wait)
    new = NewCall(
        id=uuid7().hex,
        task=name,
        queue=route.queue,
        payload=text,
        size=len(text),
        shape=shape,
        options=options,
        remote=task is None,
        region=conf().region,
        due_at=due,
        wake_at=due,
        overdue=overdue,
        expires_at=times.expiry(delay.expires),
        armed_at=now,
        key=delay.key,
        owner=owner,
        name=label,
        slot=None if key is None else keys.slot(key, owner),
        max_wait=max_wait,
        max_attempts=delay.attempts,
        backoff=backoff,
        parent_id=origin.parent_id,
        trail=origin.trail,
        state=State.PENDING.value,
        lane=Lane.WAITING.value,
        finished_at=None,
        reason=None,
    )
    if origin.objection is None:
        return new
    return new._replace(
        state=State.REFUSED.value, lane=None, wake_at=None, finished_at=now, reason=origin.objection
    )


def terms_of(delay: Delay) -> Terms:
    signature = delay.signature
    name = _task_name(signature)
    task = None if delay.remote else _task(name)
    options = payload.encode_options(signature["options"])
    if task is None:
        _routed(name, routes.route, None, options, signature["args"], signature["kwargs"])
        route: routes.Route | None = routes.own_route()
    else:
        route = _routed(name, routes.fixed_route, task, options)
    if delay.on_conflict not in ("replace", "keep"):
        raise InvalidCall(f'on_conflict is {delay.on_conflict!r:.80}. Give "replace" or "keep".')
    if type(delay.attempts) is not int or not 1 <= delay.attempts <= MAX_ATTEMPTS:
        raise InvalidCall(f"attempts is {delay.attempts!r:.80}. Give 1 to {MAX_ATTEMPTS:,}.")
    default = task.serializer if task else targets.celery_app().conf.task_serializer
    return Terms(
        name,
        task,
        options,
        route,
        signature["options"].get("serializer") or default,
        times.overdue(delay.overdue),
        None if delay.max_wait is None else times.duration("max_wait", delay.max_wait),
        min(times.duration("backoff", delay.backoff), clock.LATEST // 2),
        lineage(name, delay.unchained or getattr(task, "unchained", False)),
    )


def _task_name(signature: Any) -> str:
    if not isinstance(signature, Signature):
        raise InvalidCall(
            f"Got a {type(signature).__name__} where a signature belongs. "
            'Write task.s(arguments), or signature("its.name", args=[...]).'
        )
    if kind := signature["subtask_type"]:
        raise InvalidCall(f"A {kind} cannot be delayed. Delay a task that starts it.")
    name = keys.checked("task name", signature["task"])
    if not name.isprintable():
        raise InvalidCall(f"The task name {name!r} has control characters.")
    return targets.current_name(name)


def _task(name: str) -> Task:
    task = targets.find(name)
    if task is None:
        likely = get_close_matches(name, list(targets.celery_app().tasks), n=1, cutoff=0.8)
        hint = f"Did you mean {likely[0]!r}? " if likely else ""
        raise InvalidCall(
            f"No task is called {name!r}. {hint}For another service's task, pass remote=True."
        )
    return task


def _routed(name: str, find_route: Any, *arguments: Any) -> Any:
    try:
        return find_route(name, *arguments)
    except Exception as error:
        raise InvalidCall(f"{name} cannot be routed: {error!r}.") from error
