from itertools import count
from types import SimpleNamespace

from cadence_app.core import clock
from cadence_app.gateway import arming, parcel
from cadence_app.gateway.config import Config
from cadence_app.gateway.errors import Malformed
from cadence_app.gateway.inlet import Arrival
from cadence_app.gateway.orders import Reader
from cadence_app.gateway.reserved import Targets
from cadence_app.models import DelayedCall

BROKER = "amqp://127.0.0.1:1/%2F"
HOUR_MS = 3_600_000

_numbers = count()


def message(body=b"x", *, sent=None, overtakable=False, kept=None, **directives):
    given = {"delay": HOUR_MS, "target": "out"} | directives
    return Arrival(
        raw=None,
        id=f"m{next(_numbers)}",
        body=body,
        received=clock.now(),
        directives={f"delayd-{name.replace('_', '-')}": value for name, value in given.items()},
        kept=kept or {},
        sent=sent,
        overtakable=overtakable,
    )


def reader(broker=BROKER, queue="delayd"):
    inlet = SimpleNamespace(broker=broker, queue=queue, check=lambda *_: None)
    return Reader(Config(), inlet, Targets(Config()))


def take(*arrivals, **where):
    """Store them as one batch."""
    arming.arm(list(map(reader(**where), arrivals)))()


def waiting():
    return sorted(parcel.read(call.kwargs).body for call in DelayedCall.objects.waiting())


def refused(names, **settings):
    targets, found = Targets(Config(**settings)), []
    for name in names:
        try:
            targets.check(name)
        except Malformed:
            found.append(name)
    return found
