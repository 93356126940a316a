"""The values of `CADENCE["CONTEXT"]`, such as a tenant."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import Context, ContextVar
from functools import cache
from typing import Any, Protocol

from django.core.exceptions import ImproperlyConfigured
from django.utils.module_loading import import_string

from cadence_app.celeryapp import payload
from cadence_app.core.conf import conf


class Carrier(Protocol):
    def capture(self) -> Any:
        """Return a value that Celery's JSON can hold, or None if there is nothing to carry."""

    def restore(self, value: Any) -> AbstractContextManager[Any]:
        """Return a context manager in which the value is set, or is unset if it is None."""


class Variable:
    def __init__(self, variable: ContextVar[Any]) -> None:
        self.variable = variable

    def capture(self) -> Any:
        try:
            return self.variable.get()
        except LookupError:
            return None

    @contextmanager
    def restore(self, value: Any) -> Iterator[None]:
        # In an empty context the variable has its default.
        with self.variable.set(Context().run(self.capture) if value is None else value):
            yield


@cache
def carrier(path: str) -> Carrier:
    found = import_string(path)
    if isinstance(found, ContextVar):
        return Variable(found)
    made: Carrier = found() if isinstance(found, type) else found
    if not all(callable(getattr(made, name, None)) for name in ("capture", "restore")):
        raise ImproperlyConfigured(f"{path} is no ContextVar, and lacks capture() or restore().")
    return made


def capture() -> str | None:
    values = {}
    for name, path in conf().context.items():
        if path and (value := carrier(path).capture()) is not None:
            values[name] = value
    return payload.encode_context(values) if values else None


def restore(texts: set[str | None], stack: ExitStack) -> None:
    """Restore the values that a run's calls carry, in the order of the setting.

    It raises if one cannot be restored, because the task must not run without it.
    """
    if len(texts) > 1:
        raise RuntimeError("The calls of this batch were armed in different contexts.")
    values, paths = payload.decode(texts.pop() or "{}"), conf().context
    if unknown := set(values) - set(paths):
        raise ImproperlyConfigured(
            f"The call carries {min(unknown)!r}, which this worker's CADENCE['CONTEXT'] lacks. "
            "Add it, or map it to None to do without it."
        )
    for name, path in paths.items():
        # A carrier is entered even with no value, or what the last run left would still be set in
        # this one.
        if path:
            stack.enter_context(carrier(path).restore(values.get(name)))
