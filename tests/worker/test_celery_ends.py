"""Celery's result backend and errbacks learn of the ends that its tracer does not see."""

import threading

import pytest
from celery import Task, shared_task
from celery.backends.cache import CacheBackend
from celery.exceptions import Reject, TaskRevokedError

from cadence_app import Refused, cancel, runtime
from cadence_app.celeryapp import ends
from cadence_app.dispatch import celery_ends
from cadence_app.dispatch.celery_ends import report_ends
from cadence_app.dispatch.live import LiveRuntime
from cadence_app.dispatch.send import reject
from cadence_app.models import DelayedCall
from cadence_app.storage import statements
from project.celery import app
from tests.sample.tasks import act, actions, note, runs, started
from tests.support import (
    HOUR,
    MINUTE,
    NOW,
    SECOND,
    arm,
    raises,
    rolled_back,
    start_and_die,
    state,
)


@shared_task
def errback(request, error, traceback):
    started("errback", id=request.id, args=request.args, error=type(error).__name__)


class Hooks(Task):
    def on_failure(self, error, task_id, args, kwargs, info):
        started("on_failure", id=task_id, args=args, error=type(error).__name__)


@shared_task(base=Hooks, bind=True)
def hooked(self, label):
    actions[label](self)


@shared_task(ignore_result=True)
def ignored():
    pass


def linked(signature):
    return signature.set(link_error=errback.s())


def told():
    return [(run.label, run.error) for run in runs if hasattr(run, "error")]


def owed():
    return DelayedCall.objects.filter(lane=None, wake_at__isnull=False).count()


def report():
    """Report as a real sweep does. A timeline's own stores no results."""
    with runtime.override(LiveRuntime()):
        return report_ends("default")


@pytest.fixture
def backend(monkeypatch):
    backend = CacheBackend(app, backend="memory")
    monkeypatch.setattr(app, "backend_cls", "cache+memory://")
    monkeypatch.setattr(app, "_backend_cache", backend)
    ends._are_watched.cache_clear()
    yield backend
    ends._are_watched.cache_clear()


def stored(call):
    return app.backend.get_task_meta(str(call.id), cache=False)["status"]


CANCELS = {
    "id": lambda call: cancel(call.id),
    "key": lambda call: cancel(key="k"),
    "queryset": lambda call: DelayedCall.objects.cancel(),
}


@pytest.mark.parametrize("how", CANCELS)
def test_a_cancel_revokes_the_result_later_and_calls_no_errback(timeline, backend, how):
    call = arm(linked(note.s("a")), key="k")
    CANCELS[how](call)
    assert stored(call) == "PENDING"

    assert (report(), report(), owed(), told()) == (1, 0, 0, [])
    with pytest.raises(TaskRevokedError, match="cancelled"):
        app.AsyncResult(str(call.id)).get(timeout=5)


def test_a_cancel_that_is_rolled_back_or_too_late_tells_nothing(timeline, backend):
    running, waiting = arm(note.s("a"), NOW), arm(note.s("b"))
    timeline.sweep()
    start_and_die(timeline, timeline.messages[0])
    cancel(running.id)
    with rolled_back():
        cancel(waiting.id)

    assert (report(), stored(running), stored(waiting)) == (0, "PENDING", "PENDING")


@pytest.mark.parametrize("how", CANCELS)
def test_without_a_backend_a_cancel_or_drop_leaves_the_sweep_nothing_to_do(timeline, how):
    late = arm(note.s("late").set(queue="other"), NOW, overdue=SECOND)
    timeline.jump(MINUTE)
    statements.drop("default", now=timeline._now, ids=[str(late.id)])
    CANCELS[how](call := arm(note.s("a").set(queue="other"), key="k"))

    assert (state(late), state(call), owed()) == ("dropped", "cancelled", 0)


def test_an_ignored_result_is_not_stored(timeline, backend):
    calls = [arm(ignored.s()), arm(note.s("a").set(ignore_result=True))]
    DelayedCall.objects.cancel()
    report()

    assert ([stored(call) for call in calls], owed()) == (["PENDING", "PENDING"], 0)


def test_a_call_that_is_replayed_first_is_not_reported(timeline, backend):
    call = arm(linked(note.s("a")), NOW)
    reject("default", [str(call.id)], 0, "It cannot be sent")
    DelayedCall.objects.replay()

    assert (report(), stored(call), told()) == (0, "PENDING", [])


def test_a_report_outlasts_a_result_backend_that_hangs(timeline, backend, monkeypatch):
    call = arm(linked(note.s("a")), NOW)
    reject("default", [str(call.id)], 0, "It cannot be sent")
    gate = threading.Event()
    with monkeypatch.context() as patch:
        patch.setattr(celery_ends, "TIMEOUT_SECONDS", 0.05)
        patch.setattr(backend, "store_result", lambda *_, **__: gate.wait(30))
        assert (report(), owed(), told()) == (0, 1, [])
        gate.set()
    timeline.jump(MINUTE)

    assert (report(), stored(call), told()) == (1, "FAILURE", [("errback", "CallFailed")])


def test_a_drop_calls_the_errback_once_with_the_calls_arguments(timeline):
    call = arm(linked(hooked.s("a")), NOW, overdue=SECOND)
    timeline.jump(MINUTE)
    timeline.advance(HOUR)
    timeline.advance(HOUR)

    assert told() == [("errback", "TaskRevokedError")]
    assert (runs[0].id, runs[0].args) == (str(call.id), ["a"])


def test_a_refusal_calls_the_errback(timeline):
    actions["a"] = raises(Refused("no"))
    arm(linked(hooked.s("a")), NOW)
    timeline.advance(HOUR)

    assert told() == [("errback", "Refused")]


def test_a_refusal_by_the_loop_guard_calls_the_errback(timeline):
    actions["a"] = lambda _: arm(linked(act.s("a")), NOW)
    arm(act.s("a"), NOW)
    timeline.advance(HOUR)

    assert told() == [("errback", "Refused")]


def test_a_lost_worker_calls_the_hooks_after_the_last_attempt_only(timeline):
    call = arm(linked(hooked.s("a")), NOW, attempts=2)
    for _ in range(2):
        assert told() == []
        while not timeline.messages:
            timeline.jump(15 * SECOND)
            timeline.sweep()
        timeline.jump(15 * SECOND)
        assert start_and_die(timeline, timeline.messages[0])
    timeline.advance(HOUR)

    assert state(call) == "failed"
    assert told() == [("errback", "WorkerLostError"), ("on_failure", "WorkerLostError")]


def retry_after_a_cancel(task):
    cancel(task.request.id)
    task.retry(exc=KeyError())


@pytest.mark.parametrize(
    ("action", "error"),
    [
        (raises(ValueError()), "ValueError"),
        (raises(Reject(requeue=True)), "CallFailed"),
        (retry_after_a_cancel, "KeyError"),
    ],
    ids=["raises", "rejects", "retries in vain"],
)
def test_the_last_attempt_calls_the_hooks_once(timeline, action, error):
    actions["a"] = action
    arm(linked(hooked.s("a")), NOW, attempts=2)
    timeline.advance(HOUR)

    assert told() == [("errback", error), ("on_failure", error)]
