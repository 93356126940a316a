"""Two deployments name one rank."""

import pytest

from cadence_app.celeryapp.registry import SWEEP
from cadence_app.dispatch import deployments
from cadence_app.models import DelayedCall
from tests.regions.world import once_each, punctual
from tests.sample.tasks import runs
from tests.support import NOW, SECOND, states

overlaps = pytest.mark.parametrize(
    "pair",
    [((0, [0, 1]), (1, [1])), ((0, [0, 1]), (1, [0, 1])), ((1, [1]), (1, [1]))],
    ids=["failover", "mutual", "same-region"],
)


def rivals(world, pair):
    return [world.deploy(rank, REGIONS=ranks) for rank, ranks in pair]


@overlaps
def test_rivals_send_each_call_once_and_both_get_work(world, pair):
    one, other = rivals(world, pair)
    other.arm_many(40, lambda n: (15 + n) * SECOND)
    world.run(56)

    assert once_each(40)
    assert punctual()
    assert one.received + other.received == 40
    assert min(len(one.ran), len(other.ran)) >= 5


@overlaps
@pytest.mark.parametrize("idle", [0, 1])
def test_a_rival_with_no_workers_holds_no_call_for_long(world, pair, idle):
    both = rivals(world, pair)
    both[idle].workers = False
    both[1].arm_many(20, lambda n: (15 + n) * SECOND)
    world.run(120)

    # What it has restamped with a rank that only it names is its own, and is reported there.
    stranded = pair[idle][0] not in pair[1 - idle][1]
    ours = DelayedCall.objects.filter(region__in=pair[1 - idle][1])
    assert set(ours.values_list("state", flat=True)) == {"done"}
    assert once_each(20) != stranded
    assert ("undrained_queue" in both[idle].codes()) == stranded


@pytest.mark.sqlite
@overlaps
def test_rivals_do_not_multiply_a_backlog(world, pair):
    both = rivals(world, pair)
    for region in both:
        region.arm_many(60, lambda n: NOW)
        region.sweep()
    for _ in range(150):
        world.timeline.jump(seconds=5)
        for region in both:
            region.sweep()
            region.work(most=1)
        if len(runs) == 120:
            break

    assert (states(), len(runs)) == ({"done": 120}, 120)
    assert sum(region.received + len(region.messages) for region in both) <= 150


def test_a_sweep_booked_in_one_broker_does_not_stand_for_another(world):
    both = [world.deploy(0, MAX_AHEAD=1) for _ in range(2)]
    both[0].arm_many(3, lambda n: (15 + n) * SECOND)
    world.timeline.jump(seconds=10)
    for region in both:
        region.sweep()
        assert region.messages[-1].task == SWEEP


@overlaps
def test_status_reports_an_overlap_in_both_deployments(world, pair):
    both = rivals(world, pair)
    world.run(5)
    shared = sorted(set(pair[0][1]) & set(pair[1][1]))
    for region in both:
        found = region.problems()
        assert [problem.code for problem in found] == ["region_overlap"] * len(shared)
        with region:
            assert f"broker {deployments.address()} (this one)" in found[-1].cause
        assert found[-1].cause.startswith("Rank 1 ")
        assert ('["REGION"]' in found[-1].fix) == (pair[0][0] == pair[1][0])


def test_regions_are_told_apart_even_if_their_broker_urls_read_the_same(world):
    east = world.deploy(0, "redis://redis.invalid", REGIONS=[0, 1])
    world.deploy(1, "redis://redis.invalid")
    world.run(5)
    assert east.codes() == ["region_overlap"]
