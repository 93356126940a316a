"""`@periodic` and `@pulse`: schedules that are declared in code, on a task."""

from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from types import FunctionType
from typing import Any, NamedTuple, TypedDict, Unpack

from celery import Task

from cadence_app.calls import keys
from cadence_app.core import tenants, validation
from cadence_app.core.conf import RULES
from cadence_app.core.errors import InvalidCall
from cadence_app.dispatch.scheduler import declared
from cadence_app.schedules import timing
from cadence_app.schedules.terms import (
    Identity,
    MissedPolicy,
    OverlapPolicy,
    ScheduleOptions,
    ValidatedOptions,
    check,
    draft,
)
from cadence_app.storage.schedule_rows import ScheduleRow


class RetryOptions(TypedDict, total=False):
    attempts: int
    backoff: timedelta


class Declaration(NamedTuple):
    #: Celery's lazy proxy for the task. Reading it while tasks are being imported would finalise
    #: the app too early.
    task: Any
    key: str | None
    region: int | None
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    terms: ValidatedOptions

    def row(self, rank: int) -> ScheduleRow:
        if not isinstance(self.task, Task):
            raise InvalidCall(f"It is on {self.task!r:.80}, which is not a task.")
        key = self.key or self.task.name
        identity = Identity(keys.slot(key, str(rank), b"declared"), key)
        signature = self.task.signature(self.args, self.kwargs)
        return draft(signature, identity, self.terms)._replace(
            region=rank, context=None, tenant=tenants.nobody()
        )


def periodic[T](
    *,
    missed: MissedPolicy,
    overlap: OverlapPolicy,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    key: str | None = None,
    region: int | None = None,
    **terms: Unpack[ScheduleOptions],
) -> Callable[[T], T]:
    """Call the task below as `schedule()` would, for as long as the code says so.

    The schedule runs in each region, or only in `region`. A second schedule on the same task needs
    a `key`.
    """
    if not isinstance(args, list | tuple) or not isinstance(kwargs, Mapping | None):
        raise InvalidCall("Give args as a list, such as args=[7], and kwargs as a dict.")
    return _declare(key, region, args, kwargs or {}, check(missed, overlap, **terms))


def pulse[T](
    *,
    cycle: timedelta,
    intervals: int,
    key: str | None = None,
    region: int | None = None,
    **retries: Unpack[RetryOptions],
) -> Callable[[T], T]:
    """Cut each `cycle` into equal `intervals`, and call the task below once in each.

    The task is given `n`, the number of intervals, and `i`, from 0 to n - 1. Cycles count from the
    epoch.
    """
    if unknown := set(retries) - set(RetryOptions.__annotations__):
        raise TypeError(f"A pulse takes no {', '.join(sorted(unknown))}.")
    terms = check("latest", "skip", timing.pulsing(cycle, intervals), **retries)
    return _declare(key, region, (), {"n": intervals, "i": 0}, terms)


def _declare[T](
    key: str | None,
    region: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    terms: ValidatedOptions,
) -> Callable[[T], T]:
    is_rank, rank = RULES["REGION"]
    if region is not None and not is_rank(region):
        raise InvalidCall(f"region is {region!r:.80}. Give {rank}.")
    key = None if key is None else validation.name("key", key)

    def declare(task: T) -> T:
        if type(task) is FunctionType:
            raise InvalidCall(
                f"{task!r} is not a task yet. Put @periodic or @pulse above @shared_task."
            )
        declared.declarations.append(Declaration(task, key, region, args, kwargs, terms))
        return task

    return declare
