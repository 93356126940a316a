"""Asks for a sweep between beat's ticks."""

from cadence_app import runtime
from cadence_app.core import clock
from cadence_app.core.conf import conf
from cadence_app.dispatch import composer, marks
from cadence_app.dispatch.send import Publish
from cadence_app.models import Mark
from cadence_app.storage.connection import internal_connection


def book(alias: str, at: int, by: Publish | None = None) -> None:
    """Ask for an extra sweep at that time, unless one is booked for no later."""
    name, now = marks.booking(), clock.now()
    with internal_connection(alias) as using:
        booked = Mark.objects.using(using).when(name)
        if booked is not None and now < booked <= at:
            return
        Mark.objects.using(using).put(name, at)
    (by or runtime.current().publish)([composer.booked_sweep(at)])


def go_on(alias: str, is_sequel: bool) -> None:
    """Ask for a sweep that goes on with a backlog, unless another series of them is doing so."""
    with internal_connection(alias) as using:
        stored = Mark.objects.using(using)
        if is_sequel:
            stored.put(marks.shelving(), clock.now())
        elif not stored.take(marks.shelving(), conf().discreteness):
            return
    runtime.current().publish([composer.booked_sweep(None, sequel=alias)])


def end_series(alias: str) -> None:
    with internal_connection(alias) as using:
        Mark.objects.using(using).filter(name=marks.shelving()).delete()
