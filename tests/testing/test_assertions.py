from datetime import UTC, datetime
from decimal import Decimal
from unittest.mock import ANY
from uuid import uuid4

import pytest
from celery import signature
from celery.exceptions import Reject

from cadence_app import Delay, Refused, cancel, delay_many, periodic, schedule
from cadence_app.models import DelayedCall
from cadence_app.testing import Timeline
from tests.observability.carriers import as_tenant
from tests.sample import tasks
from tests.sample.models import Document
from tests.support import DAY, HOUR, MINUTE, NOW, arm, raises

POLICY = {"missed": "latest", "overlap": "skip"}


@pytest.fixture
def start(settings):
    settings.TIME_ZONE = "UTC"
    return datetime(2031, 3, 3, 9, tzinfo=UTC)


def failure(assertion, *args, **kwargs):
    with pytest.raises(AssertionError) as caught:
        assertion(*args, **kwargs)
    return str(caught.value)


def test_a_failure_shows_what_is_armed(timeline):
    arm(tasks.note.s("a").set(queue="mail"), key="k")
    arm(tasks.echo.s(1, to="x\ny").set(queue="mail"), DAY)

    assert failure(timeline.assert_armed, tasks.note.s("a"), after=MINUTE).splitlines() == [
        "Expected 1 armed call of note('a') due 2031-03-03 09:01:00 UTC (in 0:01:00), "
        "but found none.",
        "",
        "Armed:",
        "  call                state    due                                          key  queue",
        "  note('a')           pending  2031-03-03 10:00:00 UTC (in 1:00:00)         k    mail",
        "  echo(1, to='x\\ny')  pending  2031-03-04 09:00:00 UTC (in 1 day, 0:00:00)  -    mail",
    ]


def test_a_long_table_keeps_the_task_in_question(timeline):
    delay_many(Delay(tasks.echo.s(n), after=MINUTE, overdue=None) for n in range(50))
    arm(tasks.note.s("late"), DAY)
    text = failure(timeline.assert_armed, tasks.note, after=HOUR)
    assert "note('late')" in text
    assert text.endswith("and 31 more")


def test_each_filter_tells_calls_apart(timeline):
    one, other = Document.objects.create(), Document.objects.create()
    owned = one.delays.arm(tasks.note.s("owned"), name="n", after=DAY, overdue=None)
    keyed = arm(tasks.note.s("keyed").set(queue="q"), key="k")

    assert timeline.assert_armed(owner=one, name="n") == owned
    assert timeline.assert_armed("note", at=timeline.now + DAY) == owned
    assert timeline.assert_armed(tasks.note, key="k", queue="q", after=HOUR) == keyed
    timeline.assert_armed(tasks.note, times=2)
    assert "but found 2" in failure(timeline.assert_armed, tasks.note)
    for filters in ({"owner": other}, {"name": "x"}, {"key": "x"}, {"queue": "x"}):
        timeline.assert_not_armed(tasks.note, **filters)
    timeline.assert_not_armed(tasks.echo)
    assert "Expected no armed call" in failure(timeline.assert_not_armed)


def test_arguments_match_as_the_task_would_get_them(timeline):
    values = (uuid4(), Decimal("1.5"), timeline.now, (1, 2), {3: {"a": 4}})
    arm(tasks.echo.s(*values))
    arm(tasks.note.s(label="named"))

    timeline.assert_armed(tasks.echo.s(*values))
    timeline.assert_armed(tasks.echo.s(ANY, ANY, ANY, [1, ANY], {3: {"a": ANY}}))
    timeline.assert_armed(tasks.note.s("named"))
    for other in (tasks.echo.s(), tasks.echo.s(*values[:4], {3: {"a": 5}}), tasks.note.s("x")):
        timeline.assert_not_armed(other)


def test_a_mistake_in_an_assertion_does_not_pass_for_absence(timeline):
    with pytest.raises(ValueError, match="Did you mean 'note'"):
        timeline.assert_not_armed("notee")
    with pytest.raises(TypeError, match="takes no kye"):
        timeline.assert_not_armed(kye="k")
    with pytest.raises(TypeError, match="Give a task"):
        timeline.assert_not_run(tasks.started)
    with pytest.raises(ValueError, match="assert_not_run"):
        timeline.assert_ran(times=0)
    arm(signature("billing.charge", args=[7]), remote=True)
    timeline.assert_armed(signature("billing.charge", args=[7]), remote=True)


