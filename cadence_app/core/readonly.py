"""`read_only()`: a stretch of code in which calls cannot be armed or changed."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from inspect import iscoroutinefunction
from typing import Any, cast

from cadence_app.core.errors import ReadOnly

_depth: ContextVar[int] = ContextVar("cadence_read_only", default=0)


def require_writable(action: str) -> None:
    if _depth.get():
        raise ReadOnly(
            f"Cannot {action} inside read_only(). Do it outside the block or, "
            "under ReadOnlyMiddleware, in a request other than GET or HEAD."
        )


class read_only:
    """A context manager, and a decorator for plain and async functions."""

    def __init__(self, *mistake: object) -> None:
        if mistake:
            raise TypeError("As a decorator it needs its parentheses: @read_only().")

    def __enter__(self) -> None:
        _depth.set(_depth.get() + 1)

    def __exit__(self, *_: object) -> None:
        _depth.set(_depth.get() - 1)

    def __call__[F: Callable[..., Any]](self, function: F) -> F:
        def plain(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        async def awaited(*args: Any, **kwargs: Any) -> Any:
            with self:
                return await function(*args, **kwargs)

        return cast(F, wraps(function)(awaited if iscoroutinefunction(function) else plain))
