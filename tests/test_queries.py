"""What each hot path costs the database."""

from uuid import uuid4

import pytest
from django.db import connection

from cadence_app import Delay, cancel, delay_many, reschedule
from cadence_app.dispatch.sweep import Sweep
from cadence_app.models import DelayedCall
from tests.backlogs import SLICE, drain_once, small_window
from tests.costs import _ask, analyse, scans, statements
from tests.sample.models import Document
from tests.sample.tasks import batch, fail, note
from tests.support import DAY, HOUR, MONGODB, NOW, arm, states

calls = DelayedCall.objects


@pytest.fixture(autouse=True)
def _nothing_is_staged(monkeypatch):
    """Leave out MongoDB's look for a staged `delay_many`. A process makes ten a second at most."""
    if MONGODB:
        quiet = "cadence_app.storage.backends.mongodb.staging._quiet_until"
        monkeypatch.setattr(quiet, {"default": float("inf")})
        # On a busy machine a write could run out of time, and be sent again.
        monkeypatch.setattr("cadence_app.storage.backends.mongodb.writes.TIMEOUT_MS", 30_000)


def expect(counts, in_one_step, mysql, mongodb):
    assert counts == {"mysql": mysql, "mongodb": mongodb}.get(connection.vendor, in_one_step)


def arm_many(count, after=HOUR, task=note, keyed=False):
    return delay_many(
        Delay(task.s(n), after=after, overdue=None, key=f"k:{n}" if keyed else None)
        for n in range(count)
    )


def sweep():
    Sweep("default", lambda: False).run(unless_recent=True)


def test_arming_and_changing_one_call_take_few_statements(committing):
    document, call = Document.objects.create(), arm(note.s(0))
    key = f"new:{call.id}"
    paths = [
        lambda: arm(note.s(1)),
        lambda: arm(note.s(1), key=key),
        lambda: arm(note.s(2), key=key, max_wait=DAY),
        lambda: arm(note.s(3), key=key, on_conflict="keep"),
        lambda: reschedule(call.id, after=DAY),
        lambda: reschedule(key=key, after=DAY),
        lambda: cancel(call.id),
        lambda: cancel(key=key),
        lambda: document.delays.arm(note.s(1), name=key, after=HOUR, overdue=None),
        lambda: document.delays.cancel(key),
    ]
    counts = [len(statements(path)) for path in paths]
    expect(
        counts,
        [1] * 10,
        mysql=[1, 4, 4, 4, 1, 4, 1, 4, 4, 4],
        mongodb=[1, 2, 1, 1, 1, 1, 1, 2, 2, 2],
    )


def test_a_near_call_adds_only_its_claim(committing):
    expect(len(statements(lambda: arm(note.s(1), NOW))), 2, mysql=3, mongodb=2)


@pytest.mark.parametrize("count", [10, 100])
def test_bulk_paths_take_the_same_statements_at_any_size(timeline, count):
    Document.objects.bulk_create(Document() for _ in range(count))
    keyed = calls.filter(key__startswith="k:")
    paths = [
        lambda: arm_many(count),
        lambda: arm_many(count, keyed=True),
        calls.run_now,
        keyed.cancel,
        lambda: keyed.update(state="failed", wake_at=None) and calls.replay(),
        Document.objects.all().delete,
    ]
    counts = [len(statements(path)) for path in paths]
    expect(counts, [1, 1, 1, 1, 3, 2], mysql=[1, 3, 4, 4, 7, 2], mongodb=[1, 2, 1, 2, 6, 3])


def test_a_sweep_takes_the_same_statements_for_two_calls_as_for_hundreds(timeline):
    sweep()
    counts = []
    for due in (0, 2, 900):
        arm_many(due, NOW)
        timeline.jump(seconds=3)
        counts.append(len(statements(sweep)))
    expect(counts, [8, 10, 10], mysql=[8, 11, 11], mongodb=[9, 12, 12])


@pytest.mark.parametrize(("task", "count"), [(note, 1), (batch, 3)])
def test_a_run_takes_a_start_and_a_finish(timeline, task, count):
    arm_many(count, NOW, task)
    timeline.sweep()
    taken = len(statements(lambda: timeline.deliver(timeline.messages[0])))
    expect(taken, 2, mysql=4, mongodb=2 if count == 1 else 5)
    assert states() == {"done": count}


@pytest.mark.parametrize("analysed", [False, True])
def test_no_path_reads_the_calls_that_it_is_not_about(committing, analysed):
    document = Document.objects.create()
    arm_many(5000, keyed=True)
    calls.cancel()
    arm_many(5000, DAY, keyed=True)
    if analysed:
        analyse()
    call = arm(note.s("due"), HOUR, key="due")
    arm(fail.s("retried"), HOUR, key="retried")
    committing.jump(HOUR)
    paths = {
        "sweep": sweep,
        "run": lambda: [committing.deliver(message) for message in committing.messages.copy()],
        "cancel": lambda: (cancel(call.id), cancel(key="k:7")),
        "reschedule": lambda: reschedule(key="k:8", after=DAY),
        "owner": document.delete,
    }
    assert {name: found for name, path in paths.items() if (found := scans(path))} == {}
    assert states() == {"cancelled": 5001, "pending": 5000, "done": 1}


@pytest.mark.parametrize("analysed", ["never", "before", "during"])
def test_no_slice_or_sweep_reads_through_a_backlog(committing, monkeypatch, analysed):
    small_window(monkeypatch)
    arm_many(5000, DAY)
    if analysed == "before":
        analyse()
    arm_many(5000, NOW)
    sweep()
    if analysed == "during":
        analyse()
    committing.jump(seconds=3)
    paths = {"slice": lambda: drain_once(committing), "sweep": sweep}

    assert {name: found for name, path in paths.items() if (found := scans(path))} == {}
    assert states() == {"pending": 5000, "queued": 5000 - SLICE, "done": SLICE}


def test_a_scan_would_be_noticed(timeline):
    arm_many(1000)
    assert scans(calls.filter(task="other").count)


def test_one_key_repeated_in_bulk_costs_what_one_arming_does(timeline):
    def arm_all(key, count):
        return delay_many(Delay(note.s(n), after=HOUR, overdue=None, key=key) for n in range(count))

    key = str(uuid4())
    once = len(statements(lambda: arm_all(f"another {key}", 1)))
    assert len(statements(lambda: arm_all(key, 1000))) == once
    assert calls.get(key=key).args == (999,)


@pytest.mark.skipif(connection.vendor != "postgresql", reason="Only it compiles costly statements.")
def test_the_estimated_cost_of_a_slice_does_not_grow_with_its_backlog(committing, monkeypatch):
    def cost_with(count):
        arm_many(count, NOW)
        sweep()
        analyse()
        sent = statements(lambda: drain_once(committing))
        plans = [_ask(f"EXPLAIN (FORMAT JSON) {sql}") for sql in sent if "LIMIT (SELECT" in sql]
        return max(plan[0][0][0]["Plan"]["Total Cost"] for plan in plans)

    small_window(monkeypatch)
    assert 2 * cost_with(2000) > cost_with(20_000)
