"""The messages that ask workers to take a slice of a queue's backlog.

A queue with a backlog has a few of them in it. A worker that takes one sends it to the tail again
before it runs its slice. So any number of children are kept busy, and yet whatever else is sent to
the queue waits for only a few slices. Each sweep starts a new generation, which retires the last:
that replaces lost messages, and ends repeated ones.
"""

from collections.abc import Iterable
from typing import NamedTuple

from cadence_app import runtime
from cadence_app.celeryapp import routing
from cadence_app.celeryapp.message import BrokerDown
from cadence_app.core import clock
from cadence_app.core.conf import conf
from cadence_app.dispatch import composer, marks
from cadence_app.dispatch.send import Publish
from cadence_app.models import Mark
from cadence_app.storage.connection import internal_connection

#: How many messages a generation has.
COUNT = 4


class Drain(NamedTuple):
    """The arguments of a drain message."""

    alias: str
    region: int
    queue: str
    #: The place of its priority in the broker's order.
    rank: int
    generation: int
    number: int = 0
    #: False once a worker has sent it on.
    new: bool = True
    #: True while it waits for a backlog of which nothing can start, and stands for all the others.
    resting: bool = False
    #: A task whose calls have turned out to be slow.
    slow: str | None = None
    #: The shelf and turn that were last served, for a process that has served none.
    shelf: int = -1
    turn: str = ""
    #: When it was last sent, which tells how far its queue is behind.
    sent: int = 0
    #: How often the message has lately been sent on unserved. Each pass doubles its next hold.
    passes: int = 0

    @property
    def mark(self) -> str:
        """Name the mark that stands from the sending of a generation until a worker has it."""
        return marks.drain(self.region, self.queue, self.rank)

    def all(self) -> list[Drain]:
        return [self._replace(number=number) for number in range(COUNT)]


def publish(drains: Iterable[Drain], eta: int | None = None, by: Publish | None = None) -> bool:
    """Return whether the queue took the messages. Raises `BrokerDown`."""
    sent = eta or clock.now()
    messages = [
        composer.drain(
            list(d._replace(sent=sent)),
            _route(d),
            eta,
        )
        for d in drains
    ]
    return not (by or runtime.current().publish)(messages)


def _route(drain: Drain) -> routing.Route:
    return routing.queue_route(drain.queue, routing.rank(drain.rank) or None)


def start(alias: str, region: int, queue: str, rank: int, by: Publish | None = None) -> None:
    """Start a generation, unless the last is still in the queue and may not be lost."""
    drain = Drain(alias, region, queue, rank, clock.now())
    with internal_connection(alias) as using:
        if not Mark.objects.using(using).take(drain.mark, conf().probe_interval):
            return
    try:
        taken = publish(drain.all(), by=by)
    except BrokerDown:
        arrived(drain)
        raise
    except KeyError:  # The project no longer has the queue. The mark's age will tell a sweep.
        return
    if not taken:
        arrived(drain)


def arrived(drain: Drain) -> None:
    """Let another generation start. A worker does this before it looks at the backlog."""
    with internal_connection(drain.alias) as using:
        Mark.objects.using(using).filter(name=drain.mark).delete()
