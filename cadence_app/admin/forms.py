"""Forms for a new due time, and for editing a schedule."""

from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

from django import forms
from django.utils import timezone

from cadence_app.core import clock, validation
from cadence_app.core.errors import InvalidCall
from cadence_app.models import Schedule
from cadence_app.schedules import edit

UNITS = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86_400}


class DurationWidget(forms.MultiWidget):
    def __init__(self) -> None:
        units = forms.Select({"aria-label": "Unit"}, [(unit, unit) for unit in UNITS])
        super().__init__([forms.NumberInput({"step": "any", "min": 0}), units])

    def id_for_label(self, id_: str) -> str:
        return f"{id_}_0"

    def decompress(self, value: timedelta | None) -> list[Any]:
        if value is None:
            return [None, "minutes"]
        seconds = Decimal(clock.span(value)) / clock.SECOND
        unit = next((unit for unit in reversed(UNITS) if not seconds % UNITS[unit]), "seconds")
        return [f"{seconds / UNITS[unit]:f}", unit]


class DurationField(forms.MultiValueField):
    """A number and its unit."""

    def __init__(self, **options: Any) -> None:
        number = forms.DecimalField(min_value=0, max_value=10**8, required=False)
        unit = forms.ChoiceField(choices=[(unit, unit) for unit in UNITS], required=False)
        options |= {"widget": DurationWidget(), "required": False, "require_all_fields": False}
        super().__init__([number, unit], **options)

    def compress(self, data_list: list[Any]) -> timedelta | None:
        if not data_list or data_list[0] is None:
            return None
        if not data_list[1]:
            raise forms.ValidationError(f"Choose a unit: {', '.join(UNITS)}.")
        return clock.to_timedelta(round(data_list[0] * UNITS[data_list[1]] * clock.SECOND))


class AwareDateTimeField(forms.DateTimeField):
    """An aware time in the viewer's zone. Django's field is naive under `USE_TZ = False`."""

    def __init__(self, **options: Any) -> None:
        widget = forms.DateTimeInput({"type": "datetime-local", "step": 1})
        super().__init__(widget=widget, required=False, **options)

    def prepare_value(self, value: Any) -> Any:
        return local_text(value) if isinstance(value, datetime) else value

    def to_python(self, value: Any) -> datetime | None:
        moment = super().to_python(value)
        if moment is None or moment.tzinfo:
            return moment
        moment = moment.replace(tzinfo=timezone.get_current_timezone())
        if moment.utcoffset() != moment.replace(fold=1).utcoffset():
            raise forms.ValidationError(
                f"The clocks change then in {moment.tzinfo}, so that time comes twice or not at "
                "all. Give another."
            )
        return moment


def local_text(moment: datetime) -> str:
    return timezone.localtime(moment).replace(tzinfo=None).isoformat(timespec="seconds")


class RescheduleForm(forms.Form):
    after = DurationField(label="From now")
    at = AwareDateTimeField(label="Or at")

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.fields["at"].help_text = f"In {timezone.get_current_timezone_name()}."

    def clean(self) -> dict[str, Any]:
        after, at, now = self.cleaned_data.get("after"), self.cleaned_data.get("at"), clock.now()
        if self.errors:
            return {}
        if (after is None) == (at is None):
            raise forms.ValidationError("Give either how long from now, or a time; not both.")
        try:
            due = validation.due(after, at, now)
        except InvalidCall as error:
            raise forms.ValidationError(str(error)) from None
        if due < now:
            raise forms.ValidationError("That time has passed. Give a later one, or use Run now.")
        return {"at": clock.to_datetime(due)}


class ScheduleForm(forms.Form):
    seen = forms.CharField(widget=forms.HiddenInput)
    cron = forms.CharField(
        required=False,
        empty_value=None,
        help_text="Such as 0 9 * * MON, or @daily.",
    )
    zone = forms.CharField(
        required=False, empty_value=None, help_text="For cron, such as Europe/Paris."
    )
    every = DurationField(
        label="Or every", help_text="Elapsed time. Empty the cron field to use it."
    )
    missed = forms.ChoiceField(
        label="After an outage",
        choices={
            "drop": "drop: run none of those missed",
            "latest": "latest: run the last one missed",
            "catch_up": "catch_up: run all, in order",
        },
    )
    overlap = forms.ChoiceField(
        label="If still running",
        choices={"skip": "skip: leave the next one out", "queue": "queue: start it afterwards"},
    )
    lateness = forms.ChoiceField(
        label="Allowed lateness",
        choices={"policy": "As the policies imply", "any": "Any", "limit": "At most…"},
    )
    overdue = DurationField(label="At most")
    expires = AwareDateTimeField(label="Ends at")

    def __init__(self, schedule: Schedule, data: Any = None) -> None:
        limited = "any" if schedule.overdue is None else "limit"
        kept = ("cron", "zone", "every", "missed", "overlap", "overdue")
        initial = {name: getattr(schedule, name) for name in kept} | {
            "seen": edit.revision_token(schedule),
            "lateness": limited if schedule.overdue_given else "policy",
            "expires": schedule.expires_at,
        }
        super().__init__(data, initial=initial)
        zone = timezone.get_current_timezone_name()
        self.fields["expires"].help_text = f"In {zone}. Empty, it never ends."
        if data and schedule.expires_at:
            # The field shows neither microseconds nor the side of a clock change, so an
            # untouched field keeps the stored value.
            shown = local_text(schedule.expires_at)
            if data.get("expires") in (shown, shown.removesuffix(":00")):
                self.fields["expires"].clean = lambda _: schedule.expires_at  # type: ignore

    def clean_expires(self) -> datetime | None:
        expires: datetime | None = self.cleaned_data["expires"]
        if expires and clock.instant(expires) <= clock.now():
            raise forms.ValidationError("That time has passed. To stop it now, use End.")
        return expires

    def clean_overdue(self) -> timedelta | None:
        overdue: timedelta | None = self.cleaned_data["overdue"]
        limited = self.cleaned_data.get("lateness") == "limit"
        if limited and overdue is None:
            raise forms.ValidationError("Say how late an occurrence may start.")
        if not limited and overdue not in (None, self.initial["overdue"]):
            raise forms.ValidationError("To set a limit, choose “At most…” above.")
        return overdue if limited else None

    def terms(self) -> dict[str, Any]:
        """Return the form's values as keyword arguments of `schedule()`."""
        given = self.cleaned_data
        terms = {name: given[name] for name in ("cron", "every", "missed", "overlap", "expires")}
        terms["zone"] = given["zone"] if given["cron"] else None
        return terms if given["lateness"] == "policy" else terms | {"overdue": given["overdue"]}
