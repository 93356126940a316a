"""Keys, owners and schedules of different tenants never meet."""

import pytest
from django.contrib.admin.models import CHANGE, LogEntry
from django.urls import reverse

from cadence_app import (
    Delay,
    InvalidCall,
    UnknownCall,
    cancel,
    delay_many,
    reschedule,
    schedule,
    unschedule,
)
from cadence_app.core import conf
from cadence_app.dispatch.scheduler import declared
from cadence_app.models import DelayedCall, Schedule
from cadence_app.schedules.decorators import periodic
from cadence_app.storage import statements
from tests.observability.carriers import as_tenant, tenant
from tests.sample.models import Document
from tests.sample.tasks import act, actions, fail, labels, note, runs
from tests.support import DAY, HOUR, NOW, arm, start_and_die, state

CONTEXT = {"CONTEXT": {"tenant": "tests.observability.carriers.tenant"}}
HOURLY = {"every": HOUR, "missed": "drop", "overlap": "skip"}
LATER = {"after": HOUR, "overdue": None}


@pytest.fixture(autouse=True)
def tenants(settings):
    settings.CADENCE = CONTEXT | {"TENANT": "tenant"}


@pytest.fixture
def seen():
    """The tenant in which each label ran."""
    found = {}
    for label in "abc":
        actions[label] = lambda _, label=label: found.update({label: tenant.get(None)})
    return found


def test_each_tenant_has_its_own_call_under_a_key(timeline, seen):
    for name in "ab":
        with as_tenant(name):
            assert arm(act.s(name), key="k").created
    assert arm(act.s("c"), key="k").created
    timeline.advance(HOUR)
    assert seen == {"a": "a", "b": "b", "c": None}


def test_a_key_reaches_only_the_tenants_own_call(timeline):
    with as_tenant("a"):
        call = arm(note.s("a"), key="k")
    with as_tenant("b"):
        assert not cancel(key="k")
        assert not reschedule(key="k", after=DAY)
    with as_tenant("a"):
        assert arm(note.s("again"), key="k").id == call.id
        assert reschedule(key="k", after=DAY)
        assert cancel(key="k")


def test_code_with_no_tenant_is_told_that_a_key_is_a_tenants(timeline):
    with as_tenant("a"):
        arm(note.s("a"), key="k")
        schedule(note.s("a"), key="s", **HOURLY)
    for change in (
        lambda: cancel(key="k"),
        lambda: reschedule(key="k", after=DAY),
        lambda: unschedule("s"),
    ):
        with pytest.raises(InvalidCall, match="no tenant is current"):
            change()
    assert (cancel(key="other"), unschedule("other")) == (False, False)


def test_each_tenant_replays_its_own_calls(timeline, monkeypatch):
    monkeypatch.setattr(statements.replay, "_compiled", {})
    for name in "ab":
        with as_tenant(name):
            arm(fail.s(name), NOW, key="k", attempts=1)
    timeline.run_due()
    with as_tenant("a"):
        assert DelayedCall.objects.replay() == 1
    timeline.run_due()
    assert labels() == ["a", "b", "a"]


def test_a_tenants_overview_shows_no_action_of_another(timeline, admin_client, admin_user):
    for name in "ab":
        with as_tenant(name):
            stored = schedule(note.s(name), key=f"key-of-{name}", **HOURLY)
        LogEntry.objects.log_actions(admin_user.pk, [stored], CHANGE, "Paused.")
    with as_tenant("a"):
        page = admin_client.get(reverse("admin:cadence_app_delayedcall_overview")).text
    assert ("key-of-a" in page, "key-of-b" in page) == (True, False)


def test_another_tenants_id_is_unknown(timeline):
    with as_tenant("a"):
        call = arm(note.s("a"))
    with as_tenant("b"):
        with pytest.raises(UnknownCall):
            cancel(call.id)
        with pytest.raises(UnknownCall):
            reschedule(call.id, after=DAY)
    assert cancel(call.id)


