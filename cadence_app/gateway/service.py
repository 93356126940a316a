"""The gateway's loop: receive, store, acknowledge, and outlast any outage."""

import logging
import random
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import closing
from functools import partial
from math import inf
from typing import Any

from django.db import DataError

from cadence_app.brokers import pool
from cadence_app.core import clock
from cadence_app.core.conf import conf
from cadence_app.gateway import arming
from cadence_app.gateway.clerk import Clerk
from cadence_app.gateway.config import Config
from cadence_app.gateway.errors import Malformed
from cadence_app.gateway.inlet import Arrival, Inlet
from cadence_app.gateway.orders import Order, Reader
from cadence_app.gateway.reserved import Targets
from cadence_app.worker import heap

log = logging.getLogger("cadence_app.gateway")

UNSTORABLE = (DataError, UnicodeError)
TICK_SECONDS = 0.2
LONGEST_PAUSE_SECONDS = 10


class GaveUp(Exception):
    """It was told to stop, and the database does not take what it holds."""


def pauses() -> Iterator[float]:
    """At random, so that gateways which failed together do not return together."""
    pause = 0.1
    while True:
        yield pause * random.uniform(0.5, 1)
        pause = min(2 * pause, LONGEST_PAUSE_SECONDS)


class Gateway:
    """`say` is told when it is connected, and `beat` is called whenever it is fit for more."""

    def __init__(
        self,
        config: Config,
        new_inlet: Callable[[Config], Inlet],
        say: Callable[[str], object],
        beat: Callable[[], object],
    ) -> None:
        self.config, self.new_inlet, self.say, self.beat = config, new_inlet, say, beat
        self.targets, self.clerk = Targets(config), Clerk()
        self._pauses = pauses()
        self._stop_by = inf

    @property
    def stopping(self) -> bool:
        return self._stop_by < inf

    def stop(self) -> None:
        """Safe in a signal handler."""
        grace = conf().shutdown_grace / clock.SECOND / 2
        self._stop_by = min(self._stop_by, time.monotonic() + grace)

    def run(self) -> None:
        pool.prepare()  # Or the first message that is near would wait for it.
        heap.freeze()
        while not self.stopping:
            try:
                with closing(self.new_inlet(self.config)) as inlet:
                    self._serve(inlet)
            except GaveUp:
                log.warning("The database is away, so the messages in hand go back to the broker.")
            except Exception as error:
                log.warning("The broker cannot be used, and will be tried again: %r", error)
                self._rest(next(self._pauses), lambda: None)
        # Calls that are near would otherwise wait for a sweep.
        wait([self.clerk.submit(lambda: None)], self._stop_by - time.monotonic())

    def _serve(self, inlet: Inlet) -> None:
        inlet.open()
        read = Reader(self.config, inlet, self.targets)
        self.say(f"Listening to {inlet.queue} on {inlet.broker}.")
        while not self.stopping:
            self._take(inlet, read, inlet.receive())
            self._pauses = pauses()
            self.beat()
        self._take(inlet, read, inlet.last())

    def _take(self, inlet: Inlet, read: Reader, arrivals: list[Arrival]) -> None:
        orders, malformed = {}, {}
        for arrival in arrivals:
            try:
                orders[arrival] = read(arrival)
            except Malformed as error:
                malformed[arrival] = str(error)
            except Exception as error:
                # Or it would come back first after every reconnection, and stop the queue.
                log.exception("A message cannot be read.")
                malformed[arrival] = f"It cannot be read: {error!r:.200}"
        if orders:
            malformed |= self._keep(inlet, orders, partial(inlet.hold, arrivals))
        for arrival, reason in malformed.items():
            log.warning("A message goes to the queue %r: %s", self.config.dead_letters, reason)
            inlet.bury(arrival, reason)

    def _keep(
        self, inlet: Inlet, orders: dict[Arrival, Order], hold: Callable[[], None]
    ) -> dict[Arrival, str]:
        """Returns those that the database will never take, each with the reason."""
        try:
            send_near = self._store(list(orders.values()), hold)
        except UNSTORABLE as error:
            if len(orders) == 1:
                return dict.fromkeys(orders, f"The database cannot store it: {error!r:.200}")
            alone = [self._keep(inlet, {each: orders[each]}, hold) for each in orders]
            return {each: reason for refused in alone for each, reason in refused.items()}
        try:
            inlet.acknowledge(list(orders))  # First: the broker sends no more until then.
        finally:
            self.clerk.submit(send_near).add_done_callback(_note_failure)
        return {}

    def _store(self, orders: list[Order], hold: Callable[[], None]) -> Callable[[], None]:
        """It keeps the messages through an outage, so their delays still count from receipt."""
        retries = pauses()
        while True:
            job = self.clerk.submit(partial(arming.arm, orders))
            try:
                while not wait([job], TICK_SECONDS).done:
                    if time.monotonic() > self._stop_by:
                        raise GaveUp
                    hold()
            finally:
                job.cancel()
            if (error := job.exception()) is None:
                return job.result()
            if isinstance(error, UNSTORABLE):
                raise error
            log.warning("Messages cannot be stored, and will be tried again: %r", error)
            if self.stopping:
                raise GaveUp
            self._rest(next(retries), hold)

    def _rest(self, seconds: float, meanwhile: Callable[[], None]) -> None:
        until = time.monotonic() + seconds
        while (left := until - time.monotonic()) > 0 and not self.stopping:
            meanwhile()
            time.sleep(min(left, TICK_SECONDS))


def _note_failure(job: Future[Any]) -> None:
    if error := job.exception():
        log.warning("Messages due soon were stored, but will be sent by a sweep: %r", error)
