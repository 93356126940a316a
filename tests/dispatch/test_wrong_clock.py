"""A host that sweeps or arms while its clock is off the database's."""

from contextlib import contextmanager

import pytest
import time_machine
from django.utils import timezone

from cadence_app import runtime, schedule
from cadence_app.brokers.memory import MemoryBroker
from cadence_app.celeryapp import call_header
from cadence_app.dispatch.live import LiveRuntime
from cadence_app.dispatch.prune import prune
from cadence_app.dispatch.sweep import sweep
from cadence_app.models import DelayedCall
from cadence_app.storage import surveyor
from cadence_app.worker.guard import Guard
from tests.sample.tasks import note
from tests.support import DAY, MINUTE, NOW, SECOND, arm, row, state, states

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture(autouse=True)
def _no_database_is_remembered(monkeypatch):
    monkeypatch.setattr(surveyor, "_inquiries", {})


@contextmanager
def host(ahead):
    """Act as a process of production whose clock is that far ahead. It gives what was sent."""
    broker, live = MemoryBroker(), LiveRuntime()
    live.publish = live.publish_with_timeout = broker.send
    with time_machine.travel(timezone.now() + ahead), runtime.override(live):
        yield broker.messages


def test_a_fast_sweeper_drops_nothing_early_and_has_workers_wait_for_the_time():
    with host(NOW):
        call = arm(note.s(1), after=30 * SECOND, overdue=5 * SECOND)
    with host(MINUTE) as sent:
        sweep()
    assert state(call) == "sent"
    assert [bool(message.headers["eta"]) for message in sent] == [True]


def test_a_fast_sweeper_still_drops_what_is_late():
    with host(NOW):
        call = arm(note.s(1), after=30 * SECOND, overdue=5 * SECOND)
    past = timezone.now() - MINUTE
    DelayedCall.objects.update(due_at=past, wake_at=past)
    with host(MINUTE):
        sweep()
    assert state(call) == "dropped"


def test_a_fast_caller_drops_nothing_early():
    at = timezone.now() + 30 * SECOND
    with host(MINUTE):
        call = arm(note.s(1), after=None, at=at, overdue=5 * SECOND)
    assert state(call) == "sent"


def test_a_slow_sweeper_sends_in_time():
    with host(NOW):
        call = arm(note.s(1), after=30 * SECOND)
    soon = timezone.now() + 5 * SECOND
    DelayedCall.objects.update(due_at=soon, wake_at=soon)
    with host(-MINUTE):
        sweep()
    assert state(call) == "sent"


def test_a_fast_sweeper_takes_no_lease_for_expired():
    with host(NOW) as sent:
        call = arm(note.s(1), after=NOW)
        header = call_header.read(sent[0].headers[call_header.NAME])
        assert Guard(header, [str(call.id)], False).admit()
    for ahead in MINUTE, 2 * MINUTE:
        with host(ahead):
            sweep()
    assert (state(call), row(call).suspect) == ("running", False)


def test_a_fast_sweeper_finds_no_occurrence_missed():
    with host(NOW):
        soon = timezone.now() + 90 * SECOND
        terms = {"missed": "drop", "overlap": "queue", "overdue": 5 * SECOND}
        schedule(note.s(1), key="k", cron=f"{soon:%M %H} * * *", zone="UTC", **terms)
    with host(2 * MINUTE):
        sweep()
    assert states() == {"sent": 1}


@pytest.mark.parametrize("pruner", [sweep, prune])
def test_a_fast_host_prunes_nothing_early(pruner):
    with host(NOW):
        arm(note.s(1))
        DelayedCall.objects.cancel()
    with host(40 * DAY):
        pruner()
    assert states() == {"cancelled": 1}