def test_querysets_hold_the_current_tenants_rows(timeline):
    for name in "ab":
        with as_tenant(name):
            arm(note.s(name), key=f"user:{name}")
            schedule(note.s(name), key="s", **HOURLY)
    arm(note.s("nobody's"), key="user:c")
    with as_tenant("a"):
        assert [call.args for call in DelayedCall.objects.all()] == [("a",)]
        assert Schedule.objects.pause() == 1
        chosen = DelayedCall.objects.filter(key__startswith="user:")[:5]
    with as_tenant("b"):
        assert chosen.cancel() == 1
    timeline.advance(HOUR)
    assert sorted(labels()) == ["b", "b", "nobody's"]


def test_delay_many_takes_each_calls_tenant_as_it_is_yielded(timeline, seen):
    def delays():
        for name in "ab":
            with as_tenant(name):
                yield Delay(act.s(name), key="k", **LATER)

    delay_many(delays())
    timeline.advance(HOUR)
    assert seen == {"a": "a", "b": "b"}


def test_an_owners_calls_and_schedules_are_each_tenants_own(timeline):
    document = Document.objects.create()
    for name in "ab":
        with as_tenant(name):
            assert document.delays.arm(note.s(name), name="24h", **LATER).created
            assert document.delays.schedule(note.s(name), name="s", **HOURLY).created
    with as_tenant("a"):
        assert document.delays.get("24h").args == ("a",)
        assert document.delays.cancel("24h")
        assert document.delays.unschedule("s")
        assert (document.delays.pending().count(), document.delays.get("24h")) == (0, None)
    timeline.advance(HOUR)
    assert labels() == ["b", "b"]


def test_code_with_no_tenant_reaches_an_owners_calls(timeline):
    document = Document.objects.create()
    with as_tenant("a"):
        document.delays.arm(note.s("a"), name="24h", **LATER)
    assert document.delays.cancel("24h")


def test_schedules_under_one_key(timeline, seen):
    for name in "abc":
        with as_tenant(name):
            assert schedule(act.s(name), key="s", **HOURLY).created
    with as_tenant("c"):
        assert (unschedule("s"), unschedule("s")) == (True, False)
    timeline.advance(HOUR)
    assert seen == {"a": "a", "b": "b"}


def test_a_sweep_and_a_timeline_serve_every_tenant_whichever_is_current(timeline):
    with as_tenant("a"):
        call = arm(fail.s("a"), attempts=2)
    with as_tenant("b"):
        timeline.advance(DAY)
    assert (state(call), runs[0].at, len(runs)) == ("failed", call.due_at, 2)


def test_a_declared_schedule_is_no_tenants(timeline):
    periodic(args=["declared"], **HOURLY)(note)
    assert declared.declarations
    with as_tenant("a"):
        timeline.advance(HOUR)
        assert (Schedule.objects.count(), DelayedCall.objects.count()) == (0, 0)
    assert labels() == ["declared"]


def test_a_tenants_admin_shows_only_its_own(timeline, admin_client, settings):
    calls = {}
    for name in "ab":
        with as_tenant(name):
            calls[name] = arm(note.s(name), key=f"key-of-{name}")
    with as_tenant("a"):
        page = admin_client.get(reverse("admin:cadence_app_delayedcall_changelist")).text
        other = admin_client.get(
            reverse("admin:cadence_app_delayedcall_change", args=[calls["b"].pk])
        )
        overview = admin_client.get(reverse("admin:cadence_app_delayedcall_overview"))
    assert ("key-of-a" in page, "key-of-b" in page, other.status_code) == (True, False, 302)
    assert overview.status_code == 200


@pytest.mark.parametrize("context", [{}, {"tenant": None}])
def test_the_setting_must_name_an_entry_of_the_context(settings, context):
    settings.CADENCE = {"TENANT": "tenant", "CONTEXT": context}
    [(problem, _fix)] = conf.mistakes()
    assert "does not carry" in problem


