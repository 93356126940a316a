"""The comparison as Markdown."""

from collections.abc import Callable, Iterator

from benchmarks.catalogue import PARTS
from benchmarks.report import headed, number, table
from benchmarks.results import Result, Results
from benchmarks.setups.plan import BROKERS, DATABASES, REFERENCE, Setup
from benchmarks.setups.rows import BURST, CALLS, DELIVERY, PLAIN_CELERY, SIZES, Row


def render(results: Results) -> str:
    every = (Setup(database, broker) for database in DATABASES for broker in BROKERS)
    setups = [each for each in every if any(each.key(part) in results for part in PARTS)]
    databases = {each: DATABASES[each.database] for each in setups if each.broker == "redis"}
    brokers = {
        each: BROKERS[each.broker] if each.database == REFERENCE.database else each.title
        for each in setups
        if each == REFERENCE or each not in databases
    }
    sections = {
        "Databases, with Redis": _grid(results, CALLS + DELIVERY, databases, _compared),
        "Brokers, with PostgreSQL": _grid(results, DELIVERY + PLAIN_CELERY, brokers, _compared),
        "Where the time goes": table(
            ["µs for one", "Set-up", "In all", "Caller", "Worker", "Database", "Broker", "Waiting"],
            _profiles(results, [*databases], [*brokers]),
        ),
        "Disk and memory": _grid(results, SIZES, databases, _plain),
        "Failed trials": "\n".join(
            f"- `{part}`, {setup.title}: {failure}"
            for part in PARTS
            for setup in setups
            for failure in _result(results, part, setup).failures.get(setup.name, [])
        ),
        "Servers and versions": "\n\n".join(
            dict.fromkeys(f"Measured on {each.date}: {each.machine}" for each in results.values())
        ),
    }
    return headed(sections, "###")


def _result(results: Results, part: str, setup: Setup) -> Result:
    return results.get(setup.key(part), Result(rounds=0))


def _grid(
    results: Results,
    rows: list[Row],
    columns: dict[Setup, str],
    cell: Callable[[Row, Result, Setup], str],
) -> str:
    lines = [
        [row.title, *(cell(row, _result(results, row.part, each), each) for each in columns)]
        for row in rows
    ]
    return table(["", *columns.values()], (line for line in lines if any(line[1:])))


def _plain(row: Row, result: Result, setup: Setup) -> str:
    if (value := row.value(result, setup)) is not None:
        return number(value)
    return "failed" if setup.name in result.failures else ""


def _compared(row: Row, result: Result, setup: Setup) -> str:
    text, slowdown = _plain(row, result, setup), row.slowdown(result, setup)
    if setup == REFERENCE or slowdown is None:
        return text
    text += f" ({number(slowdown)}×)"  # noqa: RUF001
    return f"**{text}**" if row.marked(result, setup) else text


def _profiles(
    results: Results, databases: list[Setup], brokers: list[Setup]
) -> Iterator[list[str]]:
    """Under each row that has marked cells: the reference's profile, then theirs."""
    for row in CALLS + DELIVERY + PLAIN_CELERY:
        shown = databases * (row not in PLAIN_CELERY) + brokers * (row not in CALLS)
        marked = [each for each in shown if row.marked(_result(results, row.part, each), each)]
        # Lateness has no cost of its own: it is the way of one call through a burst.
        source = row if row.rate else BURST
        title = row.title if row.rate else f"{row.title.removesuffix(', ms')}: a call in a burst"
        reference = None
        for setup in marked:
            result = _result(results, source.part, setup)
            if source.slowdown(result, setup) is None:
                continue
            # It differs only for a set-up that was run again by itself.
            if reference != (reference := source.profile(result, REFERENCE)):
                yield [title, REFERENCE.title, *map(_microseconds, reference)]
            yield ["", setup.title, *map(_microseconds, source.profile(result, setup))]


def _microseconds(value: float) -> str:
    return number(round(value, 1) or 0)
