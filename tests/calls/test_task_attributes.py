"""A task's own attributes are not taken for Cadence's options, and Celery's `expires` holds."""

from datetime import timedelta

import pytest
from celery import Task, shared_task
from django.core import checks

from cadence_app import InvalidCall, reschedule, schedule
from cadence_app.models import DelayedCall
from tests.sample.tasks import labels, started
from tests.support import DAY, HOUR, MINUTE, NOW, SECOND, arm, row, state, states
lazy from cadence_app import BatchedCall


class Paged(Task):
    batch_size = 500
    carries_context = False

    def unchained(self):
        """A method that happens to have the name of an option."""


@shared_task(base=Paged)
def export(customer):
    started(customer)


@shared_task(base=Paged)
def export_again():
    arm(export_again.s(), DAY)


@shared_task(batch_size="auto")
def export_range(first, last):
    started((first, last))


@shared_task(batch_size=500)
def unclear(customer):
    started(customer)


@shared_task(base=Paged, autoretry_for=(OSError,), bind=True)
def annotated(self, batch: list[BatchedCall]):
    started([call.args for call in batch])


@shared_task(expires=50)
def perishable(label):
    started(label)


@shared_task(expires=50, bind=True)
def flaky(self, countdown):
    started("flaky")
    raise self.retry(countdown=countdown) if countdown else OSError()


def test_a_task_class_with_a_batch_size_of_its_own_gets_its_arguments(timeline):
    arm(export.s(7), NOW)
    arm(export_range.s(1, 2), NOW)
    timeline.run_due()
    assert labels() == [7, (1, 2)]
    assert not [each for each in checks.run_checks() if each.id == "cadence.E004"]


def test_a_batch_size_that_could_mean_either_is_refused_with_both_fixes(db):
    with pytest.raises(InvalidCall, match=r"'customer'.*list\[BatchedCall\].*rename"):
        arm(unclear.s(7))


def test_an_annotation_shows_that_a_target_takes_batches(timeline):
    arm(annotated.s(7), NOW)
    arm(annotated.s(8), NOW)
    timeline.run_due()
    assert labels() == [[(7,), (8,)]]


def test_a_method_called_unchained_leaves_the_loop_guard_on(timeline):
    arm(export_again.s(), NOW)
    timeline.advance(5 * DAY)
    assert states() == {"done": 2, "refused": 1}


def test_an_attribute_cannot_lose_a_calls_context(db, settings):
    settings.CADENCE = {"CONTEXT": {"language": "tests.calls.test_task_attributes.Language"}}
    assert arm(export.s(7)).context == '{"language":"fr"}'


class Language:
    capture = staticmethod(lambda: "fr")
    restore = staticmethod(lambda value: None)


@pytest.mark.parametrize(("late", "end"), [(49, "done"), (51, "dropped")])
@pytest.mark.parametrize("overdue", [None, HOUR])
def test_a_tasks_expires_counts_from_the_due_time(timeline, late, end, overdue):
    call = arm(perishable.s("a"), HOUR, overdue=overdue)
    timeline.jump(HOUR + late * SECOND)
    timeline.run_due()
    assert state(call) == end


@pytest.mark.parametrize(("wait", "starts"), [(30, 2), (100, 1)])
@pytest.mark.parametrize("by_retry", [False, True])
def test_a_tasks_expires_bounds_its_retries(timeline, wait, starts, by_retry):
    call = arm(flaky.s(by_retry and wait), MINUTE, backoff=wait * SECOND)
    reschedule(call.id, after=HOUR)
    timeline.advance(DAY)
    assert (len(labels()), state(call)) == (starts, "dropped")


@pytest.mark.parametrize(("missed", "overdue"), [("drop", 30), ("latest", 50)])
def test_an_occurrence_has_the_shorter_of_its_policys_bound_and_expires(timeline, missed, overdue):
    schedule(perishable.s("a"), key="k", every=HOUR, missed=missed, overlap="skip")
    timeline.advance(HOUR)
    assert DelayedCall.objects.get(state="done").overdue == overdue * SECOND


def test_a_tasks_expires_follows_a_rescheduled_call(timeline):
    call = arm(perishable.s("a"), HOUR)
    reschedule(call.id, after=DAY)
    timeline.advance(DAY)
    assert labels() == ["a"]


def test_an_expires_in_the_routes_holds_too(timeline, celery_conf):
    end = timeline.now + MINUTE
    celery_conf(task_routes=[lambda name, args, *_, **__: {"expires": {1: 30, 2: end}[args[0]]}])
    seconds, moment = row(arm(export.s(1))), row(arm(export.s(2)))
    assert (seconds.overdue, seconds.expires_at) == (timedelta(seconds=30), None)
    assert (moment.overdue, moment.expires_at) == (None, end)


@pytest.mark.parametrize("missed", ["drop", "latest", "catch_up"])
def test_a_tasks_expires_bounds_each_occurrence_and_not_the_schedule(timeline, missed):
    schedule(perishable.s("a"), key="k", every=HOUR, missed=missed, overlap="queue")
    timeline.advance(2 * HOUR)
    timeline.jump(HOUR + 2 * MINUTE)
    timeline.run_due()
    assert labels() == ["a", "a"]
    timeline.advance(HOUR)
    assert DelayedCall.objects.filter(state="done").count() == 3
