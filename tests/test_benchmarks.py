import pytest

from benchmarks.results import Result
from benchmarks.targets import EveryRound, Target

RATE = Target("Rate", "run", "rate", "/s", "≥", 2, (("peer", "rate"),))


def run(figure, failures=None, **sides):
    rounds = max(map(len, sides.values()))
    samples = {side: {figure: values} for side, values in sides.items()}
    return {"run": Result(rounds, samples=samples, failures=failures or {})}


def test_a_ratio_is_of_the_medians_and_its_spread_pairs_the_rounds():
    outcome = RATE.judge(run("rate", cadence=[300, 900, 200], peer=[100, 150, 400]))
    assert outcome.value == 2
    assert outcome.by_round == (3, 6, 0.5)


@pytest.mark.parametrize(("ours", "verdict"), [(200, "holds"), (199.9, "misses")])
def test_a_verdict_is_reached_before_rounding(ours, verdict):
    assert RATE.judge(run("rate", cadence=[ours], peer=[100])).verdict == verdict


@pytest.mark.parametrize(("ours", "verdict"), [(1, "holds"), (7, "holds"), (7.5, "misses")])
def test_lateness_is_judged_by_difference(ours, verdict):
    target = Target("Late", "run", "p99", "ms", "≤", 5, (("peer", "p99"),), difference=True)
    outcome = target.judge(run("p99", cadence=[ours], peer=[2]))
    assert (outcome.value, outcome.verdict) == (ours - 2, verdict)


def test_cpu_is_judged_against_the_thriftiest_peer():
    target = Target("CPU", "run", "cpu", "%", "<", 0.5, (("hungry", "cpu"), ("thrifty", "cpu")))
    outcome = target.judge(run("cpu", cadence=[1], hungry=[10], thrifty=[2]))
    assert (outcome.peer, outcome.value, outcome.verdict) == (("thrifty", "cpu"), 0.5, "misses")


def test_one_early_round_breaks_never_early():
    target = EveryRound("Earliest", "run", "earliest", "ms", "≥", 0)
    outcome = target.judge(run("earliest", cadence=[1, -0.1, 2]))
    assert (outcome.value, outcome.verdict) == (-0.1, "misses")


def test_a_failed_round_gives_no_verdict_from_the_rounds_that_survived():
    results = run("rate", {"peer": ["lost a call"]}, cadence=[900, 900], peer=[100])
    outcome = RATE.judge(results)
    assert (outcome.value, outcome.verdict) == (None, "failed")


def test_another_sides_failure_leaves_the_verdict_alone():
    results = run("rate", {"other": ["crashed"]}, cadence=[900], peer=[100])
    assert RATE.judge(results).verdict == "holds"


@pytest.mark.parametrize("results", [{}, run("rate", cadence=[900])])
def test_a_measure_or_peer_that_was_left_out_is_not_run(results):
    assert RATE.judge(results).verdict == "not run"
