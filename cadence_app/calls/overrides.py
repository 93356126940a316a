"""Runs a call through a task's own `apply_async` and an application's own `send_task`.

They run as the call is armed, where `apply_async(eta=...)` would run them. What they hand on to
Celery is stored instead of being sent.
"""

import logging
from collections.abc import Callable
from contextvars import ContextVar
from copy import copy
from datetime import datetime
from functools import cache, partial
from types import FunctionType, MethodType
from typing import Any

from celery import Celery, Task
from celery.canvas import Signature
from django.db import connections

from cadence_app import patches
from cadence_app.celeryapp import registry
from cadence_app.core.errors import InvalidCall
from cadence_app.storage.inserts import NewCall

log = logging.getLogger(__name__)

#: The option that holds the `expires` of an override, since a caller's signature may set none.
EXPIRES = "expires_by_override"
BYPASS = "declare the task with bypass_apply_async=True, so that Cadence does not call the override"


class CallId(str):
    """A task id that marks its message as a call's, even if an override sends it much later."""

    __slots__ = ()


class Arming:
    """One call on its way through the overrides."""

    def __init__(
        self, name: str, call_id: str, due: datetime, draft: Callable[[Signature], NewCall]
    ) -> None:
        self.name, self.draft = name, draft
        self.fixed = {"task_id": CallId(call_id), "eta": due, "countdown": None}
        self.new: NewCall | None = None

    def take(self, name: str, options: dict[str, Any]) -> None:
        """Check the call here, so that an override which has taken a lock sees any error."""
        if name != self.name or self.new:
            raise self.refusal("sends another task in its place, or sends it twice")
        for option, value in self.fixed.items():
            if options.pop(option, None) not in (None, value):
                raise self.refusal(f"sets {option}, which Cadence decides", "Leave it as given")
        if (expires := options.pop("expires", None)) is not None:
            options[EXPIRES] = expires
        args, kwargs = options.pop("args", None), options.pop("kwargs", None)
        self.new = self.draft(Signature(name, args, kwargs, options))

    def refusal(self, why: str, fix: str = "Delay a task that calls it") -> InvalidCall:
        return InvalidCall(
            f"{self.name} cannot be armed, as an override of apply_async {why}. {fix}, or {BYPASS}."
        )


_arming: ContextVar[Arming | None] = ContextVar("cadence_arming", default=None)


def exist(name: str, task: Task | None, arming: bool) -> bool:
    """Return whether the call has an override to go through. Raises if that cannot be called."""
    app_class: type = type(registry.celery_app())
    on_app = _overrides(app_class, Celery, "send_task") and not registry.is_own(name)
    if arming:
        return on_app or _is_on_task(task)
    # What an override adds to one message, such as an id, must not be stored for every occurrence.
    why = "which cannot be called for each call that a schedule arms"
    if _is_on_task(task):
        fix = "Schedule a plain task that calls it, or"
        raise InvalidCall(f"{name} overrides apply_async, {why}. {fix} {BYPASS}.")
    if on_app and not getattr(task, "bypass_apply_async", False):
        fix = "To schedule it" if task else "Schedule a local task that sends it, and"
        raise InvalidCall(
            f"{name} is sent by {app_class.__name__}.send_task, {why}. {fix} {BYPASS}."
        )
    return False


def _is_on_task(task: Task | None) -> bool:
    return (
        task is not None
        and (
            _overrides(task.__class__, Task, "apply_async")
            # A test's mock in this place is no override.
            or isinstance(task.__dict__.get("apply_async"), (FunctionType, MethodType, partial))
        )
        and not getattr(task, "bypass_apply_async", False)
    )


@cache
def _overrides(kind: type, base: type, method: str) -> bool:
    """A wrapper on Celery's own class, such as Sentry's, does not count."""
    return next(each for each in kind.__mro__ if method in vars(each)) is not base


def run(
    name: str,
    task: Task | None,
    signature: Signature,
    call_id: str,
    due: datetime,
    draft: Callable[[Signature], NewCall],
) -> NewCall:
    """Return what `draft` makes of the signature that comes out of the overrides."""
    for option in ("task_id", "eta", "countdown", "expires"):
        if signature.options.get(option) is not None:
            return draft(signature)  # It raises the error that any such signature gets.
    if (outer := _arming.get()) and outer.name == name:
        raise outer.refusal("arms it again", "Remove the override")
    patches.install_in_caller(is_wanted=_is_wanted, take=_take)
    arming = Arming(name, call_id, due, draft)
    options = {key: copy(value) for key, value in signature.options.items()}
    options |= {"task_id": arming.fixed["task_id"], "eta": due}
    send = task.apply_async if task and _is_on_task(task) else None
    send = send or partial(registry.celery_app().send_task, name)
    hooks = {each: len(each.run_on_commit) for each in connections.all()}
    with _arming.set(arming):
        send(tuple(signature.args), dict(signature.kwargs), **options)
        if arming.new is None:
            _send_without_waiting(hooks)
    if arming.new is None:
        raise InvalidCall(
            f"{name} cannot be armed, as an override of apply_async sent nothing. If it skips "
            f"duplicates, give the call a key, and {BYPASS}."
        )
    return arming.new


def _send_without_waiting(hooks: dict[Any, int]) -> None:
    """Call the hook by which an override waits for the commit, as the call will in any case.

    `hooks` has each connection's count from before. Among several, nothing tells which one sends.
    """
    added = []
    for connection, count in hooks.items():
        added += connection.run_on_commit[count:]
        del connection.run_on_commit[count:]
    if len(added) == 1:
        added[0][1]()


def _is_wanted(name: str, task_id: Any) -> bool:
    arming = _arming.get()
    return isinstance(task_id, CallId) or (arming is not None and arming.name == name)


def _take(name: str, options: dict[str, Any]) -> str:
    if arming := _arming.get():
        arming.take(name, options)
        return str(arming.fixed["task_id"])
    log.error("%s was not sent, as its apply_async sent it after arming had ended.", name)
    return str(options["task_id"])
