"""Does under gevent what `async_to_sync` does elsewhere. Only a gevent worker imports this.

Greenlets share one real thread, where a running event loop would make Django refuse all their
queries. So the loop gets a real thread, and its `sync_to_async` comes back to the task's greenlet.
"""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor, Future
from contextvars import copy_context
from functools import partial
from typing import Any

from asgiref.sync import AsyncToSync
from gevent import get_hub
from gevent.queue import Queue
from gevent.threadpool import ThreadPool


class GreenletExecutor(Executor):
    """Takes work from any thread, for the greenlet that calls `serve`."""

    def __init__(self) -> None:
        self._jobs = Queue()
        self._post = partial(get_hub().loop.run_callback_threadsafe, self._jobs.put)

    def submit(self, work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        self._post((future, partial(work, *args, **kwargs)))
        return future

    def stop(self, *_: Any) -> None:
        self._post(StopIteration)

    def serve(self) -> None:
        for future, work in self._jobs:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(work())
                except Exception as error:
                    future.set_exception(error)


def run(function: Callable[[], Awaitable[Any]], cancel: Callable[[], None]) -> Any:
    """Return what the function's coroutine does. If gevent interrupts the wait, `cancel` it."""
    executor, thread = GreenletExecutor(), ThreadPool(1)
    outcome: Future[Any] = Future()

    async def main() -> None:
        executors: dict[Any, Any] = AsyncToSync.loop_thread_executors
        executors[loop := asyncio.get_running_loop()] = executor
        try:
            outcome.set_result(await function())
        except BaseException as error:  # gevent would print it, were it to end the thread.
            outcome.set_exception(error)
        finally:
            del executors[loop]

    thread.spawn(copy_context().run, asyncio.run, main()).rawlink(executor.stop)
    try:
        executor.serve()
    except BaseException:  # The hard time limit is a `gevent.Timeout`.
        cancel()
        executor.serve()
        raise
    finally:
        thread.kill()
    return outcome.result()
