"""Callers and sweeps on connections of their own."""

import random
from collections import Counter
from functools import partial

import pytest
from django.db import connection

from cadence_app import Refused, unschedule
from cadence_app.core import clock
from cadence_app.dispatch.scheduler.occurrences import advance
from cadence_app.models import DelayedCall, Schedule
from cadence_app.worker.background import background
from tests.sample.tasks import act, actions, fail, labels, note
from tests.schedules.support import history, hourly
from tests.support import (
    HOUR,
    atomic,
    in_transaction,
    open_transaction,
    raises,
    states,
    together,
)

calls = DelayedCall.objects


def test_sweeps_at_once_make_each_occurrence_once(committing):
    for number in range(60):
        hourly(note.s(number), key=str(number))
    for _ in range(2):
        committing.jump(HOUR)
        together(*[committing.sweep] * 4)
        committing.run_due()
    assert Counter(labels()) == dict.fromkeys(range(60), 2)
    assert states() == {"done": 120}


def test_callers_at_once_store_one_schedule(committing):
    stored = together(*[partial(hourly, note.s(number)) for number in range(4)])
    assert sum(each.created for each in stored) == 1
    committing.advance(HOUR)
    assert labels() == list(Schedule.objects.get().args)


def test_no_call_is_left_by_a_sweep_that_races_the_end(committing):
    keys = [str(number) for number in range(40)]
    ids = [hourly(key=key).id.hex for key in keys]
    committing.jump(HOUR)

    def sweep():
        for each in ids:
            advance("default", [each], clock.now())

    def end(keys):
        return [in_transaction(atomic, partial(unschedule, key)) for key in keys]

    random.Random(1).shuffle(shuffled := keys[1::2])
    assert together(sweep, partial(end, keys[::2]), partial(end, shuffled))[1:] == [[True] * 20] * 2
    committing.advance(HOUR)
    assert labels() == []


if connection.vendor != "sqlite":  # Where an open transaction holds every row.

    @pytest.mark.parametrize(("commit", "afterwards"), [(True, []), (False, ["held"])])
    def test_an_open_transaction_holds_up_only_its_own_schedule(committing, commit, afterwards):
        for key in ("a", "held", "b", "c"):
            hourly(note.s(key), key=key)
        committing.jump(HOUR)
        with open_transaction(partial(unschedule, "held"), commit=commit):
            committing.run_due()
            assert sorted(labels()) == ["a", "b", "c"]
        committing.run_due()
        assert labels()[3:] == afterwards

    def test_an_open_replay_holds_up_only_its_own_schedule(committing):
        hourly(fail.s("held"), key="held", attempts=1)
        hourly(note.s("free"), key="free")
        committing.advance(HOUR)
        committing.jump(HOUR)
        with open_transaction(calls.replay, commit=False):
            committing.run_due()
            assert labels()[2:] == ["free"]
        committing.run_due()
        assert labels()[2:] == ["free", "held"]

    def test_a_refusal_that_must_wait_for_the_schedule_is_not_forgotten(committing):
        actions["a"] = raises(Refused("PAID"))
        stored = hourly(act.s("a"))
        committing.jump(HOUR)
        committing.sweep()
        hold = partial(Schedule.objects.filter(pk=stored.pk).update, revision=7)
        with open_transaction(hold, commit=False):
            committing.deliver(committing.messages[0])
            assert history() == [(1, "running")]
        background.flush()
        assert (history(), Schedule.objects.get().state) == ([(1, "refused")], "ended")
