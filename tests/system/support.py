import json
import time
from collections import Counter
from datetime import UTC, datetime, timedelta
from math import inf
from uuid import uuid4

import pytest

from harness.waiting import PATIENCE, wait_for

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


def started(record, label=None, times=1, timeout=PATIENCE):
    """Wait for that many starts, and return all there are."""
    what = f"{times} start(s) of {label or 'any call'}"
    wait_for(lambda: len(record.starts(label)) >= times, what, timeout=timeout)
    return record.starts(label)


def reaches(caller, call, state, timeout=PATIENCE):
    """Wait for the call to be in `state`, and return its row."""
    what = f"call {call.id} to be {state}"
    return wait_for(
        lambda: (row := caller.row(call.id)).state == state and row, what, timeout=timeout
    )


def settled(caller):
    """Wait until no call is waiting or running, and return the counts by state.

    It gives up only when calls stop finishing, so a slow machine may take as long as it needs.
    """
    fewest = inf

    def progress():
        states = caller.states()
        left = sum(states.get(state, 0) for state in UNFINISHED)
        return left < fewest and (left, states)

    while fewest:
        fewest, states = wait_for(progress, f"one of {fewest} calls to finish", interval=0.2)
        time.sleep(0.2 * bool(fewest))
    return states


def outlast(caller, seconds):
    """Give something that must not happen its chance: wait for a call due `seconds` from now."""
    call = caller.delay("work", f"marker-{uuid4()}", after=seconds * SECOND)
    reaches(caller, call, "done", timeout=seconds + PATIENCE)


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
