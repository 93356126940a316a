"""Checks a `Delay` and works out its row. Nothing is written until all of it has passed."""

from difflib import get_close_matches
from typing import Any

from celery import Task
from celery.canvas import Signature
from uuid_utils import uuid7

from cadence_app import propagation
from cadence_app.calls import keys
from cadence_app.calls.loop_guard import lineage
from cadence_app.calls.value import Delay
from cadence_app.celeryapp import payload, registry, routing
from cadence_app.core import clock, validation
from cadence_app.core.conf import conf
from cadence_app.core.errors import InvalidCall
from cadence_app.models.states import Lane, State
from cadence_app.propagation import context
from cadence_app.storage.inserts import NewCall

MAX_ATTEMPTS = 1_000_000
PENDING, REFUSED, WAITING = State.PENDING.value, State.REFUSED.value, Lane.WAITING.value


def terms(delay: Delay) -> tuple[Any, ...]:
    """All that a `Drafter` checks once. Calls with equal terms can share one."""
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
    """Drafts, at the instant `now`, calls with the same terms as `delay`."""

    def __init__(self, delay: Delay, now: int) -> None:
        self.name = name = _task_name(delay.signature)
        self.task = task = None if delay.remote else _task(name)
        given = delay.signature["options"]
        self.options = payload.encode_options(given) if given else None
        if given and registry.batch_size(task) and (given.get("link") or given.get("link_error")):
            raise InvalidCall(f"{name} takes batches, so one call of it can have no link.")
        # None if the arguments can affect it.
        self.route = _routed(name, routing.fixed_route, task, self.options)
        self.encode = payload.encoder(task, given.get("serializer"))
        if delay.on_conflict not in ("replace", "keep"):
            raise InvalidCall(
                f'on_conflict is {delay.on_conflict!r:.80}. Give "replace" or "keep".'
            )
        if type(delay.attempts) is not int or not 1 <= delay.attempts <= MAX_ATTEMPTS:
            raise InvalidCall(f"attempts is {delay.attempts!r:.80}. Give 1 to {MAX_ATTEMPTS:,}.")
        self.overdue = validation.overdue(delay.overdue)
        wait = delay.max_wait
        self.max_wait = None if wait is None else validation.duration("max_wait", wait)
        self.backoff = min(validation.duration("backoff", delay.backoff), clock.LATEST // 2)
        self.lineage = lineage(name, delay.unchained or getattr(task, "unchained", False))
        self.now, self.region = now, conf().region
        self.carries = bool(conf().context) and getattr(task, "carries_context", True)
        self.trace = propagation.tracing().capture() if conf().tracing else None
        # Neighbours are often alike in these too.
        self._after = self._at = self._expires = self._arity = object()

    def __call__(self, delay: Delay) -> NewCall:
        signature = delay.signature
        args, kwargs = signature["args"], signature["kwargs"]
        text = self.encode(args, kwargs)
        if (arity := (len(args), *kwargs)) != self._arity:
            self._shape, self._arity = self._checked_shape(len(args), *kwargs), arity
        if delay.after is not self._after or delay.at is not self._at:
            self._due = validation.due(delay.after, delay.at, self.now)
            self._after, self._at = delay.after, delay.at
        if delay.expires is not self._expires:
            self._expiry, self._expires = validation.expiry(delay.expires), delay.expires
        owner, name = delay.owned or (None, None)
        key, due = delay.key if owner is None else name, self._due
        if self.max_wait is not None:
            if key is None or delay.on_conflict != "replace":
                raise InvalidCall('max_wait needs a key, or a name, and on_conflict="replace".')
            due = min(due, self.now + self.max_wait)
        queue = self.route.queue if self.route else self._queue(args, kwargs)
        slot = None if key is None else keys.slot(key, owner)
        parent_id, trail, objection = self.lineage
        # In the order of NewCall's fields: this runs for every call of a `delay_many`.
        columns = (
            uuid7().hex, self.name, queue, text, len(text), self._shape, self.options,
            self.task is None, self.region, due, due, self.overdue, self._expiry, self.now,
            delay.key, owner, name, slot, self.max_wait, delay.attempts, self.backoff,
            parent_id, trail, PENDING, WAITING, None, None, None, None,
            context.capture() if self.carries else None, self.trace,
        )  # fmt: skip
        new = tuple.__new__(NewCall, columns)
        if objection is None:
            return new
        return new._replace(
            state=REFUSED, lane=None, wake_at=None, finished_at=self.now, reason=objection
        )

    def _checked_shape(self, count: int, *keywords: str) -> str:
        shape = registry.shape(count, *keywords)
        if self.task is not None and (misfit := registry.misfit(self.task, shape)):
            raise InvalidCall(f"The arguments do not fit {self.name}: {misfit}.")
        return shape

    def _queue(self, args: Any, kwargs: Any) -> str:
        """For a remote call, the queue of the guarded task that forwards it."""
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
    name = keys.checked("task name", signature["task"])
    if not name.isprintable():
        raise InvalidCall(f"The task name {name!r} has control characters.")
    return registry.current_name(name)


def _task(name: str) -> Task:
    task = registry.find(name)
    if task is None:
        likely = get_close_matches(name, list(registry.celery_app().tasks), n=1, cutoff=0.8)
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
