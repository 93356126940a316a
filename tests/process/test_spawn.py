import asyncio
import math
import threading
from datetime import timedelta
from functools import partial

import pytest

from cadence_app import process
from cadence_app.process import lifecycle
from harness.waiting import wait_for
from tests.sample.tasks import act, actions
from tests.support import NOW, arm, row


def test_spawn_raises_unless_the_process_is_serving():
    with pytest.raises(process.NotServing, match=r"process\.start\(\)"):
        process.spawn(print)
    lifecycle.begin("web")
    lifecycle.finish()
    with pytest.raises(process.NotServing, match="has shut down"):
        process.spawn(print)


def test_arguments_are_passed_whatever_their_names():
    seen = {}
    lifecycle.begin("web")
    process.spawn(seen.update, {"a": 1}, function=2, self=3, api_name=4)
    lifecycle.finish()
    assert seen == {"a": 1, "function": 2, "self": 3, "api_name": 4}


def test_async_work_is_awaited_and_can_be_interrupted(caplog):
    seen = []

    async def work(word):
        await asyncio.sleep(0)
        seen.append(word)
        process.sleep(math.inf)
        seen.append("slept")

    lifecycle.begin("web")
    process.spawn(partial(work, "hello"))
    lifecycle.finish()
    assert (seen, caplog.text) == (["hello"], "")


def test_a_failure_is_logged_without_the_arguments(caplog):
    lifecycle.begin("web")
    process.spawn(partial(divmod, 7654321, 0))
    lifecycle.finish()
    assert caplog.messages == ["a partial failed."]


def test_spawned_work_is_limited_and_its_places_come_free(settings):
    settings.CADENCE = {"MAX_SPAWNED": 2}
    lifecycle.begin("web")
    done = threading.Event()
    process.spawn(done.wait)
    process.spawn(done.wait)
    with pytest.raises(process.Busy, match="MAX_SPAWNED"):
        process.spawn(done.wait)
    done.set()
    wait_for(lambda: not any("Event.wait" in each.name for each in threading.enumerate()), "ends")
    ran = threading.Event()
    process.spawn(ran.set)
    assert ran.wait(30)


def test_shutdown_waits_for_what_spawned_work_spawns():
    seen = []

    def hand_on():
        try:
            process.sleep(timedelta(days=365))
        except process.Shutdown:
            process.spawn(seen.append, "second")

    lifecycle.begin("web")
    process.spawn(hand_on)
    lifecycle.finish()
    assert seen == ["second"]


def test_sleep_returns_until_the_shutdown_and_then_raises():
    process.sleep(0.001)
    lifecycle.begin("web")
    process.sleep(timedelta(milliseconds=1))
    lifecycle.interrupt()
    with pytest.raises(process.Shutdown):
        process.sleep(0)


@pytest.mark.parametrize("duration", ["5", None, -1, math.nan, timedelta(seconds=-1)])
def test_a_bad_duration_is_refused(duration):
    with pytest.raises((TypeError, ValueError), match=r"sleep\(\) got"):
        process.sleep(duration)


def test_a_call_whose_sleep_is_cut_short_is_retried(timeline):
    actions["a"] = lambda _: process.sleep(0)
    call = arm(act.s("a"), NOW)
    lifecycle.begin("worker")
    lifecycle.interrupt()
    timeline.run_due()
    actions["a"] = lambda _: None
    timeline.advance(hours=1)
    assert (row(call).state, row(call).attempt) == ("done", 2)
