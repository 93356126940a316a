"""A call is live in exactly one place, however often the import is repeated or interrupted."""

from datetime import UTC, datetime

import pytest
lazy from django_celery_beat.models import ClockedSchedule, PeriodicTask, PeriodicTasks

from cadence_app.models import DelayedCall
from cadence_app.testing import Timeline
from tests.moving_in.support import apply, beat_would_send, clocked, enabled
from tests.sample import tasks
from tests.support import DAY, HOUR, MINUTE, together
lazy from cadence_app.beat_import import cross_database, move, rows

pytestmark = pytest.mark.beat

FAR = datetime(2999, 1, 1, tzinfo=UTC)


class Crash(BaseException):
    pass


def crash(*_, **__):
    raise Crash


def test_repeating_arms_nothing_even_after_pruning_and_enabling(timeline):
    clocked(description="Ours.")
    apply()
    assert "It has been imported" in apply()
    timeline.advance(40 * DAY)
    assert not DelayedCall.objects.exists()

    PeriodicTask.objects.update(enabled=True, total_run_count=0)
    assert "1 disabled again" in apply("--beat-stopped")

    timeline.advance(DAY)
    assert (len(tasks.runs), enabled()) == (1, [])
    description = PeriodicTask.objects.get().description
    assert description.startswith("Ours.\n\nMoved to Cadence")
    assert description.count("Cadence") == 1


def test_beat_does_not_send_a_row_that_is_enabled_again(timeline):
    clocked()
    apply()
    clocked("not imported")
    PeriodicTask.objects.update(enabled=True)
    timeline.jump(HOUR)
    assert beat_would_send("not imported")
    assert not beat_would_send()


def test_a_row_that_is_given_a_new_time_moves_its_call(timeline):
    clocked()
    apply()
    later = ClockedSchedule.objects.create(clocked_time=timeline.now + DAY)
    PeriodicTask.objects.update(clocked=later)
    assert "To import the change, enable it" in apply()
    PeriodicTask.objects.update(enabled=True)
    assert "replaces that call" in apply()
    timeline.assert_armed(tasks.echo, after=DAY)
    timeline.assert_armed(tasks.echo)


@pytest.mark.parametrize("skew", [-HOUR, HOUR])
def test_beat_is_told_whichever_clock_wrote_last(timeline, skew):
    clocked()
    PeriodicTasks.objects.update(last_update=timeline.now + skew)
    apply()
    assert PeriodicTasks.last_change() > timeline.now + skew


def test_a_crash_keeps_whole_batches_only(committing, monkeypatch):
    for name in "abcde":
        clocked(name)
    monkeypatch.setattr(rows, "BATCH", 2)
    steps = iter([move.delay_many, crash])
    with monkeypatch.context() as patch, pytest.raises(Crash):  # noqa: PT012
        patch.setattr(move, "delay_many", lambda delays: next(steps)(delays))
        apply()
    assert enabled() == ["c", "d", "e"]
    committing.assert_armed(times=2)
    assert "3 imported" in apply()
    committing.assert_armed(times=5)


def test_a_batch_that_stalls_until_a_row_is_near_leaves_it(committing, monkeypatch):
    clocked("near", 7 * MINUTE)
    clocked("far", DAY)
    arm = move.delay_many
    monkeypatch.setattr(move, "delay_many", lambda d: (arm(d), committing.jump(minutes=5)))
    apply()
    assert enabled() == ["near"]
    assert committing.assert_armed().key == "beat:far"


def test_two_imports_at_once_arm_each_row_once(committing, monkeypatch):
    monkeypatch.setattr(rows, "BATCH", 5)
    for number in range(30):
        clocked(f"row {number}")
    outputs = together(apply, apply)
    assert "".join(outputs).count("import  'row") == 30
    assert list(DelayedCall.objects.values_list("armings", flat=True)) == [1] * 30


class CallsApart:
    def db_for_write(self, model, **_):
        return "other" if model._meta.app_label == "cadence_app" else None

    db_for_read = db_for_write


