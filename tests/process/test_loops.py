import asyncio
import threading
import time
from contextvars import ContextVar
from datetime import timedelta
from itertools import pairwise

import pytest
from django.utils import translation
from django.utils.asyncio import async_unsafe

from cadence_app import process
from cadence_app.process import lifecycle
from harness.waiting import wait_for

OFTEN = timedelta(milliseconds=5)
HOUR = timedelta(hours=1)


def test_steps_run_in_order_and_then_the_loops():
    seen = []
    process.loop(every=HOUR)(lambda: seen.append("loop"))
    process.before(lambda: seen.append("first"))
    process.before(lambda: seen.append("second"))
    lifecycle.begin("web")
    wait_for(lambda: len(seen) == 3, "the loop")
    assert seen == ["first", "second", "loop"]


def test_nothing_runs_after_a_failing_step(caplog):
    seen = []
    process.before(lambda: 1 / 0)
    process.before(lambda: seen.append("step"))
    process.loop(every=HOUR, final=True)(lambda: seen.append("loop"))
    with pytest.raises(SystemExit, match="3"):
        lifecycle.begin("web")
    lifecycle.finish()
    assert seen == []
    assert "ZeroDivisionError" in caplog.text


def test_a_step_may_use_the_orm_although_an_event_loop_is_running():
    seen = []
    process.before(async_unsafe(lambda: seen.append("query")))

    async def load():
        lifecycle.begin("web")

    asyncio.run(load())
    assert seen == ["query"]


@pytest.mark.parametrize("error", [ValueError, SystemExit])
def test_a_loop_goes_on_after_an_exception(caplog, error):
    @process.loop(every=OFTEN)
    def fail():
        raise error("no luck")

    lifecycle.begin("web")
    wait_for(lambda: len(caplog.records) >= 2, "two rounds")
    assert "fail failed." in caplog.records[1].getMessage()
    assert caplog.records[1].exc_info[0] is error


def test_a_round_inherits_nothing_from_the_one_before():
    left, seen = ContextVar("left", default=None), []

    @process.loop(every=OFTEN)
    def litter():
        seen.append((left.get(), translation.get_language()))
        left.set("over")
        translation.activate("de")

    lifecycle.begin("web")
    wait_for(lambda: len(seen) >= 2, "two rounds")
    assert set(seen) == {(None, "en-us")}


def test_rounds_that_a_slow_one_missed_are_not_made_up():
    starts = []

    @process.loop(every=timedelta(seconds=0.05))
    def slow_at_first():
        starts.append(time.monotonic())
        if len(starts) == 1:
            time.sleep(0.5)

    lifecycle.begin("web")
    wait_for(lambda: len(starts) >= 7, "seven rounds")
    gaps = [later - earlier for earlier, later in pairwise(starts[:7])]
    assert gaps[0] >= 0.5
    assert sum(gaps[1:]) >= 0.15


def test_a_loop_declared_after_the_start_begins_at_once():
    lifecycle.begin("web")
    ran = threading.Event()
    process.loop(every=timedelta(days=365))(ran.set)
    assert ran.wait(30)


def test_a_step_declared_after_the_start_is_refused():
    lifecycle.begin("web")
    with pytest.raises(RuntimeError, match=r"Import tests\.process\.test_loops in the ready"):
        process.before(lambda: None)


@pytest.mark.parametrize("kind", ["web", "worker"])
def test_only_keeps_a_loop_to_one_kind_of_process(kind):
    seen = set()
    for only in ("web", "worker", None):
        process.loop(every=HOUR, final=True, only=only)(lambda only=only: seen.add(only))
    lifecycle.begin(kind)
    lifecycle.finish()
    assert seen == {kind, None}


def test_only_a_final_loop_has_a_round_at_shutdown():
    seen = []
    process.loop(every=HOUR, final=True)(lambda: seen.append("final"))
    process.loop(every=HOUR)(lambda: seen.append("plain"))
    lifecycle.begin("web")
    wait_for(lambda: len(seen) == 2, "the first rounds")
    lifecycle.finish()
    lifecycle.finish()
    assert seen[2:] == ["final"]


def test_a_process_that_declares_nothing_gains_no_thread():
    threads = set(threading.enumerate())
    lifecycle.begin("worker")
    assert set(threading.enumerate()) <= threads


def test_start_before_django_is_set_up_says_where_it_belongs(monkeypatch):
    monkeypatch.setattr("django.apps.apps.ready", False)
    with pytest.raises(RuntimeError, match="after get_wsgi_application"):
        process.start()


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({}, TypeError, "needs the keyword every"),
        ({"every": 30}, TypeError, "every=30. Give a timedelta"),
        ({"every": timedelta()}, ValueError, "positive"),
        ({"every": -HOUR}, ValueError, "positive"),
        ({"every": HOUR, "final": "no"}, TypeError, "True or False"),
        ({"every": HOUR, "only": "celery"}, ValueError, '"web" or "worker"'),
    ],
)
def test_a_bad_option_is_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        process.loop(**arguments)


def test_loop_without_its_parentheses_is_refused():
    with pytest.raises(TypeError, match=r"such as @loop\(every="):
        process.loop(lambda: None)


@pytest.mark.parametrize("take", [process.before, process.loop(every=HOUR), process.spawn])
@pytest.mark.parametrize(
    ("function", "message"),
    [(None, "without calling it"), (lambda: (yield), "generator"), (lambda pk: None, "'pk'")],
)
def test_what_could_never_run_is_refused(take, function, message):
    with pytest.raises(TypeError, match=message):
        take(function)
