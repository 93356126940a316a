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
        """Add the subcommand's options, if it has any."""

    @abstractmethod
    def handle(self, **options: Any) -> None: ...


def cause(error: Error) -> str:
    """Describe the error, or its cause if it has no text, as with MongoDB's backend."""
    return repr(error if error.args else error.__cause__)
