"""`@periodic` and `@pulse`."""

from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import pairwise

import pytest
from django.core.management import call_command
from django.core.management.base import SystemCheckError
from hypothesis import given
from hypothesis import strategies as st

from cadence_app import InvalidCall, Refused, health, periodic, pulse, unschedule
from cadence_app.core import clock
from cadence_app.core.recurrence import Interval
from cadence_app.dispatch.scheduler import declared, sync
from cadence_app.models import DelayedCall, Schedule
from tests.sample.tasks import act, actions, echo, labels, note, runs, sliced
from tests.schedules.support import START, began, due, history, hourly, lasting
from tests.support import DAY, HOUR, MINUTE, SECOND, raises

schedules = Schedule.objects


def declare(label="a", task=note, **terms):
    timing = {} if "cron" in terms else {"every": HOUR}
    terms = {"missed": "latest", "overlap": "skip", **timing, **terms}
    return periodic(args=[label], **terms)(task)


@pytest.fixture
def deploy(timeline, monkeypatch):
    """Starts a process with the given code. Within `with process():`, this is that process."""

    def start(code=lambda: None):
        timeline.jump(SECOND)
        own = {"started_at": clock.now(), "_last": {}, "_own": {}}
        monkeypatch.setattr(declared, "declarations", declarations := [])
        code()

        @contextmanager
        def process():
            monkeypatch.setattr(declared, "declarations", declarations)
            for name, value in own.items():
                monkeypatch.setattr(sync, name, value)
            yield

        return process

    return start


def serve(timeline, duration, *processes):
    """They take turns at the ticks."""
    for turn in range(duration // (30 * SECOND)):
        with processes[turn % len(processes)]():
            timeline.advance(30 * SECOND)


def test_a_declared_task_runs_with_no_other_step(timeline):
    assert declare(cron="0 9 * * *", zone="Asia/Tokyo") is note
    timeline.advance(2 * DAY)
    assert began() == [12, 36]


def test_every_does_not_restart_with_a_deploy_each_hour(timeline, deploy):
    for _ in range(19):
        with deploy(lambda: declare(every=6 * HOUR))():
            timeline.advance(HOUR - SECOND)
    assert due(SECOND) == [hours * 3600 + 1 for hours in (6, 12, 18)]


def test_a_removed_declaration_stops_at_once_and_then_ends(timeline, deploy):
    serve(timeline, 2 * MINUTE, deploy(lambda: declare(cron="* * * * *")))
    new = deploy()
    for _ in range(12):
        serve(timeline, MINUTE, new)
        assert health.problems() == []
    assert began(MINUTE) == [1, 2]
    assert schedules.values_list("state", "reason").get() == ("ended", "It is no longer declared.")


def test_two_versions_side_by_side_settle_on_the_newer(timeline, deploy):
    old = deploy(lambda: declare("old", cron="* * * * *"))
    serve(timeline, MINUTE, old)
    new = deploy(lambda: declare("new", cron="*/2 * * * *"))
    serve(timeline, 29 * MINUTE, new, old, old)
    assert labels() == ["old"] + ["new"] * 15
    assert schedules.get().revision == 1


def test_the_older_version_serves_a_declaration_that_only_the_newer_has(timeline, deploy):
    old, new = deploy(), deploy(lambda: declare(cron="* * * * *"))
    serve(timeline, 30 * MINUTE, new, old, old)
    assert began(MINUTE) == list(range(1, 31))
    assert schedules.get().revision == 0


def test_a_removed_declaration_is_not_ended_and_revived_while_old_code_runs(timeline, deploy):
    old = deploy(lambda: declare(cron="* * * * *"))
    serve(timeline, MINUTE, old)
    serve(timeline, 29 * MINUTE, deploy(), old)
    assert len(runs) == len(set(due())) >= 29
    assert schedules.get().revision == 0


def version(label):
    return lambda: declare(label, cron="* * * * *")


@pytest.mark.parametrize("between", [[], ["other"]], ids=["last", "earlier"])
def test_old_code_that_restarts_during_a_deploy_follows_the_new(timeline, deploy, between):
    for label in ("old", *between, "new"):
        serve(timeline, MINUTE, new := deploy(version(label)))
    runs.clear()
    for _ in range(3):
        restarted = deploy(version("old"))
        serve(timeline, 6 * MINUTE, restarted, restarted, new)
    assert labels() == ["new"] * 18
    assert schedules.get().revision == 1 + len(between)


def test_a_rollback_restores_the_old_values_once_the_new_code_is_gone(timeline, deploy):
    for label in ("old", "new"):
        serve(timeline, MINUTE, deploy(version(label)))
    serve(timeline, 4 * MINUTE, deploy(version("old")))
    assert schedules.get().args == ("old",)
    serve(timeline, MINUTE, deploy(version("new")))
    assert schedules.get().args == ("new",)
    assert began(MINUTE) == list(range(1, 8))


def test_new_code_that_was_only_quiet_takes_its_schedule_back_and_keeps_it(timeline, deploy):
    for label in ("old", "new"):
        serve(timeline, MINUTE, new := deploy(version(label)))
    restarted = deploy(version("old"))
    for _ in range(2):
        serve(timeline, 5 * MINUTE, restarted)
        serve(timeline, MINUTE, new)
    assert (schedules.get().args, schedules.get().revision) == (("new",), 3)


def test_the_old_code_has_its_way_again_once_a_canary_is_gone(timeline, deploy):
    old = deploy(lambda: declare("old", cron="* * * * *"))
    serve(timeline, MINUTE, deploy(lambda: declare("canary", cron="* * * * *")))
    serve(timeline, 12 * MINUTE, old)
    assert (labels()[1], labels()[-1], len(runs)) == ("canary", "old", 13)


def test_a_pause_outlasts_a_deploy(timeline, deploy):
    serve(timeline, MINUTE, deploy(declare))
    assert schedules.pause() == 1
    with deploy(lambda: declare("new"))():
        timeline.advance(DAY)
        assert schedules.resume() == 1
        timeline.advance(HOUR)
    assert labels() == ["new"]


def test_neither_a_refusal_nor_unschedule_ends_it(timeline):
    actions["a"] = raises(Refused())
    declare(task=act)
    timeline.advance(HOUR)
    assert (unschedule("act"), schedules.unschedule()) == (False, 0)
    timeline.advance(HOUR)
    assert history() == [(1, "refused"), (2, "refused")]


def test_its_key_is_apart_from_those_of_stored_schedules(timeline):
    declare("declared")
    hourly(note.s("stored"), key="note")
    timeline.advance(HOUR)
    assert sorted(labels()) == ["declared", "stored"]


def test_one_that_has_expired_is_not_started_again(timeline):
    declare(expires=START + 1.5 * HOUR)
    for _ in range(3):
        timeline.advance(HOUR)
    assert (due(), schedules.values_list("state", "revision").get()) == ([1], ("ended", 0))


def test_a_task_can_have_several_with_keys_of_their_own(timeline):
    declare("a")
    declare("a")
    declare("b", key="second")
    call_command("check")
    timeline.advance(HOUR)
    assert sorted(labels()) == ["a", "b"]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: declare(cron="0 0 31 2 *"), "day-of-month"),
        (lambda: declare(cron="@daily", zone="Mars/Olympus"), "zone is"),
        (lambda: declare(missed="never"), "missed is"),
        (lambda: declare(overdue=3), "overdue is"),
        (lambda: declare(region="eu"), "region is"),
        (lambda: declare(task=lambda: None), "above @shared_task"),
        (lambda: periodic(every=HOUR, missed="drop", overlap="skip", args="ab"), "args as a list"),
        (lambda: pulse(cycle=86400, intervals=24), "cycle is 86400"),
        (lambda: pulse(cycle=DAY, intervals=0), "intervals is 0"),
        (lambda: pulse(cycle=SECOND, intervals=1000), "0.1 s apart"),
    ],
)
def test_a_mistake_is_refused_when_it_is_declared(mistake, message):
    with pytest.raises(InvalidCall, match=message):
        mistake()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: pulse(cycle=DAY, intervals=24)(note), "do not fit note"),
        (lambda: (declare("a"), declare("b")), "its own key"),
        (lambda: declare(object(), region=3), "cannot be stored"),
    ],
)
def test_a_mistake_about_the_task_is_a_check_error(mistake, message):
    mistake()
    with pytest.raises(SystemCheckError, match=f"cadence.E009.*{message}"):
        call_command("check")


