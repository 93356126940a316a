"""The header that makes a Celery message a hint about a row."""

import json
import zlib
from functools import lru_cache
from typing import Any, NamedTuple

NAME = "cadence"
FORMAT = 1


class CallHeader(NamedTuple):
    alias: str
    version: int
    #: A checksum of all that shapes the message but the arguments.
    stamp: int
    #: The message's only argument is a list of call ids. Otherwise its task id is the call's id.
    batch: bool = False
    #: On a copy sent to find out whether the original was lost: when it was sent.
    probe: int | None = None
    #: The message has no arguments, which are too large for the broker: the row has them.
    bare: bool = False

    def ids(self, task_id: str, args: Any) -> list[str]:
        return list(args[0]) if self.batch else [task_id]


def stamp(task: str, queue: str, options: str | None) -> int:
    return zlib.crc32(f"{task} {queue} {options}".encode())


@lru_cache(maxsize=1024)
def write(header: CallHeader) -> str:
    """A string, because brokers differ in what else a header may hold."""
    return json.dumps([FORMAT, *header], separators=(",", ":"))


@lru_cache(maxsize=1024)
def read(header: str) -> CallHeader:
    version, *fields = json.loads(header)
    if version != FORMAT:
        raise ValueError(f"its header has format {version!r}, and this release reads {FORMAT}")
    return CallHeader(*fields)
