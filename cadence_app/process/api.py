"""What a project's code calls: `before`, `loop`, `spawn` and `sleep`."""

import time
from collections.abc import Callable
from datetime import timedelta
from typing import get_args

from cadence_app.process import declared, lifecycle
from cadence_app.process.declared import Kind, Loop
from cadence_app.process.errors import NotServing
from cadence_app.process.work import Work


def before[F: Callable[[], object]](function: F) -> F:
    """Run the function in each serving process, before any loop, request or task.

    If it raises, none of those runs.
    """
    work = Work("@before", function)
    if lifecycle.current:
        raise RuntimeError(
            f"@before got {work.name} after this process had started, too late to check anything. "
            f"Import {function.__module__} in the ready() of your AppConfig."
        )
    declared.steps.append(work)
    return function


def loop[F: Callable[[], object]](
    *mistake: object,
    every: timedelta | None = None,
    final: bool = False,
    only: Kind | None = None,
) -> Callable[[F], F]:
    """Run the function in each serving process, at start-up and then `every` so often.

    `final` adds a round at shutdown, after the last request or task. `only` keeps it to web
    servers or to Celery workers.
    """
    example = "such as @loop(every=timedelta(seconds=30))"
    if mistake or every is None:
        raise TypeError(f"@loop needs the keyword every, {example}.")
    if not isinstance(every, timedelta):
        raise TypeError(f"@loop got every={every!r}. Give a timedelta, {example}.")
    if every <= timedelta():
        raise ValueError(f"@loop got every={every!r}. Give a positive timedelta, {example}.")
    if not isinstance(final, bool):
        raise TypeError(f"@loop got final={final!r}. Give True or False.")
    if only not in (None, *get_args(Kind)):
        raise ValueError(f'@loop got only={only!r}. Give "web" or "worker", or leave it out.')

    def declare(function: F) -> F:
        new = Loop(
            work=Work("@loop", function), seconds=every.total_seconds(), final=final, only=only
        )
        declared.loops.append(new)
        if lifecycle.current:
            lifecycle.current.add(new)
        return function

    return declare


def spawn[**P](function: Callable[P, object], /, *args: P.args, **kwargs: P.kwargs) -> None:
    """Start the function now, on a thread that this process waits for at shutdown."""
    work = Work("spawn()", function, *args, **kwargs)
    if not lifecycle.current:
        raise NotServing(
            f"Cannot spawn {work.name}: this process is not serving, so nothing would wait for it. "
            "A web server needs process.start() in wsgi.py or asgi.py, and a test needs "
            "cadence_app.process.testing.serving(). Elsewhere, call the function directly."
        )
    lifecycle.current.spawn(work)


def sleep(duration: float | timedelta) -> None:
    """Wait, but raise `Shutdown` as soon as the process is shutting down.

    `sleep(0)` checks for that without waiting.
    """
    pause = to_seconds("sleep()", duration)
    if lifecycle.current:
        lifecycle.current.sleep(pause)
    else:
        time.sleep(pause)


def to_seconds(api_name: str, duration: float | timedelta) -> float:
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if not isinstance(seconds, int | float):
        raise TypeError(f"{api_name} got {duration!r}. Give a timedelta or a number of seconds.")
    if not seconds >= 0:
        raise ValueError(f"{api_name} got {duration!r}. Give zero or more.")
    return seconds
