"""Loads what `CADENCE["CONTEXT"]` names: objects that capture a value and restore it later."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import Context, ContextVar
from functools import cache
from typing import Any, Protocol

from django.core.exceptions import ImproperlyConfigured
from django.utils.module_loading import import_string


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
