"""Calls and schedules in Django's admin."""

from cadence_app.admin.calls import DelayedCallAdmin
from cadence_app.admin.inlines import CallsInline, SchedulesInline
from cadence_app.admin.schedules import ScheduleAdmin

__all__ = ["CallsInline", "DelayedCallAdmin", "ScheduleAdmin", "SchedulesInline"]