def test_a_signature_that_no_call_could_have_is_an_error(timeline):
    for assertion in (timeline.assert_not_armed, timeline.assert_not_run):
        with pytest.raises(ValueError, match=r"note\(\) does not fit"):
            assertion(tasks.note.s())
    with pytest.raises(ValueError, match="sets countdown"):
        timeline.assert_not_armed(tasks.note.s(7).set(countdown=5))
    arm(tasks.batch.s("a", 2))
    timeline.assert_armed(tasks.batch.s("a", 2))


def test_the_options_that_a_signature_sets_are_compared(timeline):
    arm(signed := tasks.note.s(7).set(queue="other", priority=3, headers={"a": 1}))
    for same in (signed, tasks.note.s(7), tasks.note.s(7).set(queue="other", headers=ANY)):
        timeline.assert_armed(same)
    for option in ({"queue": "mail"}, {"priority": 4}, {"time_limit": 5}):
        assert "found none" in failure(timeline.assert_armed, tasks.note.s(7).set(**option))


def test_none_asks_for_a_call_that_has_none(timeline):
    arm(tasks.note.s(7), key="k")
    assert "with no key" in failure(timeline.assert_armed, tasks.note, key=None)
    plain = arm(tasks.note.s(7))
    assert timeline.assert_armed(tasks.note, key=None, owner=None, name=None) == plain
    with pytest.raises(TypeError, match="Leave it out"):
        timeline.assert_not_armed(queue=None)


def test_a_run_is_remembered_when_its_call_is_replaced_or_replayed(timeline):
    arm(tasks.fail.s("replaced"), NOW, key="k")
    arm(tasks.fail.s("replayed"), NOW, attempts=1)
    timeline.run_due()
    arm(tasks.note.s("new"), key="k")
    assert DelayedCall.objects.replay() == 1

    for label in ("replaced", "replayed"):
        assert "but found 1" in failure(timeline.assert_not_run, tasks.fail.s(label))
        assert str(timeline.assert_raised(tasks.fail.s(label))) == f"bad {label}"
    timeline.assert_not_run(tasks.note)
    assert "found none" in failure(timeline.assert_raised, tasks.note)


def test_each_outcome_has_its_assertion(timeline):
    tasks.actions["refused"] = raises(Refused("GONE"))
    calls = {
        timeline.assert_ran: arm(tasks.note.s("ran")),
        timeline.assert_dropped: arm(tasks.note.s("dropped"), -HOUR, overdue=MINUTE),
        timeline.assert_failed: arm(tasks.fail.s("failed"), attempts=1),
        timeline.assert_refused: arm(tasks.act.s("refused")),
        timeline.assert_cancelled: arm(tasks.note.s("cancelled")),
    }
    cancel(calls[timeline.assert_cancelled].id)
    timeline.assert_not_run()
    timeline.advance(DAY)

    assert {assertion: assertion() for assertion in calls} == calls
    timeline.assert_not_armed()
    timeline.assert_not_run(tasks.note.s("dropped"))
    timeline.assert_refused(reason="GONE")
    assert "GONE" in failure(timeline.assert_refused, reason="OTHER")
    assert "but found 1" in failure(timeline.assert_not_run, tasks.fail)
    assert "Ended:" in failure(timeline.assert_ran, tasks.note, at=timeline.now)
    assert "ValueError: bad failed" in failure(timeline.assert_failed, error=KeyError)


def test_schedules_stored_and_declared(timeline):
    periodic(every=MINUTE, args=["declared"], **POLICY)(tasks.echo)
    stored = schedule(tasks.note.s("s"), key="k", cron="0 9 * * *", zone="Europe/Paris", **POLICY)

    timeline.assert_scheduled(tasks.echo, every=MINUTE)
    timeline.assert_scheduled(
        tasks.note.s("s"), cron="0  9 * * *", zone="europe/paris", next_at=timeline.now + 23 * HOUR
    )
    for wrong in ({"cron": "@daily"}, {"zone": "UTC"}, {"every": DAY}, {"next_at": timeline.now}):
        assert "0 9 * * *  Europe/Paris" in failure(timeline.assert_scheduled, key="k", **wrong)
    stored.pause()
    timeline.assert_scheduled(key="k", paused=True)
    assert "paused" in failure(timeline.assert_scheduled, key="k")
    assert "but found 1" in failure(timeline.assert_not_scheduled, tasks.note)
    timeline.assert_not_scheduled(tasks.fail)

    timeline.advance(seconds=59)
    timeline.assert_armed(tasks.echo)
    timeline.assert_not_armed()


