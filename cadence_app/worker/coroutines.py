"""Runs the body of a target that returns a coroutine or a generator, which Celery would discard.

A coroutine runs through asgiref, as an async view does under WSGI. So it has an event loop of its
own, sees the run's context variables, and reaches the database through the task's own thread.
"""

import asyncio
import concurrent.futures
import inspect
import re
import signal
import sys
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from asgiref.sync import async_to_sync
from billiard.pool import SIG_SOFT_TIMEOUT, soft_timeout_sighandler
from celery import Task
from celery._state import _task_stack
from celery.exceptions import SoftTimeLimitExceeded

from cadence_app import patches
from cadence_app.worker.run import current_run
lazy from cadence_app.worker import green

UNSTARTED = (CoroutineType, GeneratorType, AsyncGeneratorType)
#: The names by which a function shows that it deals with coroutines, such as `asyncio`.
HANDLES_COROUTINES = re.compile(
    "(?<!apply_)async(?!_?result)|await|corout|until_complete|anyio|trio", re.IGNORECASE
)

_is_awaiting: ContextVar[bool] = ContextVar("cadence_awaiting", default=False)


def awaits_for_itself(task: Task) -> bool:
    """Return whether the task's own `__call__` expects a coroutine from `run`, and must get one."""
    calls = [vars(base).get("__call__") for base in type(task).__mro__]
    return any(
        inspect.iscoroutinefunction(call) or HANDLES_COROUTINES.search(" ".join(code.co_names))
        for call in map(inspect.unwrap, filter(None, calls))
        if (code := getattr(call, "__code__", None))
    )


def install(task: Task) -> None:
    if awaits_for_itself(task):
        patches.install_around_call(task, call=_call_to_end)
    else:
        patches.install_around_run(task, run=partial(_run_to_end, task))


def _call_to_end(original: Callable[..., Any], task: Task, /, *args: Any, **kwargs: Any) -> Any:
    run = current_run.get()
    if run and run.task is task and inspect.iscoroutinefunction(getattr(task, "_orig_run", None)):
        # The coroutine is awaited outside `autoretry_for`, which so never sees its exception.
        run.celery_decides = bool(task.request.retries)
    return _run_to_end(task, original, task, *args, **kwargs)


def _run_to_end(task: Task, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a function of the task. If that is a call's own run, finish what it leaves unstarted."""
    result = original(*args, **kwargs)
    if not isinstance(result, UNSTARTED):
        return result
    run = current_run.get()
    # Code that calls the task as a function gets what that function returns.
    if run is None or run.task is not task or len(task.request_stack) > 1 or _is_awaiting.get():
        return result
    if isinstance(result, GeneratorType):
        return list(result)
    with _is_awaiting.set(True):
        return _await(task, _collect(result) if isinstance(result, AsyncGeneratorType) else result)


async def _collect(items: AsyncIterator[Any]) -> list[Any]:
    return [item async for item in items]


def _await(task: Task, awaitable: Awaitable[Any]) -> Any:
    request, limit = task.request, SoftLimit()

    async def as_the_task() -> Any:
        # Celery keeps these for each thread, and the event loop has a thread of its own.
        _task_stack.push(task)
        task.request_stack.push(request)
        try:
            limit.watch()
            result = await awaitable
            # An `async def __call__` may return what `run` did without awaiting it.
            return await result if isinstance(result, CoroutineType) else result
        except asyncio.CancelledError as error:
            # This is no `Exception`, so Celery would take it for the end of the process.
            cause = SoftTimeLimitExceeded if limit.passed else concurrent.futures.CancelledError
            raise cause() from error
        finally:
            task.request_stack.pop()
            _task_stack.pop()

    if (monkey := sys.modules.get("gevent.monkey")) and monkey.is_module_patched("threading"):
        return green.run(as_the_task, limit.cancel)
    with limit.cancelling():
        return async_to_sync(as_the_task)()


class SoftLimit:
    """Cancels the coroutine at the soft time limit.

    billiard would raise in the thread that waits, and the coroutine would go on beside its retry.
    """

    def __init__(self) -> None:
        self.passed = False
        self._running: asyncio.Task[Any] | None = None

    def watch(self) -> None:
        self._running = asyncio.current_task()
        if self.passed:
            self.cancel()

    def cancel(self, *_: Any) -> None:
        self.passed = True
        if self._running:
            with suppress(RuntimeError):  # The loop has just closed.
                self._running.get_loop().call_soon_threadsafe(self._running.cancel)

    @contextmanager
    def cancelling(self) -> Iterator[None]:
        in_child = (
            SIG_SOFT_TIMEOUT
            and threading.current_thread() is threading.main_thread()
            and signal.getsignal(SIG_SOFT_TIMEOUT) is soft_timeout_sighandler
        )
        if in_child:
            signal.signal(SIG_SOFT_TIMEOUT, self.cancel)
        try:
            yield
        finally:
            if in_child:
                signal.signal(SIG_SOFT_TIMEOUT, soft_timeout_sighandler)
