"""What each hot path costs the database."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from cadence_app import Delay, cancel, delay_many, reschedule
from cadence_app.dispatch.sweep import Sweep
from cadence_app.models import DelayedCall
from tests.sample.models import Document
from tests.sample.tasks import batch, note
from tests.support import DAY, HOUR, NOW, arm, states

calls = DelayedCall.objects


def statements(work):
    with CaptureQueriesContext(connection) as captured:
        work()
    return [query["sql"] for query in captured if "cadence_app_" in query["sql"]]


def arm_many(count, after=HOUR, task=note, keyed=False):
    return delay_many(
        Delay(task.s(n), after=after, overdue=None, key=f"k:{n}" if keyed else None)
        for n in range(count)
    )


def sweep():
    Sweep("default", lambda: False).run(unless_recent=True)


def test_arming_and_changing_one_call_take_one_statement_each(committing):
    document, call = Document.objects.create(), arm(note.s(0))
    paths = [
        lambda: arm(note.s(1)),
        lambda: arm(note.s(1), key="k"),
        lambda: arm(note.s(2), key="k", max_wait=DAY),
        lambda: arm(note.s(3), key="k", on_conflict="keep"),
        lambda: reschedule(call.id, after=DAY),
        lambda: reschedule(key="k", after=DAY),
        lambda: cancel(call.id),
        lambda: cancel(key="k"),
        lambda: document.delays.arm(note.s(1), name="n", after=HOUR, overdue=None),
        lambda: document.delays.cancel("n"),
    ]
    assert [len(statements(path)) for path in paths] == [1] * len(paths)


def test_a_near_call_adds_only_its_claim(committing):
    assert len(statements(lambda: arm(note.s(1), NOW))) == 2


@pytest.mark.parametrize("count", [10, 800])
def test_bulk_paths_take_the_same_statements_at_any_size(timeline, count):
    Document.objects.bulk_create(Document() for _ in range(count))
    assert len(statements(lambda: arm_many(count))) == 1
    assert len(statements(lambda: arm_many(count, keyed=True))) == 1
    assert len(statements(calls.run_now)) == 1
    assert len(statements(calls.filter(key__startswith="k:").cancel)) == 1
    assert len(statements(calls.replay)) == 1
    assert len(statements(Document.objects.all().delete)) == 1


def test_a_sweep_takes_the_same_statements_for_one_call_as_for_a_thousand(timeline):
    sweep()
    counts = []
    for due in (0, 1, 1000):
        arm_many(due, NOW)
        timeline.jump(seconds=3)
        counts.append(len(statements(sweep)))
    assert counts == [6, 7, 7]


@pytest.mark.parametrize(("task", "count"), [(note, 1), (batch, 3)])
def test_a_run_takes_a_start_and_a_finish(timeline, task, count):
    arm_many(count, NOW, task)
    timeline.sweep()
    assert len(statements(lambda: timeline.deliver(timeline.messages[0]))) == 2
    assert states() == {"done": count}


def plan(sql):
    with connection.cursor() as cursor:
        cursor.execute(f"{connection.ops.explain_query_prefix()} {sql}")
        return "\n".join(str(row[-1]) for row in cursor.fetchall())


def scans(text):
    marks = ("Seq Scan on cadence_app_delayedcall", "SCAN cadence_app_delayedcall", "SCAN U0")
    return [line for line in text.splitlines() if any(mark in line for mark in marks)]


@pytest.mark.parametrize("analysed", [False, True])
def test_the_sweep_the_guard_and_cancel_use_indexes(timeline, analysed):
    arm_many(5000, keyed=True)
    calls.cancel()
    arm_many(5000, DAY, keyed=True)
    if analysed:
        with connection.cursor() as cursor:
            cursor.execute("ANALYZE cadence_app_delayedcall")
    call = arm(note.s("due"), NOW, key="due")

    swept = [sql for sql in statements(sweep) if "delayedcall" in sql]
    others = statements(lambda: timeline.deliver(timeline.messages[0]))
    others += statements(lambda: (cancel(call.id), cancel(key="k:7")))

    assert all("cadence_wake" in plan(sql) or "cadence_finished" in plan(sql) for sql in swept)
    assert len(swept) >= 5
    assert [line for sql in swept + others for line in scans(plan(sql))] == []


def test_one_key_repeated_in_bulk_takes_one_statement(timeline):
    repeats = (Delay(note.s(n), after=HOUR, overdue=None, key="k") for n in range(1000))
    assert len(statements(lambda: delay_many(repeats))) == 1
    assert calls.get().args == (999,)