class TestExceptionsOfTargets:
    def test_a_strict_timeline_fails_with_the_traceback_once(self, db):
        def scenario():
            with Timeline(strict=True) as timeline:
                arm(tasks.fail.s("x"))
                timeline.advance(DAY)

        text = failure(scenario)
        assert text.startswith("The target fail raised 5 times:\nTraceback")
        assert text.count('raise ValueError(f"bad {label}")') == 1
        assert "celery/app" not in text

    def test_any_timeline_adds_it_to_the_tests_own_failure(self, db):
        def scenario():
            with Timeline() as timeline:
                arm(tasks.fail.s("x"), NOW)
                timeline.run_due()
                raise KeyError("the test's own")

        with pytest.raises(KeyError) as caught:
            scenario()
        assert "ValueError: bad x" in caught.value.__notes__[0]

    def test_expected_ones_and_deliberate_endings_pass(self, db):
        error = ConnectionError("once")
        tasks.actions["flaky"] = lambda task: task.request.retries or raises(error)(task)
        tasks.actions["later"] = lambda task: task.request.retries or task.retry(countdown=1)
        tasks.actions["refused"] = raises(Refused("GONE"))
        with Timeline(strict=True) as timeline:
            for each in (tasks.auto.s("flaky"), tasks.act.s("later"), tasks.act.s("refused")):
                arm(each)
            arm(tasks.fail.s("x"), attempts=2)
            timeline.advance(DAY)

            assert sorted(each.task for each in timeline.raised) == ["auto", "fail", "fail"]
            assert timeline.assert_raised(tasks.auto, error=OSError) is error
            timeline.assert_failed(tasks.fail, error=ValueError)
            assert "that raised KeyError" in failure(timeline.assert_raised, error=KeyError)

    def test_expecting_one_kind_does_not_hide_another(self, db):
        errors = iter([KeyError("expected"), NameError("a bug")])
        tasks.actions["a"] = lambda task: raises(next(errors))(task)

        def scenario():
            with Timeline(strict=True) as timeline:
                arm(tasks.act.s("a"), attempts=2)
                timeline.advance(DAY)
                timeline.assert_raised(error=KeyError)

        assert "NameError: a bug" in failure(scenario)

    def test_a_batch_is_blamed_with_its_calls(self, timeline):
        tasks.actions["bad"] = raises(KeyError("bad"))
        calls = [arm(tasks.batch.s(label), attempts=2) for label in ("good", "bad")]
        timeline.advance(DAY)
        assert set(timeline.raised[0].call_ids) == {call.id for call in calls}
        assert timeline.assert_failed(tasks.batch, error=KeyError) == calls[1]

    @pytest.mark.parametrize("expected", [False, True])
    @pytest.mark.parametrize(
        ("task", "tenant", "error"),
        [
            (tasks.batch, None, KeyError),
            (tasks.act, None, Reject),
            (tasks.note, "enter", LookupError),
        ],
        ids=["call.fail", "Reject", "context"],
    )
    def test_those_that_celery_does_not_signal(self, db, settings, task, tenant, error, expected):
        settings.CADENCE = {"CONTEXT": {"tenant": "tests.observability.carriers.Brittle"}}
        tasks.actions["batch"] = lambda call: call.fail(KeyError("bad"))
        tasks.actions["act"] = raises(Reject("bad", requeue=False))

        def scenario():
            with Timeline(strict=True) as timeline:
                with as_tenant(tenant):
                    call = arm(task.s(task.name), attempts=1)
                arm(tasks.batch.s("good"))
                timeline.advance(DAY)
                assert [each.call_ids for each in timeline.raised] == [(call.id,)]
                if expected:
                    assert timeline.assert_failed(task, error=error) == call
                    assert type(timeline.assert_raised(task)) is error

        if expected:
            scenario()
        else:
            assert f"{error.__name__}: " in failure(scenario)
