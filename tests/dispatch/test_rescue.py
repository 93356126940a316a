from cadence_app import Delay, delay_many
from cadence_app.core import clock
from cadence_app.storage import statements
from tests.sample.tasks import labels, note, runs
from tests.support import HOUR, NOW, SECOND, arm, row, start_and_die, state, states


def arm_notes(count):
    delay_many(Delay(note.s(n), after=NOW, overdue=None) for n in range(count))


def tick(timeline, seconds):
    """Sweeps come, and no message is delivered."""
    for _ in range(seconds // 5):
        timeline.jump(seconds=5)
        timeline.sweep()


def test_messages_that_are_lost_are_sent_again_within_90_seconds(timeline):
    arm_notes(50)
    arm(note.s("elsewhere").set(queue="other"), 8 * SECOND)
    timeline.sweep()
    timeline.messages.clear()

    timeline.advance(seconds=90)
    assert (len(runs), states()) == (51, {"done": 51})


def test_calls_stranded_in_a_queue_that_routes_have_left_are_all_sent_again(timeline, celery_conf):
    arm_notes(10)
    timeline.sweep()
    timeline.messages.clear()
    celery_conf(task_routes={"note": {"queue": "renamed"}})

    timeline.advance(seconds=90)
    assert states() == {"done": 10}


def test_a_lost_probe_is_followed_by_another(timeline):
    arm_notes(5)
    tick(timeline, 30)
    timeline.messages.clear()
    timeline.advance(seconds=90)
    assert states() == {"done": 5}


def test_a_backlog_of_ten_minutes_is_logged_and_not_multiplied(timeline, caplog):
    arm_notes(120)
    timeline.sweep()
    delivered = 0
    while timeline.messages:
        tick(timeline, 5)
        timeline.deliver(timeline.messages[0])
        delivered += 1

    assert labels() == list(range(120))
    assert 120 < delivered <= 132
    assert "The queue 'celery' is" in caplog.text


def test_a_dead_workers_call_runs_again_within_90_seconds(timeline):
    call = arm(note.s("a"), NOW, backoff=HOUR)
    timeline.sweep()
    start_and_die(timeline, timeline.messages[0])

    timeline.advance(seconds=44)
    assert runs == []
    timeline.advance(seconds=46)
    assert [run.call.attempt for run in runs] == [2]
    assert "WorkerLost" in row(call).history


def test_a_call_that_kills_its_worker_every_time_ends_failed(timeline):
    call, starts = arm(note.s("a"), NOW), 0
    for _ in range(200):
        tick(timeline, 5)
        for message in [each for each in timeline.messages if each.eta <= clock.now()]:
            starts += len(start_and_die(timeline, message))
    assert (starts, state(call)) == (5, "failed")


def test_a_lease_that_expired_in_an_outage_is_not_taken_at_first_sight(timeline):
    call = arm(note.s("a"), NOW)
    timeline.sweep()
    start_and_die(timeline, timeline.messages[0])

    for _ in range(3):
        timeline.jump(HOUR)
        tick(timeline, 10)
        lease_end = clock.now() + 30 * clock.SECOND
        statements.renew("default", lease_end=lease_end, ids=[str(call.id)], version=0)
    assert (state(call), row(call).attempt) == ("running", 1)


def test_a_call_queued_behind_a_dead_run_of_its_key_starts_after_the_rescue(timeline):
    old = arm(note.s("old"), NOW, key="k")
    timeline.sweep()
    start_and_die(timeline, timeline.messages[0])
    arm(note.s("new"), NOW, key="k")

    timeline.advance(seconds=90)
    assert (labels(), state(old)) == (["new"], "failed")
