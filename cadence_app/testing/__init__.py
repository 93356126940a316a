"""Test code that delays calls: move the clock and run what falls due, with no broker or worker.

    with Timeline() as timeline:
        order = place_order()
        timeline.assert_armed(lapse.s(order.pk), after=timedelta(hours=1))
        timeline.advance(hours=1)

Calls go through the real sweep and guard, on the test's own database connection, so it works
inside `TestCase`. Needs the `testing` extra.
"""

from cadence_app.brokers.memory import Message
from cadence_app.testing.cases import TimelineMixin, TimelineTestCase
from cadence_app.testing.raised import Raised
from cadence_app.testing.timeline import Timeline

__all__ = ["Message", "Raised", "Timeline", "TimelineMixin", "TimelineTestCase"]
