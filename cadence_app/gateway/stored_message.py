"""A message as its call stores it. Every later release must be able to read this format."""

from base64 import b64decode, b64encode
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

FORMAT = 1


class StoredMessage(NamedTuple):
    #: The broker's name, which holds no password.
    broker: str
    id: str
    target: str
    body: bytes
    #: For an SQS FIFO queue, this is the message group.
    routing_key: str | None = None
    # AMQP allows any bytes in these three properties, so they are converted with `to_text`.
    content_type: str | None = None
    content_encoding: str | None = None
    correlation_id: str | None = None
    #: When the client sent the message, if that is known. It is only compared with other messages'.
    sent: int | None = None
    #: When a gateway first received the message, in microseconds, if it has a key.
    received: int | None = None

    def to_kwargs(self) -> dict[str, Any]:
        """Return the keyword arguments of the message's call."""
        fields = {name: value for name, value in self._asdict().items() if value is not None}
        return {"format": FORMAT, **fields, "body": b64encode(self.body).decode()}

    @classmethod
    def from_kwargs(cls, kwargs: Mapping[str, Any]) -> Self:
        if (version := kwargs.get("format")) != FORMAT:
            raise ValueError(f"This release cannot read format {version!r:.20}. Upgrade.")
        fields = {name: kwargs[name] for name in cls._fields if name in kwargs}
        return cls(**fields)._replace(body=b64decode(kwargs["body"]))


#: Messages that the broker did not take, each with the reason.
type Rejected = list[tuple[StoredMessage, Exception]]


def to_text(raw: bytes) -> str:
    """Decode any bytes. One that is not UTF-8 becomes a lone surrogate, which JSON can escape."""
    return raw.decode(errors="surrogateescape")


def to_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
