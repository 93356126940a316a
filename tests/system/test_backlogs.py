"""Backlogs on real workers. Order and counts show punctuality here, and the benchmark times it."""

import signal
from collections import Counter

import pytest
from celery import Celery, signature
from redis import Redis

from harness.waiting import wait_for
from tests.system.support import (
    NOW,
    QUICK,
    SECOND,
    labelled,
    once_each,
    reaches,
    settled,
    started,
    starts_by_label,
)

pytestmark = pytest.mark.system


@pytest.fixture
def sliced(deploy):
    def sliced(cadence=QUICK, **celery):
        env = {"SITE_SLICES": "always"}
        return deploy(cadence, env=env, imports=["harness.site.observed"], **celery)

    return sliced


def test_a_backlog_runs_in_slices_and_others_pass_it(sliced):
    site = sliced()
    caller, backlog = site.caller(), [(label, "dawdles") for (label,) in labelled(600)]
    caller.delay_many("brief", backlog, after=NOW)
    site.sweeper()
    wait_for(lambda: caller.states() == {"queued": 600}, "the backlog")
    caller.delay("brief", "partition", partition="other", after=NOW)
    caller.delay("work", "task", after=NOW)
    caller.send_plain("work", "plain")
    site.worker()

    assert settled(caller) == {"done": 602}
    starts = site.record.starts()
    assert starts_by_label(site.record) == once_each([*backlog, ["partition"], ["task"], ["plain"]])
    assert {"partition", "task", "plain"} <= {start.label for start in starts[:300]}
    assert sum(start.sliced for start in starts) > 300


def test_a_call_that_kills_its_process_every_time_fails_alone(sliced):
    site = sliced()
    caller = site.caller()
    calls = [(label, "dies" * (label == "call-110")) for (label,) in labelled(120)]
    caller.delay_many("brief", calls, after=NOW, attempts=2, backoff=SECOND)
    site.sweeper()
    site.worker(concurrency=1)

    assert settled(caller) == {"done": 119, "failed": 1}
    assert [start.sliced for start in site.record.starts("call-110")] == [True, False]
    assert max(starts_by_label(site.record).values()) == 2


