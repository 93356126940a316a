"""What Celery's result backend, errbacks and events learn of calls, on real workers."""

import threading
import time
from collections import defaultdict

import pytest
from celery import Celery, signature
from celery.exceptions import TaskRevokedError, TimeLimitExceeded, WorkerLostError

from harness.deployment import ROOT
from harness.waiting import wait_for
from tests.system.support import (
    LEASE,
    NOW,
    QUICK,
    SECOND,
    aware,
    outlast,
    reaches,
    started,
    starts_by_label,
)

pytestmark = pytest.mark.system

HOOKED = {"imports": ["harness.site.hooked"]}
LINKED = {"link_error": signature("errback")}


@pytest.fixture
def broker(redis):
    """These are about Celery's workers, so one broker and database will do."""
    return redis


@pytest.fixture
def database(postgres):
    return postgres


@pytest.fixture
def app(redis):
    with Celery(broker=redis.url, backend=redis.url, set_as_current=False) as app:
        yield app


@pytest.fixture
def events(app):
    """The kinds of event that a monitor such as Flower has had, by task id."""
    seen, listening = defaultdict(list), threading.Event()

    def note(event):
        seen[event.get("uuid")].append(event["type"].removeprefix("task-"))

    with app.connection_for_read() as connection:
        receiver = app.events.Receiver(connection, handlers={"*": note})
        receiver.on_iteration = listening.set
        thread = threading.Thread(target=lambda: list(receiver.consume()))
        thread.start()
        listening.wait(30)
        yield lambda call: seen[str(call.id)]
        receiver.should_stop = True
        thread.join()


def hooks(site, label):
    return [end.detail for end in site.record.ends(label)]


def outcome(app, call):
    return app.AsyncResult(str(call.id)).get(timeout=60, propagate=False)


def test_only_the_last_lost_attempt_is_a_failure(deploy, redis, app, events):
    site = deploy(result_backend=redis.url, **HOOKED)
    site.sweeper()
    worker, caller = site.worker("--task-events"), site.caller()

    def arm(label, how, times, attempts=2, **options):
        how_often = {"attempts": attempts, "backoff": SECOND, "options": LINKED | options}
        return caller.delay("falter", label, how, times, after=NOW, **how_often)

    for how, limit, error in (("hangs", 1, TimeLimitExceeded), ("dies", None, WorkerLostError)):
        once, always = (arm(f"{how}{times}", how, times, time_limit=limit) for times in (1, 2))
        assert outcome(app, once) == f"{how}1"
        assert isinstance(outcome(app, always), error)
        wait_for(lambda: len(hooks(site, f"{how}2")) >= 2, "the hooks")  # noqa: B023
        assert "failed" not in events(once)
    lost = arm("lost", "hangs", 1, attempts=1)
    started(site.record, "lost")
    worker.kill()

    assert isinstance(outcome(app, lost), WorkerLostError)
    site.worker()
    wait_for(lambda: len(hooks(site, "lost")) >= 2 and "failed" in events(lost), "the hooks")
    assert {start.detail for start in site.record.starts()} == {"PENDING"}
    assert {
        label: hooks(site, label) for label in ("hangs1", "dies1", "hangs2", "dies2", "lost")
    } == {
        "hangs1": [],
        "dies1": [],
        "hangs2": ["errback TimeLimitExceeded", "on_failure TimeLimitExceeded"],
        "dies2": ["errback WorkerLostError", "on_failure WorkerLostError"],
        "lost": ["errback WorkerLostError", "on_failure WorkerLostError"],
    }


def test_errbacks_outlive_the_child_that_raised_and_a_slow_one_is_not_repeated(deploy):
    site = deploy(**HOOKED)
    site.sweeper()
    site.worker(concurrency=4)
    caller, options = site.caller(), {"link_error": signature("errback_that_dies")}
    for label in "dies", "slow":
        caller.delay("fail", label, after=NOW, attempts=1, options=options)
    started(site.record, "errback of dies", times=2)
    outlast(caller, 2 * LEASE)
    site.record.release("errbacks")
    wait_for(lambda: len(site.record.ends()) >= 2, "the errbacks")
    outlast(caller, 2 * LEASE)

    starts = starts_by_label(site.record)
    assert starts == {"dies": 1, "slow": 1, "errback of dies": 2, "errback of slow": 1}


