"""The results as Markdown."""

from collections.abc import Collection, Iterable, Sequence
from statistics import median

from benchmarks.catalogue import MEASURES, SIDES
from benchmarks.results import Result, Results
from benchmarks.targets import TARGETS, TASK_DELAY, Figure, Target

CHART = "performance.svg"

# The rows of the side-by-side table: a title, a measure and a figure.
SIDE_BY_SIDE = [
    ("Arm one call, /s", "arm", "arm"),
    ("Arm one keyed call, /s", "arm", "keyed"),
    ("Cancel one call, /s", "arm", "cancel"),
    ("Arm in bulk, /s", "arm", "bulk"),
    ("Hand-over to workers, /s", "handover", "hand-over"),
    ("Burst of ordinary tasks, /s", "burst", "burst"),
    ("CPU, idle, % of a core", "cpu", "idle"),
    ("CPU, 20 calls a second, % of a core", "cpu", "busy"),
    ("p99 lateness at 20 calls a second, ms", "cpu", "busy p99"),
    ("p99 lateness, each holding 200,000, armed far ahead, ms", "lateness_all", "far p99"),
    ("p99 lateness, each holding 200,000, armed 200 ms ahead, ms", "lateness_all", "near p99"),
]
PEER_NAMES = {
    TASK_DELAY: "`task.delay()`",
    ("cadence", "worker at rest"): "at rest",
    ("cadence", "idle, none"): "none stored",
    ("cadence", "2 partitions"): "two partitions",
    **{("cadence", f"{pool}, near"): "no delay" for pool in ("prefork", "threads")},
    ("cadence", "loop"): "a plain loop",
    ("cadence", "confirming loop"): "a plain loop with confirms",
    **{("cadence", figure): "plain delays" for figure in ("delay p50", "delay p99", "plain")},
}


def render(results: Results) -> str:
    shown = [each for each in TARGETS if MEASURES[each.measure].default or each.measure in results]
    beside = side_by_side(SIDE_BY_SIDE, SIDES, results)
    sections = {
        "Targets": targets(shown, results),
        "Side by side": f"![Cadence beside its peers]({CHART})\n\n{beside}",
        "Other paths": table(
            ["Path", *["Size", "Per second", "× `task.delay()`"] * 2],
            [*_path_rows(results.get("paths"), ""), *_path_rows(results.get("sqlite"), "SQLite: ")],
        ),
        "Failures": failures(results),
        "Hardware and versions": machines(results),
    }
    return headed(sections, "##")


def headed(sections: dict[str, str], level: str) -> str:
    return "\n".join(f"{level} {title}\n\n{body}\n" for title, body in sections.items() if body)


def targets(shown: list[Target], results: Results) -> str:
    return table(
        ["Measure", "Cadence", "Against", "Result", "Target", "Verdict", "Rounds"],
        (_target_row(target, results) for target in shown),
    )


def failures(results: Results) -> str:
    return "\n".join(
        f"- `{name}`, {SIDES[side].title}: {failure}"
        for name, result in results.items()
        for side, reasons in result.failures.items()
        for failure in reasons
    )


def embed(page: str, tables: str, marker: str = "benchmarks") -> str:
    """The page, with `tables` in place of what was between its markers."""
    begin = f"<!-- {marker}: begin -->"
    start, end = page.index(begin) + len(begin), page.index(f"<!-- {marker}: end -->")
    return f"{page[:start]}\n\n{tables}\n{page[end:]}"


def number(value: float) -> str:
    """To three significant digits."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if abs(rounded) >= 100 else f"{rounded:g}"


def _range(values: Sequence[float]) -> str:
    low, high = number(min(values)), number(max(values))
    return "" if low == high else f" ({low}{' to ' if min(values) < 0 else '–'}{high})"


def _cell(result: Result, side: str, figure: str, unit: str = "") -> str:
    if values := result.values(side, figure):
        return f"{number(median(values))} {unit}".strip().replace(" /", "/") + _range(values)
    return "failed" if side in result.failures else ""


def _target_row(target: Target, results: Results) -> list[str]:
    outcome, result = target.judge(results), results.get(target.measure, Result(rounds=0))
    unit = "×" if target.peers and not target.difference else f" {target.unit}".rstrip()
    sign = "+" if target.difference else ""
    against = compared = ""
    if outcome.value is not None:
        compared = f"{sign * (outcome.value >= 0)}{number(outcome.value)}{unit}"
    if outcome.peer:
        against = f"{_peer_name(outcome.peer)}: {_cell(result, *outcome.peer, target.unit)}"
        compared += _range(outcome.by_round)
    return [
        target.title,
        _cell(result, "cadence", target.figure, target.unit),
        against,
        compared,
        f"{target.relation} {sign}{target.bound:g}{unit}",
        outcome.verdict if outcome.verdict == "holds" else f"**{outcome.verdict}**",
        str(result.rounds or ""),
    ]


def _peer_name(peer: Figure) -> str:
    side = peer[0]
    return PEER_NAMES.get(peer, "10,000 pending" if side == "cadence" else SIDES[side].title)


def side_by_side(rows: list[tuple[str, str, str]], sides: Collection[str], results: Results) -> str:
    return table(
        ["", *(SIDES[side].title for side in sides)],
        (
            [title, *(_cell(results[measure], side, figure) for side in sides)]
            for title, measure, figure in rows
            if measure in results
        ),
    )


def _path_rows(result: Result | None, prefix: str) -> list[list[str]]:
    """A path's figures are named "title @ size", the small size first."""
    if result is None:
        return []
    rows: dict[str, list[str]] = {}
    yardstick = result.values(*TASK_DELAY)
    for figure in result.samples.get("cadence", {}):
        title, size = figure.split(" @ ")
        ours = result.values("cadence", figure)
        ratio = number(median(ours) / median(yardstick)) if ours and yardstick else ""
        row = rows.setdefault(title, [prefix + title])
        row += [f"{int(size):,}", _cell(result, "cadence", figure), ratio]
    return list(rows.values())


def machines(results: Results) -> str:
    runs: dict[tuple[str, str], list[str]] = {}
    for name, result in results.items():
        runs.setdefault((result.date, result.machine), []).append(f"`{name}`")
    return "\n\n".join(
        f"Measured on {date} ({', '.join(names)}): {machine}"
        for (date, machine), names in runs.items()
    )


def table(header: list[str], rows: Iterable[list[str]]) -> str:
    body = list(rows)
    lines = [header, ["---"] * len(header), *body] if body else []
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
