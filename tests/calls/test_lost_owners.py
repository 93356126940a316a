"""Nothing of an owner runs once it is gone, and its calls are found under each of its names."""

from contextlib import contextmanager

import pytest
from django.core.management.sql import emit_post_migrate_signal
from django.db import connection, migrations

from cadence_app.calls import keys
from cadence_app.models import DelayedCall, Schedule
from tests.sample.models import Book, Document, LockedToken, Locker, Reading, Shelf, Token
from tests.sample.tasks import batch, fail, labels, note
from tests.support import DAY, HOUR, NOW, open_transaction, row, state

HOURLY = {"every": HOUR, "missed": "drop", "overlap": "skip"}


def arm_on(owner, signature, **options):
    return owner.delays.arm(signature, **{"after": HOUR, "overdue": None, **options})


def delete_unheard(owner):
    """Delete its row with no signal, as raw SQL does."""
    rows = type(owner).objects.filter(pk=owner.pk)
    rows._raw_delete(rows.db)


def test_an_owner_that_the_database_deletes_runs_nothing_more(timeline):
    book = Book.objects.create(shelf=Shelf.objects.create())
    call = arm_on(book, note.s("call"), after=3 * HOUR)
    stored = book.delays.schedule(note.s("occurrence"), name="s", **HOURLY)
    timeline.advance(HOUR)
    Shelf.objects.all().delete()
    timeline.advance(DAY)

    assert (labels(), state(call), row(call).attempt) == (["occurrence"], "cancelled", 0)
    assert Schedule.objects.get(pk=stored.pk).state == "ended"


def test_a_batch_leaves_out_only_the_calls_of_owners_that_are_gone(timeline):
    kept, gone = Token.objects.create(), Token.objects.create()
    calls = [arm_on(kept, batch.s("kept")), arm_on(gone, batch.s("gone"))]
    delete_unheard(gone)
    timeline.advance(HOUR)
    assert (labels(), [state(call) for call in calls]) == (["kept"], ["done", "cancelled"])
    assert row(calls[1]).reason.startswith("OWNER_DELETED")


def test_owners_with_composite_keys_are_looked_up_too(timeline):
    kept, gone = (Reading.objects.create(at=timeline.now + n * DAY, value="1.50") for n in (0, 1))
    arm_on(kept, note.s("kept"))
    arm_on(gone, note.s("gone"))
    delete_unheard(gone)
    timeline.advance(HOUR)
    assert labels() == ["kept"]


def test_a_dead_call_of_a_deleted_owner_does_not_run_when_it_is_replayed(timeline):
    document = Document.objects.create()
    call = arm_on(document, fail.s("a"), after=NOW, attempts=1)
    timeline.run_due()
    document.delete()
    DelayedCall.objects.replay()
    timeline.run_due()
    assert (labels(), state(call)) == (["a"], "cancelled")


def test_a_call_that_is_armed_while_its_owner_is_deleted_does_not_run(committing):
    document = Document.objects.create()
    stale = Document.objects.get()

    def arm_both():
        stale.delays.schedule(note.s("occurrence"), name="s", **HOURLY)
        return arm_on(stale, note.s("call"))

    if connection.vendor == "sqlite":  # It has one writer at a time.
        document.delete()
        call = arm_both()
    else:
        with open_transaction(arm_both, commit=True) as call:
            document.delete()
    committing.advance(DAY)
    assert (labels(), state(call), Schedule.objects.get().state) == ([], "cancelled", "ended")


def test_a_call_whose_model_is_unknown_runs(timeline):
    arm_on(Document.objects.create(), note.s("a"))
    DelayedCall._base_manager.update(owner="gone.model:1")
    timeline.advance(HOUR)
    assert labels() == ["a"]


if connection.vendor == "postgresql":

    def test_an_owner_that_row_security_hides_is_not_taken_for_deleted(timeline):
        arm_on(Token.objects.create(), note.s("a"))
        with connection.cursor() as cursor:
            cursor.execute(
                "ALTER TABLE sample_token ENABLE ROW LEVEL SECURITY; CREATE ROLE tenant_bound;"
                "GRANT ALL ON ALL TABLES IN SCHEMA public TO tenant_bound;"
                "SET LOCAL ROLE tenant_bound"
            )
        assert not Token.objects.exists()
        timeline.advance(HOUR)
        assert labels() == ["a"]


