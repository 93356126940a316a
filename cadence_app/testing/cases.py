"""A timeline for each test of a unittest class."""

from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any

from django.test import TestCase

from cadence_app.testing.matchers import Target
from cadence_app.testing.timeline import Timeline

__unittest = __tracebackhide__ = True


class TimelineMixin:
    """Opens `self.timeline` before `setUp`. Put it before the `TestCase` among the bases."""

    timeline: Timeline
    timeline_start: datetime | None = None
    timeline_declared: bool | Iterable[Target] = True
    timeline_strict: bool = True

    # A test's own `setUp` often does not call `super()`, so this overrides the private hooks around
    # it, as unittest's IsolatedAsyncioTestCase does.

    def _callSetUp(self: Any) -> None:
        timeline = Timeline(
            self.timeline_start, declared=self.timeline_declared, strict=self.timeline_strict
        )
        self.timeline = self.enterContext(timeline)
        super()._callSetUp()  # type: ignore[misc]

    def _callTestMethod(self, method: Callable[[], object]) -> None:
        try:
            super()._callTestMethod(method)  # type: ignore[misc]
        except BaseException as error:
            self.timeline.conclude(error)
            raise
        self.timeline.conclude()


class TimelineTestCase(TimelineMixin, TestCase):
    """Django's `TestCase`, with `self.timeline`."""
