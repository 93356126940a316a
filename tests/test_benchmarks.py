# ruff: noqa: RUF001
import pytest

from benchmarks import machine, peers, report
from benchmarks.__main__ import PAGE, parse, sections
from benchmarks.catalogue import SIDES
from benchmarks.results import Result
from benchmarks.setups import tables
from benchmarks.setups.compare import split
from benchmarks.setups.plan import REFERENCE, Setup, plan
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


MONGO, RABBIT = Setup(database="mongodb"), Setup(broker="rabbitmq")


def timed(figure, rate, **cpu):
    used = dict.fromkeys(["caller", "worker", "database", "broker"], 0) | cpu
    return {figure: rate} | {f"{figure}/{who}": each for who, each in used.items()}


def compared(part, rounds):
    """What is stored after a run in which each set-up gave these figures, round by round."""
    result = Result(max(map(len, rounds.values())))
    for setup, figures in rounds.items():
        for each in figures:
            result.add(setup.name, each)
        if len(figures) < result.rounds:
            result.add(setup.name, {}, "lost a call")
    return split(part, list(rounds), result)


def test_setups_vary_one_thing_at_a_time():
    assert plan(["postgres", "mongodb"], ["rabbitmq"]) == [REFERENCE, MONGO, RABBIT]


def test_one_database_and_one_broker_also_give_the_pair():
    pair = Setup("mongodb", "rabbitmq")
    assert plan(["mongodb"], ["rabbitmq"]) == [REFERENCE, MONGO, RABBIT, pair]
    stored = compared("flow", {REFERENCE: [timed("burst", 900)], pair: [timed("burst", 450)]})
    text = tables.render(stored)
    assert "|  | Redis | MongoDB + RabbitMQ |" in text
    assert "| Burst of ordinary tasks | 900 | 450 (2×) |" in text


@pytest.mark.parametrize(("rate", "cell"), [(1000, "1,000 (3×)"), (999, "**999 (3×)**")])
def test_only_a_cell_over_three_times_slower_is_marked_and_profiled(rate, cell):
    stored = compared("calls", {REFERENCE: [timed("arm", 3000)], MONGO: [timed("arm", rate)]})
    text = tables.render(stored)
    assert f"| One `delay()` | 3,000 | {cell} |" in text
    assert ("Where the time goes" in text) == ("**" in cell)


def test_a_profile_is_of_the_median_round_beside_the_reference():
    theirs = [timed("arm", 4000, caller=100, database=200)] * 3
    ours = [timed("arm", rate, caller=cpu) for rate, cpu in [(500, 700), (100, 1), (900, 2)]]
    text = tables.render(compared("calls", {REFERENCE: theirs, MONGO: ours}))
    assert (
        "| One `delay()` | PostgreSQL + Redis | 250 | 100 | 0 | 200 | 0 | 0 |\n"
        "|  | MongoDB + Redis | 2,000 | 700 | 0 | 0 | 0 | 1,300 |\n"
    ) in text


def test_more_lateness_is_slower_and_is_explained_by_the_burst():
    stored = compared("punctuality", {REFERENCE: [{"far p99": 4}], RABBIT: [{"far p99": 20}]})
    stored |= compared("flow", {REFERENCE: [timed("burst", 1000)], RABBIT: [timed("burst", 500)]})
    text = tables.render(stored)
    assert "| 4 | **20 (5×)** |" in text
    assert "|  | PostgreSQL + RabbitMQ | 2,000 |" in text


def test_a_setup_keeps_the_reference_of_its_own_run():
    mysql = Setup(database="mysql")
    stored = compared("calls", {REFERENCE: [timed("arm", 800)], mysql: [timed("arm", 400)]})
    stored |= compared("calls", {REFERENCE: [timed("arm", 600)], MONGO: [timed("arm", 400)]})
    assert "| 600 | 400 (2×) | 400 (1.5×) |" in tables.render(stored)


def test_a_setup_that_failed_a_round_has_no_figure():
    stored = compared("calls", {REFERENCE: [timed("arm", 800)] * 2, MONGO: [timed("arm", 800)]})
    text = tables.render(stored)
    assert "| One `delay()` | 800 | failed |" in text
    assert "- `calls`, MongoDB + Redis: lost a call" in text


def test_writing_the_comparison_leaves_the_rest_of_the_page_alone():
    page = PAGE.read_text()
    before, after = report.embed(page, "New tables", "setups").split("\n\nNew tables\n")
    assert page.startswith(before)
    assert page.endswith(after)
    assert "<!-- benchmarks: end -->" in before


def test_schedules_run_by_default_and_under_one_name():
    alone = parse(["--only=schedules"]).only
    assert alone == ["schedules_store", "schedules_held", "schedules_due"]
    assert set(alone) < set(parse([]).only)


DUE = Result(1, samples={"cadence": {"plain": [20_000], "cron": [9000], "every": [10_000]}})


@pytest.mark.parametrize(
    ("stored", "arguments", "written"),
    [
        (["schedules_due"], "--only schedules", ["schedules"]),
        (["schedules_due", "arm"], "--only schedules", ["schedules"]),
        (["schedules_due", "arm"], "--only arm", ["benchmarks"]),
        (["schedules_due", "arm"], "", ["benchmarks", "schedules"]),
        (["schedules_due"], "", ["schedules"]),
    ],
)
def test_only_the_sections_that_were_run_are_written(stored, arguments, written):
    texts = sections(dict.fromkeys(stored, DUE), parse(arguments.split()).only)
    assert list(texts) == written
    for marker, text in texts.items():
        assert text in report.embed(PAGE.read_text(), text, marker)
        assert ("`schedules_due`" in text) == (marker == "schedules")


def test_schedules_are_judged_against_plain_delays_of_the_same_run():
    text = sections({"schedules_due": DUE}, ["schedules_due"])["schedules"]
    assert "| 9,000/s | plain delays: 20,000/s | 0.45× | ≥ 0.5× | **misses** |" in text
    assert "| 10,000/s | plain delays: 20,000/s | 0.5× | ≥ 0.5× | holds |" in text


def test_only_django_celery_beat_may_have_another_django():
    ours = {"django": "6.1.4", "celery": "5.7.0"}
    pins = {side: peers.environment_of(side).pins(ours) for side in SIDES if side != "cadence"}
    assert pins.pop("clocked") == {"celery": "5.7.0"}
    assert list(pins.values()) == [ours] * 4


def test_a_peer_with_another_django_is_named_with_the_results(tmp_path):
    environment = peers.Environment(tmp_path / "beat", tmp_path / "peers.txt")
    for name, version in {"Django": "6.0.11", "celery": "5.7.0", "peer": "2.9"}.items():
        info = environment.directory / f"lib/python3.15/site-packages/{name}-{version}.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    ours = {"django": "6.1.4", "celery": "5.7.0"}
    listed = machine.list_packages(["django", "celery", "peer", "absent"], ours, [environment])
    assert listed == "django 6.1.4 (6.0.11 in `beat`), celery 5.7.0, peer 2.9"


def test_the_comparison_and_the_peers_keep_their_results_apart():
    assert parse(["--broker=sqs"]).path != parse([]).path


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("--database oracle", "'oracle' is not one of postgres"),
        ("--database mysql --only arm", "--only takes calls"),
        ("--only calls", "--only takes arm"),
        ("--broker sqs --sides celery", "--sides cannot go with"),
    ],
)
def test_options_that_do_not_fit_are_refused(arguments, complaint, capsys):
    with pytest.raises(SystemExit):
        parse(arguments.split())
    assert complaint in capsys.readouterr().err
