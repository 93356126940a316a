import subprocess
import sys

import pytest

from harness.deployment import ROOT
from harness.record import Event
from harness.soak.audit import Audit
from harness.soak.ledger import Entry, Fault, Ledger


@pytest.mark.system
@pytest.mark.slow
def test_a_short_soak_finds_no_violation(database_name, broker_name):
    command = [sys.executable, "-m", "harness.soak", "--count=700", "--seed=1"]
    command += ["--bursts=3", "--burst=300"]
    command += [f"--database={database_name}", f"--broker={broker_name}"]
    assert subprocess.run(command, cwd=ROOT).returncode == 0


def attempt(start, end, pid=1, number=1, label="call"):
    times = {"start": start, "end": end}
    return [
        Event(kind=kind, label=label, pid=pid, attempt=number, time=time)
        for kind, time in times.items()
        if time is not None
    ]


def kill(time, pid=1):
    return Fault(kind="killed", began=time, ended=time + 0.01, killed=frozenset({pid}))


def audit(events, faults=(), **entry):
    ledger = Ledger([Entry(label="call", due=10, **entry)], list(faults))
    starts, ends = ([e for e in events if e.kind == kind] for kind in ("start", "end"))
    return Audit(ledger, starts, ends).findings()


AGAIN = attempt(30, 31, pid=2, number=2)
OUTAGE = Fault(kind="database", began=10.5, ended=15, database_down=True)


@pytest.mark.parametrize(
    ("events", "faults"),
    [
        pytest.param(attempt(10, None), [kill(20)], id="killed while running"),
        pytest.param(attempt(10, 11), [kill(11.03)], id="killed just after its end"),
        pytest.param(
            attempt(10, 11), [OUTAGE, kill(15.1)], id="killed before the database was back"
        ),
    ],
)
def test_the_audit_allows_a_repeat_when_the_finish_died_with_the_worker(events, faults):
    findings = audit(events + AGAIN, faults)
    assert (findings.repeats, findings.violations) == (["call"], [])


@pytest.mark.parametrize(
    ("events", "faults"),
    [
        pytest.param(attempt(10, 11), [], id="no kill"),
        pytest.param(attempt(10, 11), [OUTAGE], id="only an outage"),
        pytest.param(attempt(10, None), [kill(20, pid=3)], id="another process killed"),
        pytest.param(attempt(10, None), [kill(40)], id="killed after the repeat"),
        pytest.param(attempt(10, 11), [kill(12)], id="killed long after its end"),
        pytest.param(attempt(10, 11), [OUTAGE, kill(20)], id="killed long after an outage"),
        pytest.param(attempt(10, None, number=2), [kill(20)], id="one attempt started twice"),
        pytest.param(
            attempt(10, 11) + attempt(11.01, None, label="next"),
            [kill(11.03)],
            id="killed after its next start",
        ),
    ],
)
def test_the_audit_finds_any_other_repeat(events, faults):
    assert audit(events + AGAIN, faults).unexplained_repeats == ["call"]


@pytest.mark.parametrize(
    ("events", "faults", "entry"),
    [
        pytest.param([], [], {}, id="never started"),
        pytest.param(attempt(10, None), [kill(11)], {}, id="killed and not run again"),
        pytest.param([], [kill(50)], {"too_late_at": 11}, id="a False cancel with no run"),
        pytest.param([], [OUTAGE], {"unknown": "reschedule"}, id="a reschedule raised"),
    ],
)
def test_the_audit_finds_a_lost_call(events, faults, entry):
    assert audit(events, faults, **entry).lost == ["call"]


def test_the_audit_finds_an_early_start():
    assert audit(attempt(9.999, 11)).early == ["call"]
    assert audit(attempt(10, 11), moved_at=9, moved_to=20).early == ["call"]


def test_the_audit_finds_a_start_on_either_side_of_a_true_cancel():
    assert audit(attempt(10, 11), withdrawn_at=9).started_after_cancel == ["call"]
    assert audit(attempt(10, 11), withdrawn_at=12).started_after_cancel == ["call"]
    assert audit(attempt(10, None), [kill(11)], withdrawn_at=9).started_after_cancel == ["call"]


def test_the_audit_finds_a_start_past_overdue_and_one_too_many():
    assert audit(attempt(13, 14), overdue=1).violations == ["call"]
    assert audit(attempt(10, None) + AGAIN, [kill(20)], attempts=1).violations == ["call"]
