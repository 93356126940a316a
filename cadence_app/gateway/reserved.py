"""The targets that a client may not name. Whoever reaches Celery's queues can run any task."""

import re
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import translate
from typing import Any

from celery import Celery
from celery.app.routes import MapRoute

from cadence_app.celeryapp import registry, routing
from cadence_app.gateway.config import Config
from cadence_app.gateway.errors import Malformed

#: Remote control, a worker's direct queue, and native delayed delivery under any prefix.
CELERY_PATTERNS = ("*[.-]pidbox", "*[.-]dq2", "*celery_delayed_*")


def _any_of(patterns: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(translate, patterns)))


class Targets:
    """Celery's names are refused on any broker, as two addresses may lead to the same one."""

    def __init__(self, config: Config) -> None:
        self.config, app = config, registry.celery_app()
        self.celerys = set(_celery_names(app))
        if config.broker == "sqs":
            self.celerys |= set(_on_sqs(self.celerys, app.conf.broker_transport_options))
            self.own = {config.sqs_queue, config.dead_letters}
        else:
            self.own = {config.exchange, config.queue, *config.bind, config.dead_letters}
        self.celery_pattern = _any_of([*CELERY_PATTERNS, f"{app.conf.event_queue_prefix}[.-]*"])
        self.allowed = _any_of(config.allow) if config.allow else None

    def check(self, target: str) -> None:
        if objection := self._objection(target):
            raise Malformed(f"delayd-target is {target!r:.80}, which {objection}.")

    def _objection(self, target: str) -> str | None:
        # RabbitMQ removes line ends from some names, and its tools write "" as amq.default.
        if target.strip().lower() in ("", "amq.default"):
            return "is the default exchange, or no name at all"
        if not target.isprintable():
            return "has characters that are not printable"
        if target not in self.config.unreserved:
            if target in self.celerys or self.celery_pattern.match(target):
                return "is one of Celery's own exchanges and queues"
            if target in self.own:
                return "is the gateway's own input or dead-letter queue"
            if target.startswith("amq.rabbitmq."):
                return "is RabbitMQ's own"
        if self.allowed and not self.allowed.match(target):
            return "is not in the gateway's allow list"
        return None


def _celery_names(app: Celery) -> Iterator[str]:
    registry.import_tasks(app)
    settings = app.conf
    named: list[Any] = [
        *(settings.task_default_queue, settings.task_default_exchange, routing.own_queue()),
        *(settings.event_exchange, settings.result_exchange, *app.amqp.queues.values()),
    ]
    ways: list[Any] = [task._get_exec_options() for task in app.tasks.values()]
    ways += [entry.get("options", {}) for entry in settings.beat_schedule.values()]
    for router in app.amqp.router.routes:
        if isinstance(router, MapRoute):
            ways += [*router.map.values(), *router.patterns.values()]
    for way in ways:
        named += [way.get("queue"), way.get("exchange")] if isinstance(way, Mapping) else [way]
    for each in filter(None, named):
        yield from _names(each)


def _names(entity: Any) -> Iterator[str]:
    """Of a name, an exchange, or a queue with the exchanges that feed it, amq.topic included."""
    yield str(getattr(entity, "name", entity))
    for bound in (entity, *getattr(entity, "bindings", ())):
        if (exchange := getattr(bound, "exchange", None)) is not None:
            yield exchange.name


def _on_sqs(names: set[str], options: Mapping[str, Any]) -> Iterator[str]:
    from kombu.transport.SQS import Channel  # It needs boto3.

    for name in names:
        yield Channel.entity_name(None, options.get("queue_name_prefix", "") + name)
    for queue in options.get("predefined_queues", {}).values():
        yield queue["url"].rpartition("/")[2]
