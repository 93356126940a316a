"""A backlog stays in the table, and workers take it in slices and in turns."""

from collections import Counter
from types import SimpleNamespace

import pytest
from celery import shared_task

from cadence_app import (
    Delay,
    InvalidCall,
    Refused,
    cancel,
    delay_many,
    health,
    reschedule,
    schedule,
)
from cadence_app.celeryapp import registry
from cadence_app.dispatch import drains, recovery, sweep, window
from cadence_app.health.backlogs import backlogs
from cadence_app.models import DelayedCall
from cadence_app.storage import selection
from cadence_app.worker import drain, drain_requests, pace
from cadence_app.worker.background import background
from cadence_app.worker.slices import Slice
from tests.backlogs import SLICE, WINDOW, drain_and_die, drain_messages, drain_once, small_window
from tests.costs import statements
from tests.observability.carriers import as_tenant
from tests.sample.tasks import act, actions, batch, labels, note, runs, started
from tests.support import HOUR, MINUTE, NOW, SECOND, arm, raises, row, state, states


@shared_task(time_limit=7)
def limited(label):
    started(label)


@pytest.fixture(autouse=True)
def _small_window(monkeypatch):
    small_window(monkeypatch)


def crowd(prefix, count, task=note, after=NOW, options=None, **more):
    names = [f"{prefix}{number:02}" for number in range(count)]
    more = {"overdue": None, "after": after, **more}
    delay_many(Delay(task.s(name).set(**options or {}), **more) for name in names)
    return names


def call_of(label):
    return DelayedCall.objects.get(payload__contains=f'"{label}"')


def own_messages(timeline):
    return [each for each in timeline.messages if each.task not in registry.CHORES]


def test_a_crowd_costs_the_broker_a_few_messages_and_runs_once(timeline):
    names = crowd("a", 40)
    timeline.sweep()
    timeline.sweep()
    assert (states(), len(timeline.messages)) == ({"queued": 40}, drains.COUNT)
    timeline.run_due()

    assert (sorted(labels()), states()) == (names, {"done": 40})
    assert not DelayedCall.objects.filter(shelf__isnull=False).exists()


def test_calls_that_fit_are_ordinary_messages_beside_a_backlog(timeline):
    crowd("a", 40)
    crowd("other task", 1, task=limited)
    timeline.sweep()
    crowd("other partition", 1, after=SECOND, partition="b")
    timeline.sweep()

    assert [each.body[0] for each in own_messages(timeline)] == [
        ["other task00"],
        ["other partition00"],
    ]


@pytest.mark.parametrize("later", [NOW, SECOND])
def test_a_crowd_that_is_not_due_hides_no_other_call(timeline, monkeypatch, later):
    monkeypatch.setattr(window, "PAGE", 10)
    crowd("a", 80, after=5 * SECOND)
    arm(note.s("b").set(queue="other"), 5 * SECOND + later)
    timeline.sweep()
    assert states() == {"pending": 80, "sent": 1}
    timeline.advance(5 * SECOND + later)

    assert states() == {"done": 81}
    assert {run.at - run.call.due_at for run in runs} == {NOW}


def test_a_queue_that_nobody_consumes_gets_only_its_window(committing):
    for number in range(20):
        arm(note.s(number), NOW)

    assert states() == {"sent": WINDOW, "queued": 20 - WINDOW}
    assert len(committing.messages) == WINDOW + drains.COUNT


def test_large_arguments_wait_in_the_table(timeline, monkeypatch):
    monkeypatch.setattr(window, "BYTES", 50_000)
    for second in range(1, 7):
        arm(note.s(str(second) * 20_000), second * SECOND)
    timeline.sweep()
    assert len(own_messages(timeline)) == 2
    timeline.jump(MINUTE)
    timeline.run_due()

    assert sorted(labels()) == [str(second) * 20_000 for second in range(1, 7)]


def test_tasks_and_partitions_take_turns_each_oldest_first(timeline):
    for number in range(9):
        for partition in "pq":
            arm(note.s(f"{partition}{number}"), number * SECOND, partition=partition)
        arm(act.s(f"t{number}"), number * SECOND)
        actions[f"t{number}"] = lambda _: None
    timeline.jump(MINUTE)
    timeline.sweep()
    for _ in range(4):
        drain_once(timeline)
    assert Counter(label[0] for label in labels()) == {"t": 2 * SLICE, "p": SLICE, "q": SLICE}
    timeline.run_due()

    for group in "pqt":
        assert [each for each in labels() if each[0] == group] == [f"{group}{n}" for n in range(9)]


