"""Values that go from arming to running."""

import pytest
from django.core.management import call_command
from django.core.management.base import SystemCheckError
from django.utils import translation

from cadence_app import Delay, InvalidCall, delay_many, periodic
from cadence_app.models import DelayedCall
from tests.observability import carriers
from tests.observability.carriers import as_tenant, tenant
from tests.sample.tasks import act, actions, auto, batch, labels, note, runs
from tests.schedules.support import hourly
from tests.support import DAY, HOUR, NOW, arm, row, states

TENANT = {"tenant": f"{carriers.__name__}.tenant"}


@pytest.fixture(autouse=True)
def seen(settings):
    """The label and tenant of each start of `act` or `batch` with one of these labels."""
    settings.CADENCE = {"CONTEXT": TENANT}
    seen = []
    for label in "abc":
        actions[label] = lambda _, label=label: seen.append((label, tenant.get(None)))
    return seen


def test_it_is_restored_an_hour_later_and_then_cleared(timeline, seen):
    with as_tenant("acme"):
        arm(act.s("a"))
    arm(act.s("b"))
    timeline.advance(HOUR)
    assert seen == [("a", "acme"), ("b", None)]
    assert tenant.get(None) is None


def test_a_call_with_none_sees_neither_the_last_run_s_nor_the_test_s_own(timeline, seen):
    actions["careless"] = lambda _: tenant.set("left behind")
    for label in ("a", "careless", "b"):
        arm(act.s(label))
    with as_tenant("ambient"):
        timeline.advance(HOUR)
        assert tenant.get() == "ambient"
    assert seen == [("a", None), ("b", None)]


def test_it_reaches_retries_and_the_calls_that_a_target_arms(timeline, seen):
    def fail_and_then_arm(_):
        if len(runs) == 1:
            raise ValueError
        arm(act.s("a"))

    actions["first"] = fail_and_then_arm
    with as_tenant("acme"):
        arm(act.s("first"))
    timeline.advance(DAY)
    assert seen == [("a", "acme")]


def test_an_object_can_carry_what_is_not_a_variable(timeline, settings):
    settings.CADENCE = {"CONTEXT": {"language": f"{carriers.__name__}.Language"}}
    languages = []
    actions["a"] = lambda _: languages.append(translation.get_language())
    with translation.override("fr"):
        arm(act.s("a"))
    timeline.advance(HOUR)
    assert [*languages, translation.get_language()] == ["fr", "en-us"]


@pytest.mark.parametrize(("on_conflict", "whose"), [("replace", "second"), ("keep", "first")])
@pytest.mark.parametrize("bulk", [False, True])
def test_it_goes_with_the_arguments_under_a_key(timeline, seen, on_conflict, whose, bulk):
    for name in ("first", "second"):
        with as_tenant(name):
            how = {"after": HOUR, "overdue": None, "key": "k", "on_conflict": on_conflict}
            delay_many([Delay(act.s("a"), **how)]) if bulk else arm(act.s("a"), **how)
    timeline.advance(HOUR)
    assert seen == [("a", whose)]


def arm_for_two_tenants():
    def delays():
        for label, name in zip("abc", "xyx", strict=True):
            with as_tenant(name):
                yield Delay(batch.s(label), after=HOUR, overdue=None)

    delay_many(delays())


def test_a_batch_holds_the_calls_of_one_tenant(timeline, seen):
    arm_for_two_tenants()
    timeline.advance(HOUR)
    assert seen == [("a", "x"), ("c", "x"), ("b", "y")]
    assert [run.size for run in runs] == [2, 2, 1]


def test_a_mixed_batch_from_an_older_sweep_is_taken_apart(timeline, seen):
    arm_for_two_tenants()
    timeline.jump(HOUR)
    timeline.sweep()
    timeline.messages[0].body[0][0] += timeline.messages.pop().body[0][0]
    timeline.advance(HOUR)
    assert sorted(seen) == [("a", "x"), ("b", "y"), ("c", "x")]


def test_a_stored_schedule_has_its_caller_s_and_a_declared_one_none(timeline, seen):
    with as_tenant("acme"):
        periodic(args=["b"], every=HOUR, missed="latest", overlap="skip")(act)
        hourly(act.s("a"))
        timeline.sweep()
    hourly(act.s("a"))
    timeline.advance(HOUR)
    assert sorted(seen) == [("a", "acme"), ("b", None)]


def test_a_worker_that_lacks_the_name_does_not_run_the_task(timeline, settings, seen):
    with as_tenant("acme"):
        call = arm(act.s("a"), NOW)
    settings.CADENCE = {}
    timeline.run_due()
    assert (labels(), "The call carries 'tenant'" in row(call).reason) == ([], True)
    settings.CADENCE = {"CONTEXT": {"tenant": None}}
    timeline.advance(HOUR)
    assert seen == [("a", None)]


def test_a_carrier_that_fails_costs_an_attempt_only_before_the_run(timeline, settings, caplog):
    settings.CADENCE = {"CONTEXT": {"brittle": f"{carriers.__name__}.Brittle", **TENANT}}
    with as_tenant("enter"):
        never = arm(auto.s("a"), attempts=2)
    with as_tenant("exit"):
        arm(note.s("b"))
    timeline.advance(DAY)
    assert (labels(), states()) == (["b"], {"failed": 1, "done": 1})
    assert (row(never).attempt, row(never).reason) == (2, "LookupError: no such tenant")
    assert "could not be cleared" in caplog.text
    assert tenant.get(None) is None


@pytest.mark.parametrize("value", [object(), "x" * 20_000])
def test_a_value_that_cannot_be_stored_is_refused(timeline, value):
    with as_tenant(value), pytest.raises(InvalidCall, match=r"CONTEXT'\] captured \(tenant\)"):
        arm(note.s("a"))
    assert not DelayedCall.objects.exists()


@pytest.mark.parametrize("path", ["no.such.thing", "os.getcwd"])
def test_a_bad_path_is_a_check_error(settings, path):
    settings.CADENCE = {"CONTEXT": {"tenant": path}}
    with pytest.raises(SystemCheckError, match=r"cadence\.E010"):
        call_command("check")
