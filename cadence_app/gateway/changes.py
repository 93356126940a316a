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
from cadence_app.core.validation import MAX_NAME
from cadence_app.gateway import headers
from cadence_app.gateway.config import Config
from cadence_app.gateway.consumer import Consumer, ReceivedMessage
from cadence_app.gateway.errors import Malformed
from cadence_app.gateway.stored_message import StoredMessage
from cadence_app.gateway.targets import TargetPolicy
from cadence_app.gateway.task import forward

PREFIX = "delayd:"
#: The stored fields other than the body take less than this, even with every character escaped.
MAX_OVERHEAD = 16_384
#: A time in whole seconds stands for this many further milliseconds.
REST_OF_SECOND = 999


class Stamp(NamedTuple):
    """What is known of a message's place among those under its key."""

    #: In milliseconds, by the client's clock or the broker's.
    sent: int | None
    received: int | None
    id: str | None = None


class CallChange(NamedTuple):
    """Arms a call, or cancels the one under a key."""

    #: The call to arm, or None to cancel.
    delay: Delay | None
    owner: str | None
    slot: str | None
    stamp: Stamp
    #: Whether the change must give way to a message under its key that is known to be newer.
    maybe_stale: bool
    sent_in_seconds: bool
    received_before: bool

    def is_older_than(self, other: Stamp | None) -> bool:
        if other is None or not self.maybe_stale:
            return False
        sent, received, _ = self.stamp
        if sent is not None and other.sent is not None:
            if sent + (REST_OF_SECOND if self.sent_in_seconds else 0) < other.sent:
                return True
            if other.sent + REST_OF_SECOND < sent:
                return False
        return self.received_before and (received or 0) < (other.received or 0)

    def gives_way_to(self, other: Stamp | None) -> bool:
        """Return whether the other message is newer, or is this one and was stored before."""
        return other is not None and (other.id == self.stamp.id or self.is_older_than(other))


def _fit_column(text: str) -> str:
    """Return the text, or a prefix and a digest if it is too long or unprintable for a column."""
    if len(text) <= MAX_NAME and text.isprintable():
        return text
    digest = blake2b(text.encode(errors="surrogatepass"), digest_size=16).hexdigest()
    return f"{ascii(text[:MAX_NAME])[1:-1][: MAX_NAME - len(digest) - 1]}#{digest}"


class ChangeBuilder:
    """Builds the change that each of one consumer's messages asks for."""

    def __init__(self, config: Config, consumer: Consumer, targets: TargetPolicy) -> None:
        self.config, self.consumer, self.targets = config, consumer, targets
        self.name = _fit_column(f"{consumer.queue}@{consumer.broker}")

    def build(self, message: ReceivedMessage) -> CallChange:
        """Raise `Malformed` if the message can never be armed."""
        request = headers.parse(message.headers, message.received)
        # The client's key is stored as the call's owner, which is indexed and cannot meet the
        # application's keys. Nor can it meet a model's owner, which begins with a dotted label.
        owner = request.key and _fit_column(PREFIX + request.key)
        delay = self._delay(message, request) if isinstance(request, headers.Send) else None
        if delay and owner:
            delay.owned = owner, self.name
        slot = owner and keys.slot(self.name, owner)
        comparable = message.sent is not None or message.received_before
        return CallChange(
            delay=delay,
            owner=owner,
            slot=slot,
            stamp=Stamp(message.sent, message.received, message.id),
            maybe_stale=message.maybe_out_of_order and comparable,
            sent_in_seconds=message.sent_in_seconds,
            received_before=message.received_before,
        )

    def _delay(self, message: ReceivedMessage, request: headers.Send) -> Delay:
        self.targets.check(request.target)
        self.consumer.check_names(request.target, request.routing_key)
        properties = dict(message.properties)
        if request.routing_key:
            properties["routing_key"] = request.routing_key
        kwargs = StoredMessage(
            broker=self.consumer.broker,
            id=message.id,
            target=request.target,
            body=message.body,
            sent=message.sent,
            received=message.received if request.key else None,
            **properties,
        ).to_kwargs()
        if len(kwargs["body"]) + MAX_OVERHEAD > conf().max_payload:
            try:
                payload.encoder(forward)((), kwargs)
            except InvalidCall:
                raise Malformed(
                    f"The body has {len(message.body):,} bytes. In base64 and with its headers "
                    f"that is over CADENCE['MAX_PAYLOAD'], {conf().max_payload:,}."
                ) from None
        return Delay(
            Signature(forward.name, (), kwargs),
            at=clock.to_datetime(request.due),
            overdue=request.overdue,
            attempts=self.config.attempts,
            backoff=clock.to_timedelta(self.config.backoff * clock.SECOND),
        )
