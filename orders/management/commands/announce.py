from datetime import timedelta
from typing import Any

from django.core.management.base import BaseCommand, CommandParser
from django.utils import timezone

from orders import shop


class Command(BaseCommand):
    help = "Mail a piece of news to every customer."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("news")
        parser.add_argument("--after", type=int, default=0, metavar="SECONDS")

    def handle(self, *, news: str, after: int, **options: Any) -> None:
        at = timezone.now() + timedelta(seconds=after)
        self.stdout.write(f"Armed {shop.announce(news, at)} for {at:%Y-%m-%d %H:%M:%S %Z}.")
