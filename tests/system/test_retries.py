import pytest

from harness.waiting import wait_for
from tests.system.support import NOW, SECOND, outlast, reaches, settled, started, starts_by_label

pytestmark = pytest.mark.system


def waiting_for_retry(caller, record, call_id, label):
    started(record, label)
    wait_for(lambda: caller.row(call_id).state == "pending", f"the retry of {label}")
    return caller.row(call_id)


def test_retry_with_no_countdown_runs_again_with_its_arguments_and_count(worker, caller, record):
    call = caller.delay("retry", "call", 2, 0, after=NOW)

    reaches(caller, call, "done")
    assert [(start.attempt, start.detail) for start in record.starts()] == [
        (1, {"rounds": 2, "retries": 0}),
        (2, {"rounds": 1, "retries": 1}),
        (3, {"rounds": 0, "retries": 2}),
    ]


def test_a_long_retry_countdown_waits_in_the_row_and_can_be_cancelled(worker, caller, record):
    call = caller.delay("retry", "call", 1, 3600, after=NOW)
    row = waiting_for_retry(caller, record, call.id, "call")
    outlast(caller, 1)

    assert row.due_at.timestamp() == pytest.approx(record.starts("call")[0].time + 3600, abs=30)
    assert len(record.events("received", "retry")) == 1
    assert caller.cancel(call.id) is True
    assert caller.row(call.id).state == "cancelled"


def test_a_retry_makes_no_attempt_once_its_key_is_cancelled_or_its_owner_deleted(
    worker, caller, record
):
    caller.write_document(1, "text")
    keyed = caller.delay("retry", "keyed", 1, 6, after=NOW, key="key").id
    owned = caller.arm_on_document(1, "retry", "owned", 1, 6, after=NOW)

    waiting_for_retry(caller, record, keyed, "keyed")
    assert caller.cancel(key="key") is True
    waiting_for_retry(caller, record, owned, "owned")
    caller.delete_document(1)

    outlast(caller, 6)
    assert starts_by_label(record) == {"keyed": 1, "owned": 1}
    assert caller.states() == {"cancelled": 2, "done": 1}


def test_exceptions_and_time_limits_count_as_failures(worker, caller, record):
    how = {"after": NOW, "attempts": 2, "backoff": SECOND}
    calls = {
        "ValueError": caller.delay("fail", "raises", **how),
        "SoftTimeLimitExceeded": caller.delay(
            "hold", "soft", options={"soft_time_limit": 1}, **how
        ),
        "TimeLimitExceeded": caller.delay("hold", "hard", options={"time_limit": 1}, **how),
    }

    assert settled(caller) == {"failed": 3}
    assert starts_by_label(record) == {"raises": 2, "soft": 2, "hard": 2}
    for error, call in calls.items():
        row = caller.row(call.id)
        assert (row.failures, row.reason.split(":")[0]) == (2, error)
