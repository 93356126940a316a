"""Checks a cron expression and normalises its spelling.

An expression that another system would read differently is refused. The error gives the one to
write, if there is one.
"""

import re
from functools import lru_cache

from cronsim import CronSim, CronSimError

from cadence_app.core import clock
from cadence_app.core.errors import InvalidCall
from cadence_app.core.recurrence import NEVER, Cron
from cadence_app.schedules import weekdays

NICKNAMES = {
    "@HOURLY": "0 * * * *",
    "@DAILY": "0 0 * * *",
    "@MIDNIGHT": "0 0 * * *",
    "@WEEKLY": "0 0 * * 0",
    "@MONTHLY": "0 0 1 * *",
    "@YEARLY": "0 0 1 1 *",
    "@ANNUALLY": "0 0 1 1 *",
}
#: For each cron field, how many values it has, and how an error describes them.
FIELDS = {
    "second": (60, "0-59"),
    "minute": (60, "0-59"),
    "hour": (24, "0-23"),
    "day-of-month": (31, "1-31, a day that one of the months has"),
    "month": (12, "1-12 or JAN-DEC"),
    "day-of-week": (7, "0-7 or SUN-SAT"),
}
DAY, WEEKDAY = -3, -1
FULL_NAME = re.compile(
    r"\b((MON|TUES|WEDNES|THURS|FRI|SATUR|SUN)DAY|JANUARY|FEBRUARY|MARCH|APRIL|JUNE|JULY|AUGUST"
    r"|SEPTEMBER|OCTOBER|NOVEMBER|DECEMBER)\b"
)
YEAR = re.compile(r"\*(/\d+)?|\d{4}\S*")
JENKINS_HASH = re.compile(r"\bH\b(?:\((\d+)-(\d+)\))?(/\d+)?")
#: What other systems have and cron lacks, and what an error says about each.
UNSUPPORTED = {
    r"^(CRON_)?TZ=": "which names a zone. Leave that out, and give it as zone.",
    r"^(RATE ?\(|@EVERY)": "which is an interval. Give every=timedelta(...) in its place.",
    r"\dW\b": "but cron has no nearest weekday to a date. It has LW, the month's last weekday, "
    "and MON#1, its first Monday.",
    r"\bL-\d": "but cron cannot count back from the month's end. It has L, the last day.",
}


class Mistake(Exception):
    """What is wrong with an expression, as the rest of a sentence that begins by quoting it."""


@lru_cache(maxsize=1024)
def normalized(given: str) -> str:
    # People put spaces after commas, and paste from word processors.
    text = re.sub(r"\s*,\s*", ",", " ".join(given.upper().split())).replace("\N{EN DASH}", "-")
    text = FULL_NAME.sub(lambda name: name[0][:3], NICKNAMES.get(text, text))
    try:
        for pattern, mistake in UNSUPPORTED.items():
            if re.search(pattern, text):
                raise Mistake(mistake)
        _refuse_a_year(text)
        fields = text.split()
        if len(fields) not in (5, 6):
            raise Mistake(
                "which has the wrong number of fields. Give five fields (minute, hour, day of "
                "month, month, day of week), or six with the seconds first, or one of "
                f"{', '.join(NICKNAMES).lower()}."
            )
        _refuse_a_hash(fields)
        _refuse_unclear_weekdays(fields)
        return _checked(fields)
    except Mistake as mistake:
        raise InvalidCall(f"cron is {given!r}, {mistake}") from None


def _refuse_a_year(text: str) -> None:
    """Refuse AWS's six fields and Quartz's seven, which end with the year."""
    wrapped = re.fullmatch(r"CRON ?\((.*)\)", text)
    *fields, year = (wrapped[1] if wrapped else text).split() or [""]
    if len(fields) not in (5, 6) or not YEAR.fullmatch(year):
        return
    if year[0] != "*" or (year != "*" and _has_a_year(fields, bool(wrapped))):
        raise Mistake(
            "but cron has no year field. For one date use delay(at=...), and to stop at a date "
            "give expires."
        )
    if _has_a_year(fields, bool(wrapped)):
        right = _suggestion(fields, weekdays.in_quartz(fields[WEEKDAY]))
        if len(fields) == 6:
            raise Mistake(f"which ends with a year, as Quartz's do. Write {right}.")
        raise Mistake(
            f"which ends with a year, as AWS's do. Write {right}, and give the zone, which on AWS "
            "is UTC by default."
        )


