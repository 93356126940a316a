"""Measure Cadence on throwaway servers, beside its peers or across databases and brokers."""

import argparse
import subprocess
import sys
from collections.abc import Callable, Collection
from datetime import UTC, datetime
from pathlib import Path

from benchmarks import (
    ROOT,
    admin_report,
    gateway_report,
    machine,
    peers,
    report,
    results,
    schedule_report,
)
from benchmarks.catalogue import GROUPS, MEASURES, PARTS, SIDES
from benchmarks.runner import TUNING, Contender, Runner
from benchmarks.setups import compare, tables
from benchmarks.setups.plan import BROKERS, DATABASES, plan
from harness.servers import Postgres, Redis

PAGE = ROOT / "docs" / "performance.md"
RENDERERS = {
    "benchmarks": report.render,
    "schedules": schedule_report.render,
    "admin": admin_report.render,
    "gateway": gateway_report.render,
}


def main() -> int:
    options = parse(sys.argv[1:])
    succeeded = (_across_setups if options.compare else _beside_peers)(options, options.path)
    return 0 if succeeded else 1


def _across_setups(options: argparse.Namespace, path: Path) -> bool:
    setups = plan(options.database, options.broker)
    succeeded = options.render or compare.run(
        setups, options.only, options.rounds, options.scale, path
    )
    text = tables.render(results.load(path))
    print(f"\n{text}\nRaw results: {path.relative_to(ROOT)}.")
    if options.write:
        PAGE.write_text(report.embed(PAGE.read_text(), text, "setups"))
    return succeeded


def _beside_peers(options: argparse.Namespace, path: Path) -> bool:
    succeeded = options.render or _run(options, path)
    texts = sections(results.load(path), options.only)
    print("", *texts.values(), sep="\n")
    if "benchmarks" in texts:
        _draw(path, PAGE.with_name(report.CHART) if options.write else path.with_suffix(".svg"))
    if options.write:
        for marker, text in texts.items():
            PAGE.write_text(report.embed(PAGE.read_text(), text, marker))
    print(f"Raw results: {path.relative_to(ROOT)}.")
    return succeeded


def sections(stored: results.Results, asked: Collection[str]) -> dict[str, str]:
    """Render the sections that show any of these measures. The others must stay as they are."""
    shown = {MEASURES[name].section for name in asked if name in stored}
    return {
        marker: render({name: stored[name] for name in stored if MEASURES[name].section == marker})
        for marker, render in RENDERERS.items()
        if marker in shown
    }


def _draw(path: Path, chart: Path) -> None:
    peers.PEERS.prepare()
    command: list[str | Path] = [peers.PEERS.python, "-m", "benchmarks.chart", path, chart]
    subprocess.run(command, check=True, cwd=ROOT)
    print(f"Chart: {chart.relative_to(ROOT)}.")


def _run(options: argparse.Namespace, path: Path) -> bool:
    runner, succeeded = Runner(options.scale), True
    environments = list(filter(None, dict.fromkeys(map(peers.environment_of, options.sides))))
    for environment in environments:
        environment.prepare()
    with Postgres(**TUNING["postgres"]) as postgres, Redis() as redis:
        description = machine.describe([postgres, redis], machine.WITH_PEERS, environments)
        for name in options.only:
            measure = MEASURES[name]
            if sides := [side for side in measure.trials if side in options.sides]:
                rounds = options.rounds or measure.rounds
                result = results.Result(rounds, description, f"{datetime.now(UTC):%Y-%m-%d}")
                contenders = {side: Contender(side, postgres, redis) for side in sides}
                runner.measure(name, measure, contenders, result)
                results.save(path, results.load(path) | {name: result})
                succeeded &= not result.failures
    return succeeded


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--database", type=_some_of(DATABASES), default=[], help=f"of {', '.join(DATABASES)}")
    add("--broker", type=_some_of(BROKERS), default=[], help=f"of {', '.join(BROKERS)}")
    add(
        "--only",
        type=_some_of([*MEASURES, *GROUPS, *PARTS]),
        help=f"of {', '.join([*MEASURES, *GROUPS])}; "
        f"with --database or --broker, of {', '.join(PARTS)}",
    )
    add("--sides", type=_some_of(SIDES), help=f"of {', '.join(SIDES)}")
    add("--rounds", type=int, help="default: 3, or 1 for the long measures")
    add("--scale", type=float, default=1.0, help="multiplies every size; 0.01 for a smoke run")
    add("--render", action="store_true", help="run nothing; report the stored results")
    add("--write", action="store_true", help="put this kind of run's tables in docs/")
    options = parser.parse_args(arguments)
    options.compare = bool(options.database or options.broker)
    options.path = results.path_for(options.scale, "setups" if options.compare else "scale")
    known = PARTS if options.compare else MEASURES
    asked = options.only or [name for name, measure in known.items() if measure.default]
    options.only = [name for each in asked for name in GROUPS.get(each, [each])]
    if not set(options.only) <= known.keys():
        kind = "with" if options.compare else "without"
        parser.error(f"{kind} --database or --broker, --only takes {', '.join(known)}")
    if options.compare and options.sides:
        parser.error("--sides cannot go with --database or --broker: those measure only Cadence")
    options.sides = options.sides or list(SIDES)
    if options.scale <= 0 or (options.rounds is not None and options.rounds < 1):
        parser.error("--scale and --rounds must be positive")
    if options.write and options.scale != 1:
        parser.error("--write needs --scale 1: the page's rows name the full sizes")
    if options.render and not options.path.exists():
        parser.error("no results are stored for this scale; run without --render first")
    return options


def _some_of(known: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = text.split(",")
        if unknown := [name for name in names if name not in known]:
            raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(known)}")
        return names

    return parse


if __name__ == "__main__":
    sys.exit(main())
