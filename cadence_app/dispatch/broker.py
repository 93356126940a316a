"""Publishes on connections of Cadence's own, which confirm where they can and never hang."""

import os
import struct
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from amqp.exceptions import ChannelError, FrameSyntaxError, MessageNacked
from celery import Celery
from kombu import Connection, Producer
from kombu.exceptions import EncodeError, SerializerNotInstalled

from cadence_app import local
from cadence_app.dispatch.letters import Letter
from cadence_app.targets import celery_app

TIMEOUT = 5
#: A queue may be deleted under an open connection, so it is declared again this often.
REDECLARE_SECONDS = 30
PIPELINE = 1000
REFUSALS_PER_QUEUE = 3

#: The message cannot be written: its body, or a header or priority that the protocol lacks.
UNFIT = (
    *(EncodeError, SerializerNotInstalled, FrameSyntaxError, struct.error),
    *(TypeError, KeyError, ValueError, OverflowError),
)
#: The broker works, but would not take the message: its queue is full, say.
REFUSED = (MessageNacked, ChannelError)

TIMEOUTS = {
    "redis": {"socket_timeout": TIMEOUT, "socket_connect_timeout": TIMEOUT},
    "amqp": {"read_timeout": TIMEOUT, "write_timeout": TIMEOUT},
}

Returned = list[tuple[Letter, Exception]]


class BrokerDown(Exception):
    """Any of the messages may or may not have arrived."""


class Outlet:
    """One connection, used by one thread at a time."""

    def __init__(self, app: Celery) -> None:
        self.app = app
        driver = app.connection_for_write().get_transport_cls().driver_type
        options = TIMEOUTS.get(driver, {}) | app.conf.broker_transport_options
        if driver == "amqp":
            options["confirm_publish"] = True
        self.connection: Connection = app.connection_for_write(transport_options=options)
        self.producer: Producer | None = None
        self.declared = 0.0

    def publish(self, letters: Sequence[Letter]) -> Returned:
        if self.producer is None:
            others = max(0, len(self.connection.alt) - 1)
            self.connection.ensure_connection(max_retries=others, interval_start=0, interval_step=0)
            self.producer = Producer(self.connection.channel(), auto_declare=False)
        if time.monotonic() > self.declared + REDECLARE_SECONDS:
            self.connection.declared_entities.clear()
            self.declared = time.monotonic()
        return _publish(self.producer, letters)

    def discard(self) -> None:
        with suppress(Exception):
            self.connection.collect(socket_timeout=0.1)


_idle: list[Outlet] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def prepare() -> None:
    """Load the transport, which takes longer than a publish may."""
    if not _idle:
        _idle.append(Outlet(celery_app()))


def publish(letters: Sequence[Letter]) -> Returned:
    """Returns the letters that were not taken, each with the reason. Raises `BrokerDown`."""
    if local.timeline_broker:
        return _publish(local.timeline_broker, letters)
    if local.eager():
        return _run_here(letters)
    outlet = _outlet(celery_app())
    while True:
        reused, began = outlet.producer is not None, time.monotonic()
        try:
            returned = outlet.publish(letters)
        except Exception as error:
            outlet.discard()
            # A connection that the broker closed while it lay idle fails at once.
            if not reused or time.monotonic() > began + 1:
                raise BrokerDown(repr(error.__cause__ or error)) from error
            outlet = Outlet(outlet.app)
        else:
            _idle.append(outlet)
            return returned


def _outlet(app: Celery) -> Outlet:
    with suppress(IndexError):
        while (outlet := _idle.pop()).app is not app:
            outlet.discard()
        return outlet
    return Outlet(app)


def _publish(producer: Any, letters: Sequence[Letter]) -> Returned:
    send = celery_app().amqp.send_task_message
    returned: Returned = []
    refusals: Counter[str] = Counter()
    patient: dict[str, Any] = {"retry": False, "timeout": TIMEOUT, "confirm_timeout": TIMEOUT}
    # To find that a queue is declared already, kombu would copy and bind it for every message.
    familiar = patient | {"declare": ()}
    declared: set[int] = set()
    with producer.batch(PIPELINE):
        for letter in letters:
            queue = letter.route.queue
            if refusals and refusals[queue] >= REFUSALS_PER_QUEUE:
                returned.append((letter, MessageNacked("The queue refused others just before.")))
                continue
            route = id(letter.route)
            options = letter.route.publish | (familiar if route in declared else patient)
            try:
                send(producer, letter.name, letter.message, **options)
                declared.add(route)
            except REFUSED as error:
                refusals[queue] += 1
                returned.append((letter, error))
            except OSError:
                raise  # A certificate's error is also a `ValueError`.
            except UNFIT as error:
                returned.append((letter, error))
    return returned


def _run_here(letters: Sequence[Letter]) -> Returned:
    from cadence_app.worker.inline import deliver  # The worker's side imports this one.

    here = local.LocalBroker()
    returned = _publish(here, letters)
    for message in here.messages:
        deliver(message)
    return returned
