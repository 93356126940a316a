"""One piece of the user's work: checking it, and running it apart from all other work."""

import inspect
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import Context
from typing import Any

from asgiref.sync import async_to_sync
from django.core.cache import close_caches
from django.db import Error, connections

from cadence_app.process.errors import Shutdown

log = logging.getLogger("cadence_app.process")


class Work:
    """A function and its arguments. `api_name` names what it was given to, for error messages."""

    def __init__(
        self, api_name: str, function: Callable[..., object], /, *args: Any, **kwargs: Any
    ) -> None:
        if not callable(function):
            raise TypeError(f"{api_name} got {function!r}. Give it a function, without calling it.")
        self.function, self.args, self.kwargs = function, args, kwargs
        try:
            self.name = f"{function.__module__}.{function.__qualname__}"
        except AttributeError:
            # The repr is not used, because that of a partial shows its arguments, which do not
            # belong in a log.
            self.name = f"a {type(function).__name__}"
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(
                f"{api_name} got {self.name}, a generator, whose body would never run. "
                "Remove its yield."
            )
        try:
            # A decorator may supply arguments that the function under it asks for.
            inspect.signature(function, follow_wrapped=False).bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{api_name} cannot call {self.name}: {error}.") from None
        except ValueError:
            pass  # Some built-in functions have no signature.

    def call(self) -> None:
        result = self.function(*self.args, **self.kwargs)
        if inspect.isawaitable(result):
            # Unlike asyncio.run, async_to_sync runs queries on this thread and its connections.
            async_to_sync(_wait_for)(result)

    def run(self) -> bool:
        """Call the function in an empty context, and return whether it ran to its end.

        The thread must be one of Cadence's, because its connections are closed afterwards.
        """
        try:
            Context().run(self._call_and_clean_up)
        except Shutdown:
            return False
        except BaseException:
            log.exception("%s failed.", self.name)
            return False
        return True

    def _call_and_clean_up(self) -> None:
        try:
            self.call()
        finally:
            for connection in connections.all(initialized_only=True):
                with suppress(Error):
                    connection.close()
            close_caches()


async def _wait_for(result: Awaitable[object]) -> None:
    await result