@pytest.mark.django_db(transaction=True, databases=["default", "other"])
class TestInAnotherDatabase:
    @pytest.fixture
    def timeline(self, settings, start):
        settings.DATABASE_ROUTERS = [CallsApart()]
        with Timeline(start, strict=True) as timeline:
            clocked()
            yield timeline

    def crashing(self, monkeypatch, step, *options):
        disable = rows.disable
        patches = {
            "before the row is taken": (rows, "disable", lambda r, t=None: t and crash()),
            "before arming": (cross_database, "delay_many", crash),
            "after arming": (
                rows,
                "disable",
                lambda r, t=None: disable(r, t) if t else r and crash(),
            ),
            "at the very end": (cross_database, "cancel", crash),
        }
        with monkeypatch.context() as patch:
            patch.setattr(*patches[step])
            with pytest.raises(Crash):
                apply(*options)

    def test_only_the_call_is_left_waiting(self, timeline):
        apply()
        assert timeline.assert_armed(after=HOUR)._state.db == "other"
        timeline.assert_armed()
        assert "It has been imported" in apply()

    def test_a_crash_before_the_row_is_taken_leaves_it_to_beat(self, timeline, monkeypatch):
        self.crashing(monkeypatch, "before the row is taken")
        timeline.advance(HOUR)
        assert (tasks.runs, beat_would_send()) == ([], True)

    @pytest.mark.parametrize("step", ["before arming", "after arming", "at the very end"])
    def test_a_worker_finishes_what_a_crash_left(self, timeline, monkeypatch, step):
        self.crashing(monkeypatch, step)
        assert enabled() == []
        timeline.advance(HOUR)
        assert timeline.assert_ran(tasks.echo, at=timeline.now).armings == 1
        assert "It has been imported" in apply()

    @pytest.mark.parametrize("step", ["before arming", "after arming"])
    def test_so_does_a_repeat(self, timeline, monkeypatch, step):
        self.crashing(monkeypatch, step)
        assert "1 finished" in apply()
        timeline.advance(DAY)
        assert timeline.assert_ran(tasks.echo).armings == 1

    def test_a_call_that_ran_before_the_import_was_finished_is_not_armed_again(
        self, timeline, monkeypatch
    ):
        self.crashing(monkeypatch, "after arming")
        DelayedCall.objects.filter(key="beat:row").run_now()
        timeline.advance(DAY)
        timeline.assert_ran(tasks.echo)

    def test_a_repeat_that_cannot_finish_says_so(self, timeline, monkeypatch):
        PeriodicTask.objects.update(task="billing.charge")
        self.crashing(monkeypatch, "before arming", "--remote=billing.*")
        assert "disabled and not armed yet" in apply()
        timeline.advance(MINUTE)
        timeline.assert_armed("billing.charge", remote=True)


def imported(timeline, **changes):
    """A row that is due in a day, changed and enabled after its import."""
    clocked(after=DAY)
    apply()
    if after := changes.pop("after", None):
        changes["clocked"] = ClockedSchedule.objects.create(clocked_time=timeline.now + after)
    PeriodicTask.objects.update(enabled=True, **changes)


@pytest.mark.parametrize("after", [2 * MINUTE, -MINUTE])
def test_a_change_is_imported_however_soon_if_beat_would_not_send_it(timeline, after):
    imported(timeline, after=after)
    assert "replaces that call" in apply()
    assert (timeline.assert_armed().due_at, enabled()) == (timeline.now + after, [])


def test_a_change_that_beat_may_send_is_left_with_a_word_on_the_old_call(timeline):
    imported(timeline, after=2 * MINUTE, total_run_count=0)
    text = apply()
    assert "beat may send it" in text
    assert "it still runs: its key is 'beat:row'" in text
    timeline.jump(2 * MINUTE)
    assert beat_would_send()


def test_a_copy_of_an_imported_row_gets_its_own_call(timeline):
    clocked()
    apply()
    original = PeriodicTask.objects.get()
    clocked("copy", at=original.clocked.clocked_time, description=original.description)
    assert "1 imported" in apply()
    assert sorted(DelayedCall.objects.values_list("key", flat=True)) == ["beat:copy", "beat:row"]
    assert apply().count("It has been imported") == 2


def test_a_renamed_row_replaces_its_own_call(timeline):
    imported(timeline, name="renamed", args="[1]")
    assert "replaces that call" in apply()
    assert timeline.assert_armed() == timeline.assert_armed(tasks.echo.s(1), key="beat:row")


def test_a_row_that_takes_over_a_name_does_not_replace_the_others_call(timeline):
    imported(timeline, name="renamed")
    clocked(args="[1]")
    assert "The call of the row 'renamed' has its key" in apply()
    assert enabled() == ["row"]
    timeline.assert_armed(tasks.echo.s())


def test_any_name_survives_in_the_note(timeline):
    clocked(name := "a ]. b\n%20 é")
    apply()
    PeriodicTask.objects.update(enabled=True, name="plain", args="[1]")
    apply()
    assert timeline.assert_armed().key == f"beat:{name}"


@pytest.mark.parametrize(
    "change",
    [
        *({"queue": "mail"}, {"exchange": "x"}, {"routing_key": "x"}, {"priority": 0}),
        *({"headers": '{"a": 1}'}, {"expire_seconds": 60}, {"expires": FAR}),
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_change_of_routing_headers_or_expiry_is_imported(timeline, change):
    imported(timeline, **change)
    assert "replaces that call" in apply()
    assert timeline.assert_armed(queue=change.get("queue", "celery")).armings == 2