def test_a_child_that_dies_after_its_success_has_done_the_call(deploy, redis, app, events):
    site = deploy(result_backend=redis.url, **HOOKED)
    site.worker("--task-events")
    caller = site.caller()
    call = caller.delay("falter", "a", "dies after", 0, after=NOW, options=LINKED)

    assert (reaches(caller, call, "done").attempt, outcome(app, call)) == (1, "a")
    wait_for(lambda: "succeeded" in events(call), "the event")
    assert hooks(site, "a") == []


def test_results_and_events_end_however_the_call_does(deploy, redis, app, events):
    site = deploy(result_backend=redis.url, worker_send_task_events=True, **HOOKED)
    caller = site.caller()
    linked = {"options": LINKED, "after": NOW}
    cancelled = caller.delay("falter", "cancelled", "", **linked)
    caller.cancel(cancelled.id)
    dropped = caller.delay("falter", "dropped", "", overdue=SECOND / 10, **linked)
    refused = caller.delay("falter", "refused", "refuses", **linked)
    unsendable = caller.delay("falter", "unsendable", "", options=LINKED, after=600 * SECOND)
    caller.overwrite(unsendable.id, options='{"serializer": "unheard-of"}')
    caller.reschedule(unsendable.id, aware(time.time()))
    site.beat()
    site.worker()
    calls = cancelled, dropped, refused, unsendable

    errors = [type(outcome(app, call)).__name__ for call in calls]
    assert errors == ["TaskRevokedError", "TaskRevokedError", "Refused", "CallFailed"]
    ends = ["revoked", "revoked", "failed", "failed"]
    wait_for(lambda: all(end in events(c) for c, end in zip(calls, ends, strict=True)), "events")
    wait_for(lambda: len(site.record.ends()) >= 3, "the hooks")
    assert hooks(site, "dropped") == [f"errback {TaskRevokedError.__name__}"]
    assert hooks(site, "refused") == ["errback Refused"]
    assert hooks(site, "unsendable") == ["on_failure CallFailed"]
    assert hooks(site, "cancelled") == []


def test_a_stale_message_shows_no_start(deploy, events):
    site = deploy(cadence=QUICK | {"DISCRETENESS": 10})
    site.worker("--task-events")
    caller = site.caller()
    moved, cancelled, kept = (caller.delay("work", label, after=3 * SECOND) for label in "abc")
    wait_for(lambda: events(moved) and events(cancelled), "the messages")
    caller.reschedule(moved.id, aware(time.time() + 600))
    caller.cancel(cancelled.id)
    wait_for(lambda: "succeeded" in events(kept) and "revoked" in events(cancelled), "the ends")
    outlast(caller, 0)

    assert [events(call) for call in (moved, cancelled, kept)] == [
        ["received"],
        ["received", "revoked"],
        ["received", "started", "succeeded"],
    ]


def test_a_worker_that_lacks_the_task_stores_no_failure(deploy, redis, app):
    site = deploy(result_backend=redis.url)
    worker, caller = site.worker(SITE_OLD_RELEASE="1"), site.caller()
    call = caller.delay("added", "call", after=NOW)
    worker.wait_for_output("unregistered task")
    wait_for(lambda: caller.row(call.id).bounces, "the call to be handed back")

    assert app.backend.get_state(str(call.id)) == "PENDING"


@pytest.mark.parametrize("pool", ["prefork", "threads", "solo", "gevent"])
def test_each_pool_awaits_a_call_and_leaves_a_foreign_header_alone(deploy, app, pool):
    site = deploy(**HOOKED)
    # gevent must patch the libraries before they are imported, so its worker starts from nothing.
    site.worker(f"--pool={pool}", **{"PYTHONPATH": str(ROOT)} if pool == "gevent" else {})
    caller = site.caller()
    calls = [caller.delay("awaits", label, 0.2, after=NOW) for label in "ab"]
    app.send_task("shows_header", ["plain"], headers={"cadence": "weekly"}, ignore_result=True)

    assert [reaches(caller, call, "done").retries for call in calls] == [1, 1]
    assert hooks(site, "a") == hooks(site, "b") == [0, 0]
    assert started(site.record, "plain")[0].detail == "weekly"
    if pool == "prefork":
        limit = {"soft_time_limit": 0.5}
        slow = caller.delay("awaits", "slow", 600, after=NOW, attempts=1, options=limit)
        assert reaches(caller, slow, "failed").reason.startswith("SoftTimeLimitExceeded")
        assert hooks(site, "slow") == [0]
