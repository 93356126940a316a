"""A message as its call keeps it. This is a stored format: every later release must read it."""

from base64 import b64decode, b64encode
from collections.abc import Mapping
from typing import Any, NamedTuple

FORMAT = 1


class Parcel(NamedTuple):
    #: Its name, which holds no password.
    broker: str
    id: str
    target: str
    body: bytes
    #: Of an SQS FIFO queue, the message group.
    routing_key: str | None = None
    # AMQP allows any bytes in these. See `to_text`.
    content_type: str | None = None
    content_encoding: str | None = None
    correlation_id: str | None = None
    #: When its client sent it, if that is known. It is only compared with others.
    sent: int | None = None

    def stored(self) -> dict[str, Any]:
        """The call's keyword arguments."""
        fields = {name: value for name, value in self._asdict().items() if value is not None}
        return {"format": FORMAT, **fields, "body": b64encode(self.body).decode()}


#: The parcels that a broker has not taken, each with the reason.
Refusals = list[tuple[Parcel, Exception]]


def read(stored: Mapping[str, Any]) -> Parcel:
    if stored.get("format") != FORMAT:
        raise ValueError(f"This release cannot read format {stored.get('format')!r:.20}. Upgrade.")
    fields = {name: stored[name] for name in Parcel._fields if name in stored}
    return Parcel(**fields)._replace(body=b64decode(stored["body"]))


def to_text(raw: bytes) -> str:
    """A byte that is not UTF-8 becomes a lone surrogate, which JSON can escape."""
    return raw.decode(errors="surrogateescape")


def to_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
