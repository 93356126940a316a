"""The header that ties a Celery message to a call's row, which decides whether it runs."""

import json
import re
import zlib
from functools import lru_cache
from typing import Any, NamedTuple

NAME = "cadence"
FORMAT = 1
#: Every format begins with its number and the alias.
_OURS = re.compile(r'\[\d+,"')


class CallHeader(NamedTuple):
    alias: str
    version: int
    #: A checksum of everything that shapes the message, except the arguments.
    stamp: int
    #: True if the message's only argument is a list of call ids. Otherwise its task id is the
    #: call's id.
    batch: bool = False
    #: When this copy was sent to find out whether the original was lost. It is None on an original.
    probe: int | None = None
    #: True if the arguments are too large for the broker, so the worker reads them from the row.
    bare: bool = False

    def ids(self, task_id: str, args: Any) -> list[str]:
        return list(args[0]) if self.batch else [task_id]


def is_ours(value: Any) -> bool:
    """Return whether Cadence wrote this value, as a project may have a header of the same name."""
    return isinstance(value, str) and _OURS.match(value) is not None


def stamp(task: str, queue: str, options: str | None) -> int:
    return zlib.crc32(f"{task} {queue} {options}".encode())


@lru_cache(maxsize=1024)
def write(header: CallHeader) -> str:
    """Return the header as a string, because brokers differ in what else a header may hold."""
    return json.dumps([FORMAT, *header], separators=(",", ":"))


@lru_cache(maxsize=1024)
def read(header: str) -> CallHeader:
    version, *fields = json.loads(header)
    if version != FORMAT:
        raise ValueError(f"its header has format {version!r}, and this release reads {FORMAT}")
    return CallHeader(*fields)