class TestOnOnePair:
    @pytest.fixture
    def broker(self, redis):
        return redis

    @pytest.fixture
    def database(self, postgres):
        return postgres

    def test_a_backlog_that_nobody_takes_fills_no_broker_and_delays_no_other_queue(
        self, sliced, redis
    ):
        server = Redis.from_url(redis.url)
        server.config_set("maxmemory", "8mb")
        site = sliced()
        caller = site.caller()
        site.beat()
        site.worker()
        caller.delay_many("brief", labelled(40_000), options={"queue": "idle"}, after=3 * SECOND)
        other = caller.delay("work", "other", after=3 * SECOND)
        reaches(caller, other, "done")
        wait_for(lambda: caller.states().get("queued") == 40_000, "the backlog", interval=1)
        assert 0 < server.llen("idle") < 100

        assert caller.cancel_all(id__in=caller.ids(39_900)) == 39_900
        site.worker("--queues=idle")
        assert settled(caller) == {"done": 101, "cancelled": 39_900}

    @pytest.mark.parametrize("pool", ["prefork", "threads"])
    def test_calls_that_turn_slow_spread_over_all_children(self, sliced, pool):
        site = sliced({"DISCRETENESS": 300})  # No sweep comes to help.
        caller = site.caller()
        workers = [site.worker(f"--pool={pool}") for _ in range(2)]
        calls = [(label, "hangs" * (n >= 600)) for n, (label,) in enumerate(labelled(640))]
        caller.delay_many("brief", calls, after=NOW)
        sweep_once(site)
        slow = {label for label, how in calls if how}
        wait_for(lambda: len(slow & {*starts_by_label(site.record)}) == 2 * len(workers), "four")
        site.record.release("all")

        assert settled(caller) == {"done": 640}
        assert {start.attempt for start in site.record.starts()} == {1}

    def test_the_calls_of_a_stopping_worker_go_to_an_idle_one(self, sliced):
        site = sliced({"DISCRETENESS": 300, "LEASE": 600})
        caller, busy = site.caller(), site.worker(concurrency=1)
        caller.delay("hold", "long", after=NOW)
        sweep_once(site)
        started(site.record, "long")
        held = [caller.delay("work", f"held{n}", after=n * SECOND) for n in range(3)]
        sweep_once(site)
        wait_for(lambda: busy.output().count("] received") >= 4, "the messages")
        site.worker()
        busy.send(signal.SIGTERM)

        for call in held:
            reaches(caller, call, "done")
        assert busy.running

    def test_a_crowd_does_not_wait_for_a_busy_worker_of_another_queue(self, sliced):
        site = sliced({"DISCRETENESS": 300})
        caller = site.caller()
        site.worker("--queues=slow", concurrency=1)
        caller.delay("hold", "long", options={"queue": "slow"}, after=NOW)
        sweep_once(site)
        started(site.record, "long")
        caller.delay_many("brief", labelled(150), after=15 * SECOND)
        site.worker()

        wait_for(lambda: caller.states().get("done") == 150, "the crowd")

    def test_an_open_transaction_that_holds_sent_calls_holds_up_no_other(self, sliced):
        site = sliced({"DISCRETENESS": 5, "LEASE": 600})
        caller, holder = site.caller(), site.caller()
        for step in range(10):
            caller.delay_many("brief", labelled(100, step), after=(7 + step / 10) * SECOND)
        site.sweeper()
        wait_for(lambda: "pending" not in caller.states(), "the messages")
        assert caller.states()["sent"] >= 100
        holder.begin()
        holder.cancel_all()
        site.worker()
        other = caller.delay("brief", "other", after=9 * SECOND, partition="other")
        reaches(caller, other, "done")
        holder.rollback()

        assert settled(caller) == {"done": 1001}

    def test_a_slice_and_a_message_look_the_same_to_a_task(self, sliced, redis):
        """The first attempt of each kind of call runs both ways, and what follows is compared."""
        site = sliced(result_backend=redis.url, task_soft_time_limit=2)
        caller, worker = site.caller(), site.worker(concurrency=1)
        site.sweeper()
        links = {"link": signature("observed_link"), "link_error": signature("observed_errback")}
        how = {"options": links | {"headers": {"shop": "north"}}, "attempts": 2, "backoff": NOW}
        kinds = ["returns", "retries", "fails", "hangs"]
        caller.delay_many("observed", [(kind, kind) for kind in kinds], after=NOW, **how)
        settled(caller)
        as_messages = {kind: story(site, kind, redis) for kind in kinds}
        for kind in kinds:
            crowd = [(f"filler{n}", "returns") for n in range(150)]
            crowd[140] = f"{kind} in a slice", kind
            caller.delay_many("observed", crowd, after=NOW, **how)
            settled(caller)

            assert site.record.starts(f"{kind} in a slice")[0].sliced
            assert story(site, f"{kind} in a slice", redis) == as_messages[kind]
        assert not any(start.sliced for k in kinds for start in site.record.starts(k))
        linked = {"returns": 1 + 150 + 3 * 149, "retries": 2}
        wait_for(lambda: Counter(e.detail for e in site.record.ends("links")) == linked, "links")
        assert worker.running

    @pytest.mark.parametrize("given", ["in the settings", "on the command line"])
    def test_a_hard_time_limit_ends_a_call_in_a_slice_and_not_early(self, sliced, given):
        in_settings = given == "in the settings"
        site = sliced(task_time_limit=2 if in_settings else None)
        caller = site.caller()
        worker = site.worker(*[] if in_settings else ["--time-limit=2"], concurrency=1)
        calls = [(label, "hangs" * (label == "call-140")) for (label,) in labelled(150)]
        caller.delay_many("brief", calls, after=NOW, backoff=SECOND)
        site.sweeper()

        assert settled(caller) == {"done": 150}
        assert starts_by_label(site.record) == once_each(calls) + Counter(["call-140"])
        assert site.record.starts("call-140")[0].sliced
        assert "Hard time limit (3.2s) exceeded for cadence_app.drain" in worker.output()

    @pytest.mark.parametrize("need", ["events", "tasks per child", "rate limit", "revoke"])
    def test_what_only_the_main_process_does_still_happens(self, sliced, redis, need):
        site = sliced()
        flags = {"events": ["--task-events"], "tasks per child": ["--max-tasks-per-child=60"]}
        caller = site.caller()
        site.sweeper()
        site.worker(*flags.get(need, []))
        caller.delay_many("brief", labelled(150), after=600 * SECOND)
        with Celery(broker=redis.url, set_as_current=False) as app:
            if need == "rate limit":
                app.control.rate_limit("brief", "500/s", reply=True, limit=1, timeout=30)
            if need == "revoke":
                app.control.revoke(str(caller.ids(1)[0]), reply=True, limit=1, timeout=30)
        caller.run_all_now()

        revoked = {"done": 149, "cancelled": 1}
        assert settled(caller) == (revoked if need == "revoke" else {"done": 150})
        assert not any(start.sliced for start in site.record.starts())


def sweep_once(site):
    """A commit sends nothing if the broker is slow to answer."""
    assert site.manage("cadence", "sweep").wait() == 0


def story(site, label, redis):
    """All that a call's task was told, without its label."""
    starts = site.record.starts(label)
    with Celery(backend=redis.url, set_as_current=False) as app:
        result = app.AsyncResult(starts[0].detail["id"])
        wait_for(result.ready, "the result")
        end = result.state, type(result.result)
    wait_for(lambda: site.record.ends(label)[-1].detail == "task_postrun", "the last signal")
    requests = [start.detail["request"] | {"args": None} for start in starts]
    return requests, [each.detail for each in site.record.ends(label)], end
