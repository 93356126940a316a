from itertools import count
from types import SimpleNamespace

from cadence_app.core import clock
from cadence_app.gateway import arming
from cadence_app.gateway.changes import ChangeBuilder
from cadence_app.gateway.config import Config
from cadence_app.gateway.consumer import ReceivedMessage
from cadence_app.gateway.errors import Malformed
from cadence_app.gateway.stored_message import StoredMessage
from cadence_app.gateway.targets import TargetPolicy
from cadence_app.models import DelayedCall

BROKER = "amqp://127.0.0.1:1/%2F"
HOUR_MS = 3_600_000

_numbers = count()


def message(body=b"x", *, sent=None, maybe_out_of_order=False, properties=None, **headers):
    given = {"delay": HOUR_MS, "target": "out"} | headers
    return ReceivedMessage(
        raw=None,
        id=f"m{next(_numbers)}",
        body=body,
        received=clock.now(),
        headers={f"delayd-{name.replace('_', '-')}": value for name, value in given.items()},
        properties=properties or {},
        sent=sent,
        maybe_out_of_order=maybe_out_of_order,
    )


def builder(broker=BROKER, queue="delayd"):
    consumer = SimpleNamespace(broker=broker, queue=queue, check_names=lambda *_: None)
    return ChangeBuilder(Config(), consumer, TargetPolicy(Config()))


def take(*messages, **where):
    """Store the messages as one batch."""
    arming.arm(list(map(builder(**where).build, messages)))()


def waiting():
    return sorted(
        StoredMessage.from_kwargs(call.kwargs).body for call in DelayedCall.objects.waiting()
    )


def refused(names, **settings):
    targets, found = TargetPolicy(Config(**settings)), []
    for name in names:
        try:
            targets.check(name)
        except Malformed:
            found.append(name)
    return found
