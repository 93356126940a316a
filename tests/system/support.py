import json
import time
from collections import Counter
from datetime import UTC, datetime, timedelta
from uuid import uuid4

import pytest

from harness.waiting import wait_for

LEASE = 4
QUICK = {"DISCRETENESS": 1, "LEASE": LEASE}
RESCUE = 3 * LEASE
"""Longer than it takes to rescue a dead worker's call, or to probe for a lost one."""

UNFINISHED = {"pending", "sent", "queued", "running"}
NOW = timedelta(0)
SECOND = timedelta(seconds=1)

DATABASE_SCHEDULER = "django_celery_beat.schedulers:DatabaseScheduler"
schedulers = pytest.mark.parametrize(
    "scheduler",
    [
        pytest.param("celery.beat:PersistentScheduler", id="default"),
        pytest.param(DATABASE_SCHEDULER, id="database", marks=pytest.mark.beat),
    ],
)


def aware(moment):
    return datetime.fromtimestamp(moment, UTC)


def labelled(count, prefix="call"):
    """Arguments for `delay_many`."""
    return [(f"{prefix}-{number}",) for number in range(count)]


def started(record, label=None, times=1, timeout=60):
    """Wait for that many starts, and return all there are."""
    what = f"{times} start(s) of {label or 'any call'}"
    wait_for(lambda: len(record.starts(label)) >= times, what, timeout=timeout)
    return record.starts(label)


def reaches(caller, call, state, timeout=60):
    """Wait for the call to be in `state`, and return its row."""
    what = f"call {call.id} to be {state}"
    return wait_for(
        lambda: (row := caller.row(call.id)).state == state and row, what, timeout=timeout
    )


def settled(caller, timeout=60):
    """Wait until no call is waiting or running, and return the counts by state."""

    def counts():
        states = caller.states()
        return states if states.keys().isdisjoint(UNFINISHED) else None

    return wait_for(counts, "every call to finish", timeout=timeout, interval=0.2)


def outlast(caller, seconds):
    """Give something that must not happen its chance: wait for a call due `seconds` from now."""
    call = caller.delay("work", f"marker-{uuid4()}", after=seconds * SECOND)
    reaches(caller, call, "done", timeout=seconds + 60)


def starts_by_label(record):
    """How often each call started, leaving out the markers of `outlast`."""
    return Counter(s.label for s in record.starts() if not s.label.startswith("marker-"))


def once_each(arguments):
    return Counter(label for label, *_ in arguments)


def timed(action):
    began = time.monotonic()
    action()
    return time.monotonic() - began


def status(site, **env):
    """The exit status and report of `cadence status --json`."""
    process = site.manage("cadence", "status", "--json", **env)
    code = process.wait()
    output = process.output()
    return code, json.JSONDecoder().raw_decode(output, output.index("{"))[0]


def logged(site, *words):
    """The lines of any process's log that have all the words."""
    lines = "".join(site.logs().values()).lower().splitlines()
    return [line for line in lines if all(word.lower() in line for word in words)]
