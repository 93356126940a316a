"""Sends calls that are nearly due, up to MAX_AHEAD, as workers hold them in memory.

A crowd stays pending, and a sweep is booked to shelve it when it is due.
"""

import logging
import time
from collections.abc import Callable

from django.db import Error

from cadence_app import runtime
from cadence_app.core import clock
from cadence_app.core.conf import conf
from cadence_app.dispatch import bookings, window
from cadence_app.dispatch.intake import Taken
from cadence_app.dispatch.window import Pending
from cadence_app.models import DelayedCall, State
from cadence_app.storage.connection import internal_connection

log = logging.getLogger("cadence_app.dispatch.sweep")

#: A sweep that stops at MAX_AHEAD books another, this long before the first call that it left.
LEAD = clock.SECOND // 2
#: One that has met a crowd books the next no sooner than this, or than ten times its own length.
SHORTEST_GAP = 50_000
#: It reads at most this many pages that have calls for which their queue has no room.
CROWDED_PAGES = 4


class LookAhead:
    def __init__(
        self,
        alias: str,
        region: int,
        take: Callable[[list[Pending]], Taken],
        stop: Callable[[], bool],
    ) -> None:
        self.alias, self.region, self.take, self.stop = alias, region, take, stop
        self.now, self.began = clock.now(), time.monotonic()
        #: For each page that was not all sent, when a sweep should come back to it.
        self.returns: list[int] = []

    def run(self, after: int) -> None:
        until, room = runtime.current().horizon(self.now), None
        while page := window.read(self.alias, self.region, until, window.PAGE, after):
            room = self._room() if room is None else room
            if self.stop():
                return
            if room <= 0 or len(self.returns) == CROWDED_PAGES:
                first = page[0].wake_at
                has_lead = first - LEAD > clock.now() + LEAD // 5
                self.returns.append(first - LEAD if has_lead else first)
                break
            sent, left = self._send(page, room)
            if (room := room - sent) <= 0:
                continue
            if len(page) < window.PAGE:
                break
            last = page[-1].wake_at
            if crowd := {(call.queue, call.task) for call in left if call.wake_at == last}:
                room -= self._send_beside(last, crowd, room)
            # Calls that were sent are not read again, so the rest of their instant can be.
            after = last - 1 if sent and not left else last
        if self.returns:
            bookings.book(self.alias, min(self.returns))

    def _send(self, page: list[Pending], room: int) -> tuple[int, list[Pending]]:
        """Return how many calls were sent, and those for which their queue has no room."""
        left: list[Pending] = []
        if len(page) > room:  # Judged without the rest, a part of a crowd would pass.
            page, left = window.split(self.alias, page, self.now)
        taken = self.take(page[:room])
        if left := left + taken.left:
            gap = max(SHORTEST_GAP, int(10 * (time.monotonic() - self.began) * clock.SECOND))
            self.returns.append(max(min(call.wake_at for call in left), self.now + gap))
        return taken.sent, left

    def _send_beside(self, at: int, crowd: set[tuple[str, str]], room: int) -> int:
        """Send the calls that are due at the same instant as a crowd, however large that is."""
        try:
            calls = window.read_beside(self.alias, self.region, at, min(room, window.PAGE), crowd)
        except Error as error:  # It reads past the whole crowd, which a timeout may not allow.
            log.warning("Calls that are due together with a crowd may be late: %r", error)
            return 0
        return self.take(calls).sent

    def _room(self) -> int:
        settings = conf()
        with internal_connection(self.alias) as using:
            held = DelayedCall.objects.using(using).filter(
                region=settings.region,
                state=State.SENT,
                wake_at__gt=self.now + settings.recovery_delay,
            )
            return settings.max_ahead - held.order_by("wake_at")[: settings.max_ahead].count()
