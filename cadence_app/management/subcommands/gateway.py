"""manage.py cadence gateway [-c FILE] [--broker amqp|sqs]"""

import os
import signal
import time
from argparse import ArgumentParser
from collections.abc import Callable
from pathlib import Path
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from cadence_app.gateway import config, service, sharing
from cadence_app.gateway.amqp import address
from cadence_app.gateway.amqp.consumer import AmqpConsumer
from cadence_app.gateway.config import Config
from cadence_app.gateway.consumer import Consumer
from cadence_app.gateway.errors import Misconfigured, UnknownBroker
from cadence_app.management.subcommands.base import Subcommand
lazy from cadence_app.gateway.sqs.consumer import SqsConsumer, check_region

DEFAULT_CONFIG = Path("/etc/delayd.toml")


class Gateway(Subcommand):
    help = "Take messages from AMQP or SQS and send them on later, as delayd does."

    def __init__(self, command: BaseCommand) -> None:
        super().__init__(command)
        self._flush = command.stdout.flush

    def add_arguments(self, parser: ArgumentParser) -> None:
        add = parser.add_argument
        add("-c", "--config", type=Path, metavar="FILE", help=f"Default: {DEFAULT_CONFIG}, if any.")
        add("-b", "--broker", type=str.lower, choices=["amqp", "sqs"], default="amqp")
        add("--check", action="store_true", help="Show the settings in force, and stop.")
        add("--alive", type=Path, metavar="FILE", help="Touch this file while all is well.")

    def handle(self, **options: Any) -> None:
        path = options["config"] or (DEFAULT_CONFIG if DEFAULT_CONFIG.exists() else None)
        try:
            settings = config.load(path, options["broker"])
            new_consumer = self._sqs(settings) if settings.broker == "sqs" else self._amqp(settings)
            sharing.check(settings)
        except Misconfigured as error:
            raise CommandError(error) from None
        if settings.ignored:
            self.write(f"These settings have no use here: {', '.join(settings.ignored)}.")
        if options["check"]:
            for key, (name, _) in config.KEYS.items():
                if key.startswith((settings.broker, "gateway")):
                    shown = vars(settings) | {"dead_letter_queue": settings.dead_letters}
                    value = shown[name]
                    self.write(f"{key} = {list(value) if isinstance(value, tuple) else value}")
            return
        gateway = service.Gateway(
            settings, new_consumer, self._announce, _heartbeat(options["alive"])
        )
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: gateway.stop())
        gateway.run()
        self.write("Stopped.")

    def _announce(self, text: str) -> None:
        self.write(text)
        self._flush()  # The gateway writes so little that a pipe would show nothing until exit.

    def _amqp(self, settings: Config) -> Callable[[Config], Consumer]:
        assert settings.address
        try:
            address.find(address.name_of(settings.address))
        except UnknownBroker:
            self.write(
                self.style.WARNING(
                    f"Workers send the messages on, and do not read this file. Give each the "
                    f"URL of {settings.address} as DELAYD_AMQP_URL, or in "
                    "CADENCE['GATEWAY_SECRETS']."
                )
            )
        return AmqpConsumer

    def _sqs(self, settings: Config) -> Callable[[Config], Consumer]:
        try:
            check_region(settings)
        except ImportError as error:
            raise Misconfigured(f"{error}. Install django-celery-cadence[sqs].") from None
        return SqsConsumer


def _heartbeat(path: Path | None) -> Callable[[], None]:
    """Return a function that touches the file, at most once a second."""
    if path and not os.access(path.parent, os.W_OK):
        raise CommandError(f"--alive is {path}, but {path.parent} is no directory to write in.")
    next_at = 0.0

    def touch() -> None:
        nonlocal next_at
        if path and time.monotonic() > next_at:
            next_at = time.monotonic() + 1
            path.touch()

    return touch
