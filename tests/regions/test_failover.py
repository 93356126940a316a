"""A deployment takes over another's rank."""

import pytest

from cadence_app import health, reschedule
from cadence_app.celeryapp.message import BrokerDown
from cadence_app.core import clock
from cadence_app.dispatch.standby import sweep_if_overdue
from cadence_app.dispatch.sweep import SweepFailed
from cadence_app.models import DelayedCall
from tests.regions.world import once_each, punctual
from tests.sample.tasks import act, actions, fail, note
from tests.support import DAY, HOUR, MINUTE, NOW, SECOND, arm, row, start_and_die, states


def test_a_failover_takes_pending_sent_and_running_calls_and_restamps_them(world, east, west):
    world.run(2)
    west.arm("running")
    with west:
        start_and_die(world.timeline, west.messages[0])
    west.arm("sent")
    west.arm("pending", 30 * SECOND)
    far = west.arm("far", DAY)
    west.lose()
    world.run(60)

    east.name(0, 1)
    world.run(5)
    assert east.ran == ["sent", "pending"]
    world.run(26)
    assert east.ran == ["sent", "pending", "running"]
    assert set(DelayedCall.objects.filter(state="done").values_list("region", flat=True)) == {0}
    assert (row(far).region, east.codes()) == (1, [])


def test_all_that_a_silent_region_had_sent_goes_out_in_one_sweep_and_on_time(world, east, west):
    with west:
        for number in range(30):
            arm(note.s(number).set(queue=f"q{number % 3}"), (1 + number // 4) * SECOND, overdue=NOW)
    assert states() == {"sent": 30}
    west.lose()

    east.name(0, 1)
    assert east.sweep() == 30
    world.run(60)
    assert (states(), east.received) == ({"done": 30}, 30)
    assert punctual()


def test_a_failover_at_once_has_every_sent_call_within_35_seconds(world, east, west):
    world.run(2)
    west.arm_many(40, lambda n: n // 4 * SECOND)
    west.lose()
    east.name(0, 1)
    world.run(35)
    assert once_each(40)


def test_a_region_whose_beat_outlives_its_workers_does_not_use_up_the_probes(world, east, west):
    world.run(1)
    west.workers = False
    west.arm_many(20, lambda n: NOW)
    world.run(22)  # It has just probed, into its own broker.
    assert len(west.messages) == 21

    east.name(0, 1)
    world.run(20)
    assert len(east.ran) == 20


def test_a_deployment_whose_broker_is_down_takes_no_call_from_a_healthy_one(
    world, east, west, monkeypatch
):
    def down(*_, **__):
        raise BrokerDown("refused")

    monkeypatch.setattr(east.broker, "publish", down)
    east.name(0, 1)
    west.arm("a", MINUTE)
    world.timeline.jump(MINUTE)
    with pytest.raises(SweepFailed):
        east.sweep()

    west.sweep()
    west.work()
    assert west.ran == ["a"]


def test_a_call_that_was_taken_over_retries_where_it_was_taken(world, east, west):
    west.arm("a", 15 * SECOND, task=fail, attempts=2)
    west.lose()
    east.name(0, 1)
    world.run(16)

    east.name(0)
    west.beat = west.workers = True
    world.run(15)
    assert (east.ran, west.ran) == (["a", "a"], [])


@pytest.mark.parametrize("change", ["reschedule", "run_now", "replay"])
def test_a_near_call_of_a_rank_that_was_taken_over_needs_no_tick(world, east, west, change):
    call = west.arm("a", HOUR)
    east.name(0, 1)
    calls = DelayedCall.objects.filter(pk=call.pk)
    with east:
        if change == "reschedule":
            reschedule(call.id, after=NOW)
        elif change == "run_now":
            calls.run_now()
        else:
            calls.update(state="failed", lane=None, wake_at=None, finished_at=clock.now())
            calls.replay()
    east.work()
    assert (east.ran, row(call).region) == (["a"], 0)


def test_the_end_of_a_run_wakes_its_successor_of_a_rank_that_was_taken_over(world, east, west):
    east.name(0, 1)

    def arm_in_the_west(_):
        west.arm("second", key="k")
        west.lose()
        east.configure()

    actions["first"] = arm_in_the_west
    east.arm("first", task=act, key="k")
    east.work()
    assert east.ran == ["first", "second"]


def test_max_ahead_bounds_all_ranks_together_and_neither_is_late(world):
    east, west = world.deploy(0, MAX_AHEAD=5, REGIONS=[1, 0]), world.deploy(1)
    west.lose()
    for region in (east, west):
        region.arm_many(20, lambda n: (11 + n // 2) * SECOND)
    for _ in range(22):
        world.run(1)
        assert sum(m.task == "note" and m.eta > clock.now() for m in east.messages) <= 5
    assert once_each(40)
    assert punctual()


def test_its_own_rank_is_swept_first_and_each_rank_once(world):
    east, west = world.deploy(0, REGIONS=[1, 0, 1]), world.deploy(1)
    west.arm("west", MINUTE)
    east.arm("east", 2 * MINUTE)
    world.timeline.jump(HOUR)
    east.sweep()
    east.work()
    with east:
        assert (east.ran, health.status().regions) == (["east", "west"], (0, 1))


def test_beat_alone_can_take_a_rank_over(world, east, west):
    west.arm("a", MINUTE)
    world.timeline.jump(MINUTE)
    east.sweep()  # A worker that has not been restarted.
    east.name(0, 1)
    with east:
        sweep_if_overdue()
    east.work()
    assert (east.ran, east.codes()) == (["a"], [])


def test_a_region_that_comes_back_with_its_old_messages_repeats_nothing(world, east, west):
    west.arm_many(10, lambda n: NOW)
    west.arm("later", 2 * MINUTE)
    west.beat = west.workers = False
    east.name(0, 1)
    world.run(40)
    assert len(east.ran) == 10

    west.beat = west.workers = True
    world.run(5)
    assert east.codes() == west.codes() == ["region_overlap"]
    east.name(0)
    world.run(31)
    assert east.codes() == west.codes() == []
    world.run(50)
    assert (west.received, west.ran) == (11, ["later"])
