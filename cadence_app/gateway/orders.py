"""Turns a message into a change to the calls, after every check that could make storing fail."""

from hashlib import blake2b
from typing import NamedTuple

from celery.canvas import Signature

from cadence_app.calls import keys
from cadence_app.calls.value import Delay
from cadence_app.celeryapp import payload
from cadence_app.core import clock
from cadence_app.core.conf import conf
from cadence_app.core.errors import InvalidCall
from cadence_app.gateway import directives
from cadence_app.gateway.config import Config
from cadence_app.gateway.errors import Malformed
from cadence_app.gateway.inlet import Arrival, Inlet
from cadence_app.gateway.parcel import Parcel
from cadence_app.gateway.reserved import Targets
from cadence_app.gateway.task import forward
from cadence_app.models.call import MAX_NAME

PREFIX = "delayd:"
#: More than the fields beside a body can take, even if every character is escaped.
BESIDE_BODY = 16_384


class Order(NamedTuple):
    #: None to cancel.
    delay: Delay | None
    slot: str | None
    sent: int | None
    #: It must give way to a message under its key that is known to be newer.
    doubtful: bool

    def is_older_than(self, sent: int | None) -> bool:
        return self.doubtful and self.sent is not None and sent is not None and self.sent < sent


def fitted(text: str) -> str:
    """A client's key may have any length and any bytes. Those that no column takes get a digest."""
    if len(text) <= MAX_NAME and text.isprintable():
        return text
    digest = blake2b(text.encode(errors="surrogatepass"), digest_size=16).hexdigest()
    return f"{ascii(text[:MAX_NAME])[1:-1][: MAX_NAME - len(digest) - 1]}#{digest}"


class Reader:
    def __init__(self, config: Config, inlet: Inlet, targets: Targets) -> None:
        self.config, self.inlet, self.targets = config, inlet, targets
        self.name = fitted(f"{inlet.queue}@{inlet.broker}")

    def __call__(self, arrival: Arrival) -> Order:
        """Raises `Malformed`."""
        asked = directives.read(arrival.directives, arrival.received)
        # As an owner it is indexed, and apart from all keys. A model's label would have a dot.
        owner = asked.key and fitted(PREFIX + asked.key)
        delay = self._delay(arrival, asked) if isinstance(asked, directives.Send) else None
        if delay and owner:
            delay.owned = owner, self.name
        slot = owner and keys.slot(self.name, owner)
        return Order(delay, slot, arrival.sent, arrival.overtakable and arrival.sent is not None)

    def _delay(self, arrival: Arrival, asked: directives.Send) -> Delay:
        self.targets.check(asked.target)
        self.inlet.check(asked.target, asked.routing_key)
        kept = dict(arrival.kept)
        if asked.routing_key:
            kept["routing_key"] = asked.routing_key
        stored = Parcel(
            broker=self.inlet.broker,
            id=arrival.id,
            target=asked.target,
            body=arrival.body,
            sent=arrival.sent,
            **kept,
        ).stored()
        if len(stored["body"]) + BESIDE_BODY > conf().max_payload:
            try:
                payload.encoder(forward)((), stored)
            except InvalidCall:
                raise Malformed(
                    f"The body has {len(arrival.body):,} bytes. In base64 and with its directives "
                    f"that is over CADENCE['MAX_PAYLOAD'], {conf().max_payload:,}."
                ) from None
        return Delay(
            Signature(forward.name, (), stored),
            at=clock.to_datetime(asked.due),
            overdue=asked.overdue,
            attempts=self.config.attempts,
            backoff=clock.to_timedelta(self.config.backoff * clock.SECOND),
        )
