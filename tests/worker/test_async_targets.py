"""A target that returns a coroutine or a generator has not run until that has."""

import asyncio
from contextvars import ContextVar
from functools import wraps

import pytest
from celery import Task, current_task, shared_task

from cadence_app import Refused, adelay, current_call
from cadence_app.models import DelayedCall
from tests.sample.tasks import actions, labels, note, runs, started
from tests.support import HOUR, NOW, arm, raises, row, state, states

tenant = ContextVar("tenant", default=None)


async def body(task, label):
    await asyncio.sleep(0)
    started(label, retries=task.request.retries, id=task.request.id, tenant=tenant.get())
    if action := actions.get(label):
        action(task)
    return label


class Wraps(Task):
    def __call__(self, *args, **kwargs):
        started("enter")
        started(f"left with {super().__call__(*args, **kwargs)}")


class Awaits(Task):
    async def __call__(self, *args, **kwargs):
        started("enter")
        started(f"left with {await self.run(*args, **kwargs)}")


class RunsItsOwnLoop(Task):
    def __call__(self, *args, **kwargs):
        started("enter")
        started(f"left with {asyncio.run(self.run(*args, **kwargs))}")


class LooksAtResults(Task):
    def __call__(self, *args, **kwargs):
        started(f"in {self.AsyncResult.__name__}")
        started(f"left with {super().__call__(*args, **kwargs)}")


def decorated(function):
    @wraps(function)
    def wrapper(*args):
        return function(*args)

    return wrapper


def define(name, function=body, **options):
    return shared_task(name=f"async.{name}", bind=True, **options)(function)


bound = define("bound")
auto = define("auto", autoretry_for=(ValueError,), max_retries=2)
looks = define("looks", base=LooksAtResults)
outside = define("outside", base=Awaits, autoretry_for=(ValueError,))
hidden = define("hidden", decorated(body))
CUSTOM = [define(base.__name__, base=base) for base in (Wraps, Awaits, RunsItsOwnLoop)]


@shared_task
async def uses_django():
    started(await DelayedCall.objects.filter(state="running").acount(), name=current_task.name)
    await adelay(note.s("next"), after=HOUR, overdue=None)


@shared_task
async def calls_another():
    started(await bound("inner"))


@shared_task(batch_size=5)
async def in_batches(calls):
    await asyncio.sleep(0)
    for call in calls:
        started(call.args[0], call, size=len(calls))
    calls[0].refuse("no")


@shared_task
def generates():
    yield started(current_call().attempt)
    raise ValueError


@shared_task
async def generates_asynchronously():
    yield started(current_call().attempt)
    raise ValueError


@pytest.mark.parametrize("task", [bound, auto, hidden], ids=["bound", "autoretry", "decorated"])
def test_an_async_target_is_awaited_as_its_call(timeline, settings, task):
    settings.CADENCE = {"CONTEXT": {"tenant": f"{__name__}.tenant"}}
    with tenant.set("acme"):
        call = arm(task.s("a"))
    timeline.advance(HOUR)

    assert [(run.call.id, run.id, run.tenant) for run in runs] == [(call.id, str(call.id), "acme")]
    assert state(call) == "done"


def test_it_uses_the_database_and_arms_calls(timeline):
    arm(uses_django.s(), NOW)
    timeline.advance(HOUR)

    assert (labels(), runs[0].name) == ([1, "next"], uses_django.name)


@pytest.mark.parametrize(
    ("error", "starts", "end"),
    [
        (ValueError(), 2, "failed"),
        (asyncio.CancelledError(), 2, "failed"),
        (Refused(), 1, "refused"),
    ],
)
def test_what_it_raises_ends_the_attempt(timeline, error, starts, end):
    actions["a"] = raises(error)
    call = arm(bound.s("a"), NOW, attempts=2)
    timeline.advance(HOUR)

    assert (len(runs), state(call)) == (starts, end)


@pytest.mark.parametrize(
    ("task", "action"),
    [(auto, raises(ValueError())), (bound, lambda task: task.retry(countdown=5, max_retries=2))],
    ids=["autoretry_for", "retry"],
)
def test_it_follows_celerys_retry_policy(timeline, task, action):
    actions["a"] = action
    call = arm(task.s("a"), NOW, attempts=1)
    timeline.advance(HOUR)

    assert ([run.retries for run in runs], state(call)) == ([0, 1, 2], "failed")


@pytest.mark.parametrize("task", CUSTOM, ids=["wraps", "awaits", "own loop"])
def test_it_runs_once_within_a_custom_call(timeline, task):
    call = arm(task.s("a"), NOW)
    timeline.advance(HOUR)

    assert (labels(), state(call)) == (["enter", "a", "left with a"], "done")


def test_a_custom_call_that_names_a_result_is_not_taken_to_await(timeline):
    arm(looks.s("a"), NOW)
    timeline.advance(HOUR)

    assert labels() == ["in AsyncResult", "a", "left with a"]


def test_a_call_keeps_its_attempts_where_autoretry_for_cannot_see_its_error(timeline):
    actions["a"] = raises(ValueError())
    call = arm(outside.s("a"), NOW, attempts=3)
    timeline.advance(HOUR)

    assert (labels().count("a"), state(call)) == (3, "failed")


def test_a_task_that_is_called_as_a_function_still_returns_its_coroutine(timeline):
    arm(bound.s("first"), NOW)
    arm(calls_another.s())
    timeline.advance(HOUR)

    assert labels() == ["first", "inner", "inner"]
    assert asyncio.run(bound("direct")) == "direct"


def test_a_batched_target_is_awaited(timeline):
    for label in "abc":
        arm(in_batches.s(label))
    timeline.advance(HOUR)

    assert ([run.size for run in runs], states()) == ([3, 3, 3], {"done": 2, "refused": 1})


@pytest.mark.parametrize("task", [generates, generates_asynchronously], ids=["sync", "async"])
def test_a_generator_is_run_to_its_end(timeline, task):
    call = arm(task.s(), NOW, attempts=2)
    timeline.advance(HOUR)

    assert (labels(), row(call).reason) == ([1, 2], "ValueError")