def test_a_pulse_runs_once_in_each_part_of_a_cycle_aligned_to_the_epoch(timeline):
    pulse(cycle=DAY, intervals=4)(sliced)
    timeline.advance(DAY)
    assert labels() == [(4, 3), (4, 0), (4, 1), (4, 2)]
    assert runs[1].at == datetime(2027, 1, 5, tzinfo=UTC)


def test_a_pulse_does_not_catch_up(timeline):
    pulse(cycle=DAY, intervals=24)(sliced)
    timeline.advance(HOUR)
    timeline.jump(5.5 * HOUR)
    timeline.advance(HOUR)
    assert labels() == [(24, 13), (24, 18), (24, 19)]


def test_a_pulse_does_not_overlap(timeline):
    actions["sliced"] = lasting(timeline, 1.5 * HOUR, only=[1])
    pulse(cycle=DAY, intervals=24)(sliced)
    timeline.advance(3 * HOUR)
    assert labels() == [(24, 13), (24, 15)]


def test_a_pulse_is_retried_only_within_its_own_part(timeline):
    actions["sliced"] = raises(ValueError())
    pulse(cycle=DAY, intervals=24, backoff=40 * MINUTE)(sliced)
    timeline.advance(HOUR)
    timeline.jump(1.25 * HOUR)
    timeline.run_due()
    assert labels() == [(24, 13), (24, 14)]
    timeline.advance(HOUR - 5 * MINUTE)
    assert labels()[-1] == (24, 15)


def test_a_pulse_s_arguments_are_on_its_call(timeline):
    pulse(cycle=HOUR, intervals=1)(echo)
    timeline.advance(HOUR)
    assert DelayedCall.objects.get().kwargs == runs[0].kwargs == {"n": 1, "i": 0}


@given(st.integers(10**6, 10**12), st.integers(1, 10), st.integers(10**15, 2 * 10**15))
def test_the_parts_of_any_cycle_are_equal_and_each_comes_once(cycle, parts, now):
    recurrence = Interval(0, cycle, parts)
    starts = [recurrence.after(now - now % cycle - 1)]
    for _ in range(parts):
        starts.append(recurrence.after(starts[-1]))
    assert (starts[0] % cycle, starts[-1] - starts[0]) == (0, cycle)
    assert all(abs(b - a - cycle / parts) < 1 for a, b in pairwise(starts))
    assert [recurrence.number(start) % parts for start in starts] == [*range(parts), 0]