def test_small_partitions_share_a_slice(timeline):
    for partition in "abcdefg":
        arm(note.s(partition), NOW, partition=partition)
    timeline.sweep()
    drain_once(timeline)

    assert labels() == ["a", "b", "c"]


def test_the_tenant_is_the_default_partition(timeline, settings):
    settings.CADENCE = {"CONTEXT": {"t": "tests.observability.carriers.tenant"}, "TENANT": "t"}
    for tenant in "ab":
        with as_tenant(tenant):
            crowd(tenant, 9)
    timeline.sweep()
    drain_once(timeline), drain_once(timeline)

    assert [label[0] for label in labels()] == ["a"] * SLICE + ["b"] * SLICE


@pytest.mark.parametrize(("driver", "first"), [("amqp", "9"), ("redis", "1")])
def test_priority_goes_first_in_the_brokers_own_order(timeline, monkeypatch, driver, first):
    monkeypatch.setattr("cadence_app.celeryapp.routing.driver", lambda _: driver)
    for priority in (1, 9):
        crowd(str(priority), 9, options={"priority": priority})
    timeline.sweep()
    assert {each.priority for each in timeline.messages} == {int(first)}
    timeline.run_due()

    assert [label[0] for label in labels()[:9]] == [first] * 9


def test_a_partition_is_checked_stored_and_passed_on(timeline):
    with pytest.raises(InvalidCall, match="partition is 7"):
        arm(note.s("a"), partition=7)
    arm(note.s("a"), key="k", partition="old")
    assert row(arm(note.s("a"), key="k", partition="new")).partition == "new"
    schedule(note.s("b"), key="s", every=MINUTE, missed="drop", overlap="skip", partition="É ")
    timeline.advance(MINUTE)

    assert DelayedCall.objects.get(state="done").partition == "É "


def test_a_cancelled_backlog_leaves_the_queue_free(timeline):
    crowd("a", 40)
    timeline.sweep()
    assert DelayedCall.objects.cancel() == 40
    for _ in range(drains.COUNT):
        drain_once(timeline)

    assert (timeline.messages, runs) == ([], [])


def test_a_queued_call_can_be_cancelled_moved_or_replaced(timeline):
    crowd("a", 9)
    arm(note.s("old"), NOW, key="k")
    timeline.sweep()
    assert cancel(call_of("a00").id)
    assert reschedule(call_of("a01").id, after=HOUR)
    arm(note.s("new"), HOUR, key="k")
    timeline.run_due()
    assert labels() == [f"a0{number}" for number in range(2, 9)]
    timeline.advance(HOUR)

    assert sorted(labels()[7:]) == ["a01", "new"]


def test_overdue_is_checked_before_each_call_of_a_slice(timeline):
    names = crowd("a", 9, task=act, overdue=MINUTE)
    actions[names[0]] = lambda _: timeline.jump(2 * MINUTE)
    timeline.run_due()

    assert (labels(), states()) == (names[:1], {"done": 1, "dropped": 8})
    assert call_of(names[1]).attempt == 0


def overrun(_):
    background.flush()  # This stands for the worker's thread, when the slice's time is up.


def test_what_a_slow_call_holds_up_goes_back_and_uses_no_attempt(timeline):
    names, seen = crowd("a", 9, task=act), {}
    actions.update(dict.fromkeys(names, lambda _: None))

    def slow(task):
        seen["answer"] = cancel(call_of(names[1]).id)
        overrun(task)
        seen["states"] = states()

    actions[names[0]] = slow
    timeline.run_due()

    assert seen == {"answer": False, "states": {"running": 1, "queued": 8}}
    assert (sorted(labels()), {run.call.attempt for run in runs}) == (names, {1})


def test_a_call_whose_key_is_armed_again_stays_in_its_slice(timeline):
    actions["slow"] = lambda task: (arm(note.s("new"), HOUR, key="k"), overrun(task))
    arm(act.s("slow"), NOW)
    old = arm(act.s("old"), NOW, key="k")
    actions.update(dict.fromkeys(["old", *crowd("a", 5, task=act)], lambda _: None))
    timeline.advance(HOUR)

    assert (state(old), labels()[:2], labels()[-1]) == ("done", ["slow", "old"], "new")


def test_the_calls_of_a_lost_slice_count_an_attempt_and_then_start_alone(timeline):
    names = crowd("a", 9, attempts=2)
    timeline.sweep()
    lost = drain_and_die(timeline)
    assert not cancel(lost[0].id)
    timeline.advance(HOUR)

    assert (sorted(labels()), states()) == (names, {"done": 9})
    assert Counter(run.call.attempt for run in runs) == {2: SLICE, 1: 9 - SLICE}


