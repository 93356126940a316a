"""Refuses settings under which a client might reach Celery's queues, and so run any task.

A router function, a call's options or a worker's `--queues` can name any queue, so no list of
Celery's queues is complete. Where Celery may be, only the targets that were named are safe.
"""

import re
from collections.abc import Iterator

from kombu import Connection

from cadence_app.celeryapp.registry import celery_app
from cadence_app.gateway.amqp import address
from cadence_app.gateway.config import Config
from cadence_app.gateway.errors import Misconfigured
from cadence_app.gateway.targets import TargetPolicy, sqs_name

WILDCARD = re.compile(r"[*?[]")
#: For each kind of broker, what the gateway may share with Celery, and how to keep them apart.
PLACES = {
    "amqp": ("a virtual host", "give the gateway a virtual host of another name"),
    "sqs": ("an SQS account", "give the gateway an account of its own and write shared = false"),
}


def check(config: Config) -> None:
    """Raise `Misconfigured` unless the gateway is apart from Celery, or its targets are named."""
    if not _may_share(config):
        return
    place, remedy = PLACES[config.broker]
    if config.broker == "amqp" and config.shared is None:
        remedy += ". If Celery is on another server or cluster, write shared = false"
    if not config.allow:
        raise Misconfigured(
            f"The gateway may share {place} with Celery, and has no allow list, so a client could "
            "send to Celery's queues and run any task. Under [gateway] in the file that -c names, "
            f'list the targets, as allow = ["mail", "orders"]. Or {remedy}.'
        )
    for pattern in config.allow:
        if WILDCARD.search(pattern) and _could_match_celery(config, pattern):
            raise Misconfigured(
                f"gateway.allow has the pattern {pattern!r}, and the gateway may share {place} "
                "with Celery. It could match a queue that only a router or a worker's --queues "
                f"names. List the targets by their whole names. Or {remedy}."
            )
    targets = TargetPolicy(config)
    for role, name in ("input", config.input_queue), ("dead-letter", config.dead_letters):
        if targets.belongs_to_celery(name):
            raise Misconfigured(
                f"The gateway's {role} queue, {name!r}, is one of Celery's. Give another name."
            )


def _may_share(config: Config) -> bool:
    """Different hosts prove nothing, as aliases, proxies and a cluster's nodes reach one broker."""
    if config.shared is None:
        return any(
            connection.get_transport_cls().driver_type == config.broker
            and (not config.address or (connection.virtual_host or "/") == config.address.vhost)
            for connection in _celery_connections()
        )
    if not config.shared and str(config.address) in map(str, address.celery_addresses()):
        raise Misconfigured(
            f"gateway.shared is false, but {config.address} is Celery's broker. Remove that line."
        )
    return config.shared


def _celery_connections() -> Iterator[Connection]:
    """Yield an unopened connection for each of Celery's URLs, those for failover included."""
    app = celery_app()
    for first in app.connection_for_read(), app.connection_for_write():
        yield first
        yield from map(app.connection_for_write, first.alt)


def _could_match_celery(config: Config, pattern: str) -> bool:
    if config.broker == "amqp":
        return True
    options = celery_app().conf.broker_transport_options
    if options.get("predefined_queues"):
        return False  # Celery then uses no other queue, and each of these is refused by name.
    prefix, head = sqs_name("", options), WILDCARD.split(pattern)[0]
    return head.startswith(prefix) or prefix.startswith(head)
