"""Sends parcels on to their exchanges, on connections that a worker keeps between batches."""

import os
import time
from collections import defaultdict
from contextlib import suppress

from kombu.entity import PERSISTENT_DELIVERY_MODE

from cadence_app.core import clock
from cadence_app.gateway.amqp import address
from cadence_app.gateway.amqp.address import Address
from cadence_app.gateway.amqp.publisher import Post, Publisher
from cadence_app.gateway.amqp.wire import Message
from cadence_app.gateway.parcel import Parcel, Refusals, to_bytes

#: The properties that delayd passes on.
KEPT = ("content_type", "content_encoding", "correlation_id")

_idle: dict[Address, list[Publisher]] = defaultdict(list)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def send(broker: str, parcels: list[Parcel]) -> Refusals:
    now = clock.now() // clock.SECOND
    posts = [_post(parcel, now) for parcel in parcels]
    publish(address.find(broker), posts)
    return [(parcel, p.refusal) for parcel, p in zip(parcels, posts, strict=True) if p.refusal]


def _post(parcel: Parcel, now: int) -> Post:
    kept = {name: to_bytes(text) for name in KEPT if (text := getattr(parcel, name)) is not None}
    own = {"delivery_mode": PERSISTENT_DELIVERY_MODE, "message_id": parcel.id.encode()}
    message = Message(parcel.body, timestamp=now, **own, **kept)
    return Post(parcel.target, parcel.routing_key or "", message)


def publish(to: Address, posts: list[Post]) -> None:
    """Each that is not confirmed gets its `refusal`."""
    publisher = None
    with suppress(IndexError):
        publisher = _idle[to].pop()
    while posts:
        reused, began = publisher is not None, time.monotonic()
        try:
            publisher = publisher or Publisher(to)
            publisher.publish(posts)
        except Exception as error:
            if publisher:
                publisher.close()
            publisher, posts = None, [p for p in posts if not (p.confirmed or p.refusal)]
            # A connection that the broker closed while it lay idle fails at once.
            if not reused or time.monotonic() > began + 1:
                for post in posts:
                    post.refusal = ConnectionError(f"{to} cannot be used: {error!r}")
                return
        else:
            _idle[to].append(publisher)
            return