def test_a_call_of_a_lost_slice_does_not_begin_past_its_overdue(timeline):
    crowd("a", 9, overdue=10 * SECOND)
    timeline.sweep()
    drain_and_die(timeline)
    timeline.advance(HOUR)

    assert states() == {"done": 9 - SLICE, "dropped": SLICE}


def test_a_call_that_is_known_to_have_begun_is_retried_past_its_overdue(timeline):
    names = crowd("a", 9, task=act, overdue=SECOND)
    actions.update(dict.fromkeys(names, lambda _: None))
    actions[names[0]] = raises(ValueError())
    timeline.advance(HOUR)

    assert labels().count(names[0]) == 5


@pytest.mark.parametrize(
    "how",
    [{"attempts": 1}, {"task": limited}, {"options": {"soft_time_limit": 3}}, "slow"],
    ids=["last attempt", "the task's time limit", "the call's time limit", "slow"],
)
def test_what_a_slice_cannot_run_gets_messages_within_the_window(timeline, monkeypatch, how):
    monkeypatch.setattr(Slice, "run", lambda *_, **__: pytest.fail("It ran in a slice."))
    if how == "slow":
        monkeypatch.setattr(pace, "is_quick", lambda _: False)
    names = crowd("a", 30, **{} if how == "slow" else how)
    timeline.sweep()
    for _ in range(drains.COUNT):
        drain_once(timeline)
    assert len(own_messages(timeline)) == WINDOW
    timeline.advance(MINUTE)

    assert sorted(labels()) == names


def test_a_call_with_a_routing_key_of_its_own_is_never_run_by_another_queues_worker(timeline):
    crowd("a", 9, options={"exchange": "other", "routing_key": "elsewhere"})
    timeline.sweep()

    assert [each.routing_key for each in timeline.messages] == ["elsewhere"] * 9


def test_a_batched_target_takes_whole_batches(timeline):
    names = crowd("a", 60, task=batch)
    timeline.sweep()
    assert states() == {"queued": 60}
    timeline.run_due()

    assert (sorted(labels()), {run.size for run in runs}) == (names, {batch.batch_size})


@pytest.mark.parametrize("fate", ["lost", "repeated"])
def test_drain_messages_are_only_hints(timeline, fate):
    names = crowd("a", 40)
    timeline.sweep()
    timeline.messages[:] = [] if fate == "lost" else [*timeline.messages] * 3
    timeline.advance(85 * SECOND)

    assert sorted(labels()) == names


def test_a_new_generation_of_drain_messages_retires_the_last(timeline):
    crowd("a", 99)
    for _ in range(3):
        timeline.jump(SECOND)
        timeline.sweep()
        for _ in range(3 * drains.COUNT):
            drain_once(timeline)

    assert len(drain_messages(timeline)) == drains.COUNT


def test_lost_messages_that_are_too_late_use_up_no_probe(timeline, monkeypatch):
    monkeypatch.setattr(window, "MESSAGES", 100)
    crowd("late", 4, overdue=SECOND)
    arm(note.s("fifth"), SECOND)
    timeline.sweep()
    timeline.messages.clear()
    timeline.advance(85 * SECOND)

    assert (labels(), states()) == (["fifth"], {"dropped": 4, "done": 1})
    assert not recovery.may_be_needed("default", 0)


def test_health_samples_each_queues_backlog(timeline, monkeypatch):
    monkeypatch.setitem(backlogs.__globals__, "SAMPLE", 10)
    crowd("a", 30)
    crowd("b", 8, options={"queue": "other"})
    timeline.sweep()
    timeline.jump(MINUTE)
    timeline.sweep()

    found = {(each.queue, each.calls, each.capped) for each in backlogs("default")}
    assert found == {("celery", 10, True), ("other", 8, False)}
    assert {each.calls for each in backlogs("default", exact=True)} == {30, 8}
    assert [each.code for each in health.problems()] == ["undrained_queue"] * 2
    assert health.status().counts["queued"] == 38
    monkeypatch.setattr(selection, "RANGE", 7)
    parts = selection.in_ranges(DelayedCall.objects.filter(queue="celery"))
    assert [part.count() for part in parts] == [7, 7, 7, 7, 2, 0]