def _has_a_year(others: list[str], wrapped: bool) -> bool:
    """Return whether a last field that begins with `*` is a year, given the fields before it.

    AWS requires `?` in a day field, and with seconds first those places are the hour and the month.
    """
    return wrapped or len(others) == 6 or "?" in (others[DAY], others[WEEKDAY])


def _refuse_a_hash(fields: list[str]) -> None:
    def lowest(name: str, field: str) -> str:
        def replace(found: re.Match[str]) -> str:
            low, high, step = found.groups()
            if step:
                return f"{low}-{high}{step}" if low else f"*{step}"
            return low or ("1" if name in ("day-of-month", "month") else "0")

        return JENKINS_HASH.sub(replace, field)

    fixed = [lowest(name, field) for name, field in _by_name(fields).items()]
    if fixed != fields:
        # Jenkins requires both day fields to match, which cron cannot always say.
        example = "" if _either_day(fixed) else f", such as {_suggestion(fixed, None)}"
        raise Mistake(f"whose H lets Jenkins choose the value. Choose one yourself{example}.")


def _refuse_unclear_weekdays(fields: list[str]) -> None:
    """Refuse weekdays that Quartz reads in its own way, if a `?` shows that it may be Quartz's."""
    if fields[DAY] != "?":
        return
    quartz, cron = weekdays.in_quartz(fields[WEEKDAY]), weekdays.in_cron(fields[WEEKDAY])
    if quartz and quartz != cron:
        other = f", or for cron's and Spring's {_suggestion(fields, cron)}" if cron else ""
        raise Mistake(
            "whose day-of-week Quartz reads differently: its weekday numbers begin with 1 for "
            f"Sunday, and cron's with 0. For Quartz's meaning write {_suggestion(fields, quartz)}"
            f"{other}."
        )


def _suggestion(fields: list[str], weekday: str | None) -> str:
    """Return the argument to write. Raises `Mistake` if something else is wrong with it too."""
    if fields[WEEKDAY] in ("*", "?"):
        weekday = None
    fields = _without_question_marks([*fields[:WEEKDAY], weekday or fields[WEEKDAY]])
    _checked(fields)
    return f'cron="{" ".join(fields)}"'


def _without_question_marks(fields: list[str]) -> list[str]:
    named = _by_name(fields).items()
    return ["*" if field == "?" and name.startswith("day") else field for name, field in named]


def _by_name(fields: list[str]) -> dict[str, str]:
    return dict(zip(list(FIELDS)[-len(fields) :], fields, strict=True))


def _either_day(fields: list[str]) -> bool:
    """Return whether cron would take a day that matches only one of the two day fields."""
    return fields[DAY][0] not in "*?" and fields[WEEKDAY][0] not in "*?"


def _checked(fields: list[str]) -> str:
    """Return the expression as it is stored."""
    fields = _without_question_marks(fields)
    text = " ".join([*fields[:WEEKDAY], weekdays.for_cronsim(fields[WEEKDAY])])
    try:
        CronSim(text, clock.EPOCH)
    except CronSimError as error:
        raise _bad_field(fields, str(error).removeprefix("Bad ")) from None
    if re.search(r"LW?/", fields[DAY]):  # cronsim would ignore the step.
        raise _bad_field(fields, "day-of-month")
    for name, value in _by_name(fields).items():
        if any(int(step) > FIELDS[name][0] for step in re.findall(r"/(\d+)", value)):
            raise Mistake(
                f"whose {name} field has a step longer than its range, which cron would start "
                "again from. Give every=timedelta(...) in its place."
            )
    if len(fields) == 6 and _either_day(fields):
        raise Mistake(
            "which has seconds and both day fields. Spring takes the days that match both, and "
            "cron those that match either. For the first Monday, write * as the day-of-month and "
            "MON#1 as the day-of-week. For either, leave out the seconds or use two schedules."
        )
    if Cron(text, "UTC").after(0) == NEVER:
        raise Mistake("whose day-of-month and day-of-week never meet.")
    return text


def _bad_field(fields: list[str], name: str) -> Mistake:
    order = " Of six fields, the first is the seconds." if len(fields) == 6 else ""
    return Mistake(
        f"whose {name} field cannot be {_by_name(fields)[name]!r}. Give {FIELDS[name][1]}, or *, "
        f"a list (1,15), a step (*/2) or a range from low to high.{order}"
    )