def test_a_model_with_two_owning_parents_has_the_calls_of_both(timeline):
    both = LockedToken.objects.create()
    token, locker = Token.objects.get(), Locker.objects.get()
    arm_on(token, note.s("token"), name="a")
    arm_on(locker, note.s("locker"), name="b")
    locker.delays.schedule(note.s("occurrence"), name="s", **HOURLY)

    assert both.delays.pending().count() == 2
    assert not arm_on(both, note.s("replaced"), name="b").created
    assert not both.delays.schedule(note.s("changed"), name="s", **HOURLY).created
    assert both.delays.get("b").args == ("replaced",)
    assert both.delays.reschedule("b", after=DAY)
    assert [both.delays.cancel("a"), both.delays.cancel("b"), both.delays.unschedule("s")] == [
        True
    ] * 3
    timeline.advance(2 * DAY)
    assert labels() == []


@contextmanager
def named(monkeypatch, model_name):
    with monkeypatch.context() as earlier:
        earlier.setattr(Document._meta, "model_name", model_name)
        yield


def migrate(*operations, backwards=False):
    migration = migrations.Migration("0002_rename", "sample")
    migration.operations = list(operations)
    emit_post_migrate_signal(
        0, False, "default", plan=[(migration, backwards)] if operations else []
    )


@pytest.mark.parametrize("how", ["forwards", "backwards", "in state only", "by the setting"])
def test_calls_and_schedules_follow_a_renamed_model(timeline, monkeypatch, settings, how):
    document = Document.objects.create()
    with named(monkeypatch, "paper"):
        for name in "ab":
            arm_on(document, note.s(name), name=name)
        arm_on(document, note.s("unnamed"))
        document.delays.schedule(note.s("occurrence"), name="s", **HOURLY)
    assert document.delays.get("a") is None

    rename = migrations.RenameModel("Paper", "Document")
    match how:
        case "forwards":
            migrate(rename)
        case "backwards":
            migrate(migrations.RenameModel("Document", "Paper"), backwards=True)
        case "in state only":
            migrate(migrations.SeparateDatabaseAndState(state_operations=[rename]))
        case "by the setting":
            settings.CADENCE = {"RENAMED": {"sample.Paper": "sample.Document"}}
            migrate()

    assert document.delays.pending().count() == 3
    assert document.delays.cancel("a")
    assert not arm_on(document, note.s("new b"), name="b").created
    assert not document.delays.schedule(note.s("new occurrence"), name="s", **HOURLY).created
    timeline.advance(HOUR)
    assert sorted(labels()) == ["new b", "new occurrence", "unnamed"]


def test_a_rename_is_followed_though_its_run_of_migrate_failed(timeline, monkeypatch):
    document = Document.objects.create()
    with named(monkeypatch, "paper"):
        arm_on(document, note.s("a"), name="a")
    applied = migrations.Migration("0002_rename", "sample")
    applied.operations = [migrations.RenameModel("Paper", "Document")]
    monkeypatch.setattr("cadence_app.owners.renames._applied", lambda _: [(applied, False)])
    migrate()
    assert document.delays.cancel("a")


def test_a_model_that_takes_a_renamed_ones_name_has_schedules_of_its_own(timeline, monkeypatch):
    document = Document.objects.create()
    with named(monkeypatch, "paper"):
        document.delays.schedule(note.s("renamed"), name="s", **HOURLY)
    migrate(migrations.RenameModel("Paper", "Document"))
    with named(monkeypatch, "paper"):
        made = [document.delays.schedule(note.s("new"), name="s", **HOURLY).created for _ in "12"]
    timeline.advance(HOUR)
    assert (made, sorted(labels())) == ([True, False], ["new", "renamed"])


def test_a_name_that_was_armed_again_after_the_rename_keeps_the_newer_call(timeline, monkeypatch):
    document = Document.objects.create()
    with named(monkeypatch, "paper"):
        arm_on(document, note.s("old"), name="a")
    new = arm_on(document, note.s("new"), name="a")
    migrate(migrations.RenameModel("Paper", "Document"))

    assert row(new).slot.hex == keys.slot("a", new.owner)
    timeline.advance(HOUR)
    assert (labels(), document.delays.all().count()) == (["new"], 2)
