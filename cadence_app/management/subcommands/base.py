"""What the subcommands share."""

from abc import ABC, abstractmethod
from argparse import ArgumentParser
from typing import Any, ClassVar

from django.core.management.base import BaseCommand
from django.db import Error


class Subcommand(ABC):
    help: ClassVar[str]

    def __init__(self, command: BaseCommand) -> None:
        self.write, self.style = command.stdout.write, command.style

    def add_arguments(self, parser: ArgumentParser) -> None:  # noqa: B027
        """Its own options, if it has any."""

    @abstractmethod
    def handle(self, **options: Any) -> None: ...


def cause(error: Error) -> str:
    """MongoDB's backend raises errors with no text of their own."""
    return repr(error if error.args else error.__cause__)
