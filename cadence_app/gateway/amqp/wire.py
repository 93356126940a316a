"""Keeps a message's properties as the bytes that were sent.

py-amqp decodes them all as it reads. A binary correlation id, or a timestamp in milliseconds, would
end the connection before the message could be acknowledged, and again at every redelivery.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from struct import calcsize, pack, unpack_from
from typing import Any

import amqp
from amqp import method_framing, serialization, spec

HEADERS = "application_headers"
HEADER_FRAME = 2
#: A header frame's class, weight and body size come before its properties.
PROPERTIES_AT = 12
NUMBERS = {"o": ">B", "L": ">Q"}
LENGTHS = {"s": ">B", "S": ">I"}
#: The size of each type of value in a table. The others begin with their length.
SIZES = {
    ord(letter): size
    for size, letters in {0: "V", 1: "tbB", 2: "sUu", 4: "Iif", 5: "D", 8: "LldT"}.items()
    for letter in letters
}


class Message(amqp.Message):
    """A message whose headers are already encoded. AMQP frames a table as it does a long string."""

    PROPERTIES = [(name, "S" if kind == "F" else kind) for name, kind in amqp.Message.PROPERTIES]


def frame_handler(connection: Any, dispatch: Callable[..., Any]) -> Callable[[Any], Any]:
    """Wrap py-amqp's frame handler, so that it delivers a `Message` with undecoded properties."""
    properties: dict[int, dict[str, Any]] = {}

    def on_method(channel: int, method: Any, arguments: bytes, message: Any) -> Any:
        if message is not None:
            # py-amqp gives an empty body as text.
            message = Message(message.body or b"", **properties.pop(channel))
        if method == spec.Basic.Deliver:
            # After the consumer, the tag and a flag come two names that need not be UTF-8.
            arguments = arguments[: 14 + arguments[4]] + b"\0\0"
        return dispatch(channel, method, arguments, message)

    handle = method_framing.frame_handler(connection, on_method)

    def on_frame(frame: tuple[int, int, bytes]) -> Any:
        kind, channel, data = frame
        if kind == HEADER_FRAME:
            properties[channel] = _properties(data)
            frame = kind, channel, data[:PROPERTIES_AT] + b"\0\0"
        return handle(frame)

    return on_frame


def _properties(data: bytes) -> dict[str, Any]:
    (flags,), at, found = unpack_from(">H", data, PROPERTIES_AT), PROPERTIES_AT + 2, {}
    for bit, (name, kind) in enumerate(Message.PROPERTIES):
        if flags & 0x8000 >> bit:
            form = NUMBERS.get(kind) or LENGTHS[kind]
            (value,), at = unpack_from(form, data, at), at + calcsize(form)
            found[name] = value
            if kind in LENGTHS:
                found[name], at = data[at : at + value], at + value
    return found


def entries(table: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield each header's name and its whole encoded entry. Stop at one that is cut short."""
    at = 0
    while at < len(table) and (kind_at := at + 1 + table[at]) < len(table):
        size = SIZES.get(table[kind_at])
        if size is None:
            size = 4 + int.from_bytes(table[kind_at + 1 : kind_at + 5])
        yield table[at + 1 : kind_at], table[at : kind_at + 1 + size]
        at = kind_at + 1 + size


class Unreadable:
    def __repr__(self) -> str:
        return "a value that cannot be decoded"


@lru_cache(maxsize=64)  # Consecutive messages mostly have the same target, and often delay.
def decode_value(entry: bytes) -> Any:
    try:
        (table,), _ = serialization.loads("F", pack(">I", len(entry)) + entry, 0)
    except Exception:
        return Unreadable()
    return table.popitem()[1]


def encode_table(headers: Mapping[str, Any]) -> bytes:
    return bytes(serialization.dumps("F", [headers])[4:])
