"""Measure Cadence beside its peers on throwaway servers, and print the report."""

import argparse
import subprocess
import sys
from collections.abc import Callable, Collection
from datetime import UTC, datetime

from benchmarks import ROOT, machine, peers, report, results
from benchmarks.catalogue import MEASURES, SIDES
from benchmarks.runner import POSTGRES, Runner
from harness.servers import Postgres, Redis

PAGE = ROOT / "docs" / "performance.md"


def main() -> int:
    options = _parse()
    peers.prepare()
    path = results.path_for(options.scale)
    path.parent.mkdir(parents=True, exist_ok=True)
    succeeded = options.render or _run(options)
    tables = report.render(results.load(path))
    print(f"\n{tables}")
    chart = PAGE.with_name(report.CHART) if options.write else path.with_suffix(".svg")
    subprocess.run([peers.PYTHON, "-m", "benchmarks.chart", path, chart], check=True, cwd=ROOT)
    if options.write:
        PAGE.write_text(report.embed(PAGE.read_text(), tables))
    print(f"Raw results: {path.relative_to(ROOT)}. Chart: {chart.relative_to(ROOT)}.")
    return 0 if succeeded else 1


def _run(options: argparse.Namespace) -> bool:
    path, succeeded = results.path_for(options.scale), True
    with Postgres(**POSTGRES) as postgres, Redis() as redis:
        runner = Runner(postgres, redis, options.scale)
        description = machine.describe(postgres, redis)
        for name in options.only:
            if sides := [side for side in MEASURES[name].trials if side in options.sides]:
                rounds = options.rounds or MEASURES[name].rounds
                result = results.Result(rounds, description, f"{datetime.now(UTC):%Y-%m-%d}")
                runner.measure(name, sides, result)
                results.save(path, results.load(path) | {name: result})
                succeeded &= not result.failures
    return succeeded


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    usual = [name for name, measure in MEASURES.items() if measure.default]
    add("--only", type=_some_of(MEASURES), default=usual, help=f"of {', '.join(MEASURES)}")
    add("--sides", type=_some_of(SIDES), default=list(SIDES), help=f"of {', '.join(SIDES)}")
    add("--rounds", type=int, help="default: 3, or 1 for the long measures")
    add("--scale", type=float, default=1.0, help="multiplies every size; 0.01 for a smoke run")
    add("--render", action="store_true", help="run nothing; report the stored results")
    add("--write", action="store_true", help="put the tables and the chart in docs/")
    options = parser.parse_args()
    if options.scale <= 0 or (options.rounds is not None and options.rounds < 1):
        parser.error("--scale and --rounds must be positive")
    if options.write and options.scale != 1:
        parser.error("--write needs --scale 1: the page's rows name the full sizes")
    if options.render and not results.path_for(options.scale).exists():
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
