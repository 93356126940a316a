"""Schedules and pulses have a rank, which they keep."""

from cadence_app import periodic, pulse, schedule
from cadence_app.models import Schedule
from tests.sample.tasks import note, runs, sliced
from tests.support import SECOND

TERMS = {"every": 20 * SECOND, "missed": "catch_up", "overlap": "queue"}


def test_a_schedule_follows_the_failover_and_then_goes_home(world, east, west):
    with west:
        schedule(note.s("a"), key="k", **TERMS)
    world.run(25)
    west.lose()
    world.run(50)
    assert east.codes() == ["unswept_region"]
    east.name(0, 1)
    world.run(10)
    with east:
        schedule(note.s("b"), key="k", **TERMS)
    east.name(0)
    west.beat = west.workers = True
    world.run(40)

    assert (west.ran, east.ran) == (["a", "b", "b"], ["a"] * 3)
    assert len({run.call.due_at for run in runs}) == 6
    assert Schedule.objects.get().region == 1


def test_a_declaration_runs_in_each_region_or_in_the_one_it_names(world, east, west):
    periodic(args=["each"], **TERMS)(note)
    periodic(args=["west"], key="west", region=1, **TERMS)(note)
    world.run(25)
    assert (east.ran, sorted(west.ran)) == (["each"], ["each", "west"])
    west.lose()
    east.name(0, 1)
    world.run(20)
    assert sorted(east.ran) == ["each"] * 3 + ["west"]


def test_a_pulse_runs_once_in_each_deployment(world, east, west):
    pulse(cycle=60 * SECOND, intervals=3)(sliced)
    world.run(70)
    for region in (east, west):
        assert sorted(region.ran[:3]) == [(3, 0), (3, 1), (3, 2)]
        assert len(region.ran) <= 4