@pytest.mark.parametrize(("waited", "count"), [(NOW, SLICE), (30 * SECOND, 25)])
def test_a_drain_that_waited_behind_other_tasks_takes_more(timeline, monkeypatch, waited, count):
    small_window(monkeypatch, 100)
    monkeypatch.setattr(drain, "SHARE", 1 / 6)
    monkeypatch.setitem(pace._latest, "note", (0.1, 1))
    crowd("a", 101, attempts=1)
    timeline.sweep()
    timeline.jump(waited)
    drain_once(timeline)

    assert len(own_messages(timeline)) == count


def test_the_messages_of_large_calls_keep_to_the_windows_bytes(timeline, monkeypatch):
    small_window(monkeypatch, 100)
    monkeypatch.setattr(window, "BYTES", 100_000)
    crowd("a" * 20_000, 20, attempts=1)
    timeline.sweep()
    for _ in range(drains.COUNT):
        drain_once(timeline)

    assert len(own_messages(timeline)) == drains.COUNT


def test_lost_messages_that_fill_the_window_hold_up_no_other_call(timeline):
    crowd("lost", WINDOW, attempts=1)
    timeline.sweep()
    timeline.messages.clear()
    arm(note.s("new"), NOW, attempts=1, overdue=SECOND)
    timeline.run_due()

    assert labels() == ["new"]


def test_a_backlog_follows_its_task_to_another_queue(timeline, celery_conf):
    celery_conf(task_routes={"note": {"queue": "old"}})
    names = crowd("a", 9)
    timeline.sweep()
    celery_conf(task_routes={"note": {"queue": "new"}})
    timeline.jump(61 * SECOND)
    timeline.sweep()
    timeline.messages[:] = [each for each in timeline.messages if each.routing_key == "new"]
    timeline.run_due()

    assert sorted(labels()) == names


def test_a_second_crowd_is_not_kept_waiting_by_the_first(timeline, monkeypatch):
    monkeypatch.setattr(window, "PAGE", 10)
    crowd("a", 90)
    crowd("b", 9, after=SECOND, options={"queue": "other"})
    timeline.jump(SECOND)
    sweep.sweep(in_parts=True)
    assert states() == {"queued": 19, "pending": 80}
    for _ in range(9):
        [sequel] = [each for each in timeline.messages if each.task == registry.SWEEP]
        timeline.deliver(sequel)

    assert (states(), timeline.messages) == ({"queued": 99}, drain_messages(timeline))


def test_calls_that_expire_on_their_shelf_are_dropped_together(timeline):
    crowd("a", 40, overdue=SECOND, attempts=1)
    timeline.sweep()
    timeline.jump(MINUTE)
    drain_once(timeline)

    assert states() == {"dropped": 40}


def test_a_batch_of_one_that_refuses_is_not_tried_again(timeline):
    names = crowd("a", 8 * batch.batch_size + 1, task=batch)
    actions[names[-1]] = raises(Refused())
    timeline.advance(HOUR)

    assert (labels().count(names[-1]), call_of(names[-1]).state) == (1, "refused")


def test_a_task_that_is_mixed_into_a_crowd_is_queued_with_it(timeline):
    crowd("a", 40)
    crowd("b", WINDOW - 1, task=limited)
    timeline.sweep()

    assert states() == {"queued": 40 + WINDOW - 1}


def test_the_late_calls_of_a_slice_are_dropped_in_one_statement(timeline, monkeypatch):
    monkeypatch.setattr(pace, "size", lambda *_: 40)
    crowd("a", 1, partition="a")
    crowd("b", 30, partition="b", overdue=SECOND)
    timeline.sweep()
    timeline.jump(MINUTE)

    assert len(statements(lambda: drain_once(timeline))) < 30
    assert states() == {"done": 1, "dropped": 30}


def test_a_drain_that_no_child_takes_is_held_longer_each_time(timeline, monkeypatch):
    monkeypatch.setattr(drain_requests, "_needs_messages", lambda _: False)
    task = worker = SimpleNamespace(time_limit=None, soft_time_limit=None)
    crowd("a", 9)
    timeline.sweep()
    holds = []
    for _ in range(5):
        unstarted = {"type": registry.DRAIN, "eta": None, "time_start": None, "request_dict": {}}
        request = SimpleNamespace(args=timeline.messages.pop().body[0], task=task, **unstarted)
        drain_requests.received(SimpleNamespace(task_buckets={}, controller=worker), request)
        holds.append(drain_requests.notes_in(request.request_dict).hold)
        background.flush()

    assert holds == [0.25, 0.5, 1, 2, 2]
