"""manage.py cadence import-beat --overdue … [--apply]"""

from argparse import ArgumentParser, ArgumentTypeError
from collections import Counter
from datetime import timedelta
from typing import Any
from zoneinfo import ZoneInfo

from django.apps import apps
from django.conf import settings
from django.core.management.base import CommandError

from cadence_app.beat_import.actions import Action
from cadence_app.beat_import.policy import MARGIN, Policy
from cadence_app.calls.draft import MAX_ATTEMPTS
from cadence_app.core import clock
from cadence_app.core.errors import InvalidCall
from cadence_app.management.durations import duration
from cadence_app.management.progress import progress
from cadence_app.management.subcommands.base import Subcommand
from cadence_app.schedules import timing

# These need django-celery-beat, and the other subcommands must work without it.
lazy from cadence_app.beat_import import move, rows
lazy from cadence_app.beat_import.classify import Decision

#: The summary puts these words after each action's count, in a dry run and in a real one.
TOTALS = {
    Action.IMPORT: ("to import", "imported"),
    Action.FINISH: ("to finish importing", "finished"),
    Action.DISABLE: ("to disable again", "disabled again"),
    Action.LEAVE: ("to leave", "left"),
    Action.SKIP: ("with nothing to run", "with nothing to run"),
}
LEAST_MARGIN = 2 * clock.SECOND


def _overdue(text: str) -> int | None:
    if text.strip().lower() == "none":
        return None
    try:
        return 0 if text.strip() == "0" else duration(text)
    except ArgumentTypeError as error:
        raise ArgumentTypeError(f"{error} Or give none, to allow any lateness.") from None


def _margin(text: str) -> int:
    if (margin := duration(text)) < LEAST_MARGIN:
        raise ArgumentTypeError(f"{text!r} gives beat no time to reload. Give 2s or more.")
    return margin


def _attempts(text: str) -> int:
    if not (text.isdecimal() and 1 <= int(text) <= MAX_ATTEMPTS):
        raise ArgumentTypeError(f"Got {text!r:.80}. Give 1 to {MAX_ATTEMPTS:,}.")
    return int(text)


class ImportBeat(Subcommand):
    help = "Move django-celery-beat's clocked tasks into Cadence. A dry run without --apply."

    def add_arguments(self, parser: ArgumentParser) -> None:
        add = parser.add_argument
        add(
            "--overdue",
            required=True,
            type=_overdue,
            help="The most that a call may start late, such as 10m. none allows any, as beat does.",
        )
        add("--apply", action="store_true", help="Make the changes.")
        add("--summary", action="store_true", help="List only the rows that are left.")
        add("--attempts", type=_attempts, default=1, help="For each call. 1 by default.")
        patterns: dict[str, Any] = {"action": "append", "default": [], "metavar": "PATTERN"}
        add("--task", **patterns, help="Only these tasks, such as 'shop.*'. May be repeated.")
        add("--remote", **patterns, help="These tasks are another service's. May be repeated.")
        add("--zone", help="The zone of the rows' times, if USE_TZ is False.")
        race = parser.add_mutually_exclusive_group().add_argument
        race(
            "--margin",
            type=_margin,
            default=MARGIN,
            help="Leave rows that are due within this long to beat. 6m by default.",
        )
        race(
            "--beat-stopped",
            action="store_true",
            help="Every beat has been stopped cleanly, so rows that are due can be imported too.",
        )

    def handle(self, **options: Any) -> None:
        if not apps.is_installed("django_celery_beat"):
            raise CommandError(
                "import-beat reads the tables of django-celery-beat, which is not in "
                "INSTALLED_APPS. Install django-celery-cadence[beat], which needs Django 6.0, and "
                'add "django_celery_beat" to INSTALLED_APPS.'
            )
        policy = Policy(
            overdue=options["overdue"],
            attempts=options["attempts"],
            margin=None if options["beat_stopped"] else options["margin"],
            tasks=tuple(options["task"] or ["*"]),
            remote=tuple(options["remote"]),
            zone=_zone(options["zone"]),
        )
        apply, totals = options["apply"], Counter[Action]()
        what, batches = ("Importing", move.move) if apply else ("Checking", move.preview)
        with progress(what, "rows", lambda: rows.count(clocked=True)) as bar:
            for decisions in batches(policy):
                totals.update(each.action for each in decisions)
                shown = [d for d in decisions if d.action == Action.LEAVE or not options["summary"]]
                if shown:
                    with bar.external_write_mode():
                        self.write("\n".join(map(_line, shown)))
                bar.update(len(decisions))
        counts = [f"{totals[each]:,} {TOTALS[each][apply]}" for each in Action if totals[each]]
        self.write(f"Clocked rows: {', '.join(counts) or 'none'}.")
        if recurring := rows.count(clocked=False):
            self.write(f"Recurring rows, which are not imported: {recurring:,}.")
        if not apply:
            self.write("This was a dry run. Add --apply to make the changes.")


def _line(decision: Decision) -> str:
    """Format a row's line. Its texts are quoted, so they cannot forge a line or an escape code."""
    row, reason = (
        decision.row,
        decision.reason if decision.reason.isprintable() else repr(decision.reason),
    )
    return f"{decision.action:<8}{row.name!r} of {row.task!r}: {reason}"


def _zone(given: str | None) -> str:
    if given is not None:
        if settings.USE_TZ:
            raise CommandError("USE_TZ is True, so the rows' times have a zone. Leave out --zone.")
        try:
            return str(timing.recurring("@daily", None, given).zone)
        except InvalidCall as error:
            raise CommandError(error) from error
    if settings.USE_TZ or _is_utc(settings.TIME_ZONE):
        return "UTC"
    raise CommandError(
        "USE_TZ is False, so the rows' times have no zone, and beat reads them partly as UTC and "
        f"partly as local time. Say which your code meant: --zone {settings.TIME_ZONE} if it used "
        "timezone.now() or the admin, or --zone UTC if it used utcnow()."
    )


def _is_utc(zone: str | None) -> bool:
    """Return whether the zone is always UTC. Only a fixed zone has an offset without a date."""
    return zone is not None and ZoneInfo(zone).utcoffset(None) == timedelta(0)
