"""An override of `apply_async` or `send_task` takes effect, or arming says why it cannot."""

import pytest
from celery import Celery, Task, shared_task, signature
from django.db import transaction

from cadence_app import Delay, InvalidCall, delay_many, schedule
from cadence_app.models import DelayedCall
from project.celery import app
from tests.sample.tasks import actions, labels, note, runs, started
from tests.support import HOUR, MINUTE, NOW, arm, atomic, row


class Overriding(Task):
    def apply_async(self, args=None, kwargs=None, **options):
        return actions["override"](super().apply_async, args, kwargs, options)


@shared_task(base=Overriding, bind=True)
def custom(self, label, user=None):
    started(label, user=user, request=self.request)


@shared_task(base=Overriding, bypass_apply_async=True)
def bypassing(label):
    started(label)


def test_an_override_adds_headers_and_changes_arguments(timeline):
    def override(send, args, kwargs, options):
        options.setdefault("headers", {})["by"] = args[0].__name__
        return send([args[0].__name__], {"user": 7}, queue="special", **options)

    actions["override"] = override
    call = arm(custom.s(int))
    delay_many(Delay(custom.s(kind), after=HOUR, overdue=None) for kind in (str, float))
    assert (call.queue, timeline.messages) == ("special", [])
    timeline.advance(HOUR)

    assert [(run.label, run.user, run.request.by) for run in runs] == [
        (name, 7, name) for name in ("int", "str", "float")
    ]


def test_an_override_takes_its_lock_once_and_knows_the_calls_id_and_time(timeline):
    locks = {}

    def override(send, args, kwargs, options):
        if args in locks:
            return None
        locks[args] = send(args, kwargs, **options).id, options["eta"]

    actions["override"] = override
    call = arm(custom.s("a"))
    with pytest.raises(InvalidCall, match=r"sent nothing.*bypass_apply_async=True"):
        arm(custom.s("a"))
    timeline.advance(HOUR)
    assert (labels(), locks) == (["a"], {("a",): (str(call.id), call.due_at)})


def test_an_override_sees_the_error_of_a_bad_call_and_can_release_its_lock(db):
    def override(send, args, kwargs, options):
        try:
            return send(args, kwargs, **options)
        except InvalidCall:
            started("released")
            raise

    actions["override"] = override
    with pytest.raises(InvalidCall, match="do not fit"):
        arm(custom.s())
    assert labels() == ["released"]


@pytest.mark.parametrize("eager", [False, True])
def test_an_override_that_waits_for_the_commit_arms_one_call(committing, celery_conf, eager):
    celery_conf(task_always_eager=eager)
    actions["override"] = lambda send, args, kwargs, options: transaction.on_commit(
        lambda: send(args, kwargs, headers={"by": "me"}, **options)
    )
    with atomic():
        arm(custom.s("a"))
    assert labels() == []
    committing.advance(HOUR)
    assert [run.request.by for run in runs] == ["me"]


def test_no_other_commit_hook_of_an_override_runs_before_the_commit(committing):
    def override(send, args, kwargs, options):
        transaction.on_commit(lambda: started("audited"))
        transaction.on_commit(lambda: send(args, kwargs, **options))

    actions["override"] = override
    with atomic(), pytest.raises(InvalidCall, match="sent nothing"):
        arm(custom.s("a"))
    committing.advance(HOUR)
    assert labels() == []


def test_an_override_that_sends_after_it_was_refused_starts_nothing(db, celery_conf):
    celery_conf(task_always_eager=True)
    later = []
    actions["override"] = lambda *given: later.extend(given)
    with pytest.raises(InvalidCall, match="sent nothing"):
        arm(custom.s("a"))
    send, args, kwargs, options = later
    send(args, kwargs, **options)
    assert labels() == []


def test_other_tasks_that_an_override_sends_go_out_as_usual(db, celery_conf):
    def override(send, args, kwargs, options):
        note.delay("audit")
        return send(args, kwargs, **options)

    celery_conf(task_always_eager=True)
    actions["override"] = override
    assert arm(custom.s("a")).state == "pending"
    assert labels() == ["audit"]


def test_an_override_that_arms_its_own_task_is_told_to_bypass(db):
    actions["override"] = lambda send, args, kwargs, options: arm(custom.s(*args))
    with pytest.raises(InvalidCall, match=r"arms it again.*bypass_apply_async=True"):
        arm(custom.s("a"))


def test_an_override_may_set_an_expiry(db):
    actions["override"] = lambda send, args, kwargs, options: send(args, expires=60, **options)
    assert row(arm(custom.s("a"))).overdue == MINUTE


@pytest.mark.parametrize("change", [{"countdown": 5}, {"task_id": "mine"}])
def test_an_override_cannot_change_the_time_or_the_id(db, change):
    actions["override"] = lambda send, args, kwargs, options: send(args, **options | change)
    with pytest.raises(InvalidCall, match=rf"sets {next(iter(change))}.*bypass_apply_async=True"):
        arm(custom.s("a"))
    assert not DelayedCall.objects.exists()


def test_a_schedule_refuses_an_override_unless_the_task_bypasses_it(timeline):
    policies = {"key": "k", "every": HOUR, "missed": "drop", "overlap": "skip"}
    with pytest.raises(InvalidCall, match=r"overrides apply_async.*bypass_apply_async=True"):
        schedule(custom.s("a"), **policies)
    schedule(bypassing.s("scheduled"), **policies)
    arm(bypassing.s("armed"), NOW)
    timeline.advance(HOUR)
    assert labels() == ["armed", "scheduled"]


def test_an_applications_send_task_takes_effect_for_calls_and_schedules_say_that_it_cannot(
    timeline, monkeypatch
):
    class Tenanted(Celery):
        def send_task(self, name, args=None, kwargs=None, **options):
            return super().send_task(name, args=args, headers={"schema": "north"}, **options)

    monkeypatch.setattr(app, "__class__", Tenanted)
    arm(note.s("a"))
    arm(signature("billing.charge"), remote=True)
    hourly = {"key": "k", "every": HOUR, "missed": "drop", "overlap": "skip"}
    with pytest.raises(InvalidCall, match=r"Tenanted.send_task.*bypass_apply_async"):
        schedule(note.s("b"), **hourly)
    with pytest.raises(InvalidCall, match=r"Tenanted.send_task.*a local task"):
        schedule(signature("billing.charge"), remote=True, **hourly)
    schedule(bypassing.s("b"), **hourly)
    timeline.advance(HOUR)

    options = DelayedCall.objects.filter(state="done").values_list("options", flat=True)
    assert sorted(options, key=bool) == [None, *['{"headers":{"schema":"north"}}'] * 2]
