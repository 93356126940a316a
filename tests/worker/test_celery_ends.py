"""Celery's result backend and errbacks learn of the ends that its tracer does not see."""

import os
import threading
from contextlib import contextmanager

import pytest
from celery import Task, shared_task
from celery.backends.cache import CacheBackend
from celery.exceptions import Reject, TaskRevokedError
from kombu.exceptions import EncodeError

from cadence_app import Delay, Refused, cancel, delay_many, runtime
from cadence_app.brokers.memory import MemoryBroker
from cadence_app.celeryapp import ends, registry
from cadence_app.core import clock
from cadence_app.dispatch import celery_ends, result_backend
from cadence_app.dispatch.live import LiveRuntime
from cadence_app.dispatch.send import reject
from cadence_app.models import DelayedCall
from cadence_app.storage import statements
from cadence_app.worker.background import background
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
    if action := actions.get("errback"):
        action(request)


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


class Recording(LiveRuntime):
    """A real sweep's way to report, with its messages kept. A timeline's own stores no results."""

    def __init__(self):
        super().__init__()
        self.broker = MemoryBroker()

    def publish(self, messages):
        return self.broker.send(messages)


def sweep_ends():
    """Report as a sweep does, and return the messages that it sends."""
    with runtime.override(live := Recording()):
        live.report_ends("default")
    return live.broker.messages


def take(message):
    """Run a message as a worker would, and return the messages that it sends."""
    with runtime.override(live := Recording()):
        registry.find(message.task).run(*message.body[0])
    background.flush()
    return live.broker.messages


def report():
    """Sweep, take all the messages, and return how many ends that has settled."""
    before, messages = owed(), sweep_ends()
    while messages:
        messages += take(messages.pop(0))
    return before - owed()


def drain_the_backends_thread():
    result_backend._thread(os.getpid()).executor.submit(int).result(30)


def failed(signature, **options):
    call = arm(signature, **options)
    statements.reject("default", now=clock.now(), reason="No", ids=[str(call.id)], version=0)
    return call


@pytest.fixture(autouse=True)
def pages_have_no_deadline(monkeypatch):
    monkeypatch.setattr(celery_ends, "PAGE_SECONDS", 600)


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
        patch.setattr(result_backend, "TIMEOUT_SECONDS", 0.05)
        patch.setattr(backend, "store_result", lambda *_, **__: gate.wait(30))
        assert (report(), owed(), told()) == (0, 1, [])
        gate.set()
        drain_the_backends_thread()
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


def test_the_sweep_calls_no_hook_and_of_two_messages_one_does(timeline, backend):
    call = failed(linked(note.s("a")))
    first = sweep_ends()
    assert (stored(call), told(), sweep_ends()) == ("FAILURE", [], [])
    timeline.jump(MINUTE)  # The queue is behind.
    for message in (both := first + sweep_ends()):
        take(message)

    assert (len(both), told(), owed()) == (2, [("errback", "CallFailed")], 0)


def test_a_slow_hook_keeps_its_lease(timeline):
    def slow(_):
        for _ in range(5):
            timeline.jump(20 * SECOND)
            background.flush()  # This stands for the worker's thread.
            asked_again.extend(sweep_ends())

    asked_again, actions["errback"] = [], slow
    failed(linked(note.s("a")))

    assert (report(), asked_again, len(told())) == (1, [], 1)


def test_a_hook_that_kills_its_process_is_called_again_but_not_for_ever(timeline):
    actions["errback"] = raises(SystemExit())
    failed(linked(note.s("a")))
    for _ in range(6):
        for message in sweep_ends():
            with pytest.raises(SystemExit):
                take(message)
        timeline.jump(6 * MINUTE)

    assert (len(told()), owed()) == (4, 0)


def test_a_replay_withdraws_hooks_that_are_on_their_way(timeline):
    call = failed(linked(note.s("a")))
    [message] = sweep_ends()
    DelayedCall.objects.replay()
    take(message)

    assert (told(), state(call)) == ([], "pending")


class Gone:
    def capture(self):
        return actions.get("tenant")

    @contextmanager
    def restore(self, value):
        if value:
            raise Refused("The tenant is gone.")
        yield


def test_a_context_that_is_gone_costs_only_its_own_hooks(timeline, backend, settings):
    settings.CADENCE = {"CONTEXT": {"tenant": f"{__name__}.Gone"}}
    actions["tenant"] = "deleted"
    gone = failed(linked(note.s("a")))
    del actions["tenant"]
    other = failed(linked(note.s("b")))

    assert (report(), stored(gone), stored(other)) == (2, "FAILURE", "FAILURE")
    assert [run.id for run in runs] == [str(other.id)]


def test_a_result_that_cannot_be_stored_holds_up_no_other(timeline, backend, monkeypatch):
    calls, store = [failed(note.s(label)) for label in "abc"], backend.store_result

    def choosy(task_id, *args, **kwargs):
        assert task_id != str(calls[0].id)
        store(task_id, *args, **kwargs)

    monkeypatch.setattr(backend, "store_result", choosy)
    assert (report(), list(map(stored, calls))) == (2, ["PENDING", "FAILURE", "FAILURE"])


def test_a_failure_goes_before_many_cancels_which_need_no_other_sweep(
    timeline, backend, monkeypatch
):
    monkeypatch.setattr(celery_ends, "PAGE", 4)
    delay_many(Delay(note.s(str(n)), after=HOUR, overdue=None) for n in range(10))
    DelayedCall.objects.cancel()
    timeline.jump(SECOND)
    call = failed(note.s("a"))
    messages = sweep_ends()
    assert (stored(call), owed()) == ("FAILURE", 8)
    while messages:
        messages += take(messages.pop())

    assert owed() == 0


def test_deleting_calls_revokes_their_results(timeline, backend):
    cancelled, waiting, kept = (arm(note.s(label)) for label in "abc")
    cancel(cancelled.id)
    with runtime.override(Recording()):
        DelayedCall.objects.exclude(pk=kept.id).delete()
    drain_the_backends_thread()

    assert [stored(c) for c in (cancelled, waiting, kept)] == ["REVOKED", "REVOKED", "PENDING"]


def test_an_errback_sees_the_calls_headers_and_priority(timeline):
    actions["errback"] = (requests := []).append
    failed(linked(note.s("a").set(headers={"shop": "north"}, priority=3, parent_id="p")))
    report()

    [request] = requests
    assert (request.headers, request.shop) == ({"shop": "north"}, "north")
    assert (request.delivery_info["priority"], request.parent_id) == (3, "p")


def test_a_worker_that_is_lost_after_it_stored_a_success_has_done_the_call(timeline, backend):
    call = arm(linked(hooked.s("a")), NOW)
    timeline.sweep()
    assert start_and_die(timeline, timeline.messages[0])
    backend.mark_as_done(str(call.id), "paid")
    timeline.advance(HOUR)

    assert (state(call), stored(call), runs) == ("done", "SUCCESS", [])


def test_work_that_is_done_calls_no_errback_if_its_result_is_lost(timeline, backend, monkeypatch):
    def mark_as_done(*_, **__):
        raise EncodeError("The result is not JSON.")

    monkeypatch.setattr(backend, "mark_as_done", mark_as_done)
    actions["a"] = lambda _: None
    call = arm(linked(hooked.s("a")), NOW)
    timeline.advance(HOUR)

    assert (state(call), told()) == ("done", [("on_failure", "EncodeError")])