class TestRowsFromBeforeTenantsWereToldApart:
    @pytest.fixture(params=[7, "acme"])
    def owner(self, request):
        return request.param

    @pytest.fixture
    def other(self, owner):
        """A tenant whose name begins as the owner's does."""
        return 77 if owner == 7 else "acme2"

    @pytest.fixture
    def document(self, timeline, settings, owner):
        document, now = Document.objects.create(), settings.CADENCE
        settings.CADENCE = CONTEXT
        with as_tenant(owner):
            arm(note.s("keyed"), key="k")
            document.delays.arm(note.s("owned"), name="24h", **LATER)
            schedule(note.s("schedule"), key="s", **HOURLY)
            document.delays.schedule(note.s("owned schedule"), name="s", **HOURLY)
        assert set(DelayedCall.objects.values_list("tenant", flat=True)) == {None}
        settings.CADENCE = now
        return document

    def end_all(self, document):
        delays = document.delays
        return [cancel(key="k"), delays.cancel("24h"), unschedule("s"), delays.unschedule("s")]

    def store_all(self, document):
        return [
            arm(note.s("new"), key="k").created,
            document.delays.arm(note.s("new"), name="24h", **LATER).created,
            schedule(note.s("new"), key="s", **HOURLY).created,
            document.delays.schedule(note.s("new"), name="s", **HOURLY).created,
        ]

    def test_their_tenant_finds_and_cancels_them(self, timeline, document, owner):
        with as_tenant(owner):
            assert document.delays.get("24h").args == ("owned",)
            assert (DelayedCall.objects.count(), Schedule.objects.count()) == (2, 2)
            assert self.end_all(document) == [True] * 4
        timeline.advance(DAY)
        assert labels() == []

    def test_their_tenant_replaces_them(self, timeline, document, owner, other):
        with as_tenant(owner):
            assert self.store_all(document) == [False] * 4
            delay_many([Delay(note.s("new"), key="k", **LATER)])
        with as_tenant(other):
            assert self.end_all(document) == [False] * 4
        timeline.advance(HOUR)
        assert labels() == ["new"] * 4

    def test_no_other_tenant_does(self, timeline, document, other):
        with as_tenant(other):
            assert (DelayedCall.objects.count(), document.delays.get("24h")) == (0, None)
            assert self.store_all(document) == [True] * 4
            assert self.end_all(document) == [True] * 4
        timeline.advance(HOUR)
        assert sorted(labels()) == ["keyed", "owned", "owned schedule", "schedule"]

    def test_one_that_names_no_tenant_is_found_as_before_but_not_shown(
        self, timeline, settings, admin_client
    ):
        now, settings.CADENCE = settings.CADENCE, {}
        arm(note.s("a"), key="a:reindex")
        settings.CADENCE = now
        with as_tenant("a"):
            page = admin_client.get(reverse("admin:cadence_app_delayedcall_changelist")).text
            assert "a:reindex" not in page
            assert DelayedCall.objects.filter(key__startswith="a:").count() == 1
            assert cancel(key="a:reindex")

    def test_tenants_do_not_meet_under_the_key_of_one_that_is_running(self, timeline, settings):
        now, settings.CADENCE = settings.CADENCE, {}
        arm(note.s("old"), NOW, key="k")
        timeline.sweep()
        start_and_die(timeline, timeline.messages[0])
        settings.CADENCE = now
        for name in "ab":
            with as_tenant(name):
                assert arm(note.s(name), key="k").created
        with as_tenant("b"):
            assert cancel(key="k")
        timeline.advance(HOUR)
        assert labels() == ["a"]

    def test_the_owner_of_one_that_names_no_tenant_is_not_looked_for(self, timeline, settings):
        language = {"language": "tests.observability.carriers.Language"}
        settings.CADENCE = {"CONTEXT": language}
        Document(pk=Document.objects.create().pk).delays.arm(note.s("a"), **LATER)
        Document.objects.all()._raw_delete("default")  # As in a schema that lacks the row.
        settings.CADENCE = {"CONTEXT": language | CONTEXT["CONTEXT"], "TENANT": "tenant"}
        timeline.advance(HOUR)
        assert labels() == ["a"]
