"""An event that a signal handler can set, and that forked children can wait for.

`threading.Event` can do neither: the handler may have interrupted the holder of its lock.
"""

import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import wait

#: The longest single wait, in seconds, because poll() counts milliseconds in 32 bits.
LONGEST_POLL = 86_400


class Flag:
    def __init__(self) -> None:
        self.reader, self._writer = socket.socketpair()
        self._writer.setblocking(False)

    def set(self) -> None:
        with suppress(BlockingIOError):  # A full buffer means that the flag is already set.
            self._writer.send(b"!")

    def __del__(self) -> None:
        self.reader.close()
        self._writer.close()


def wait_for_any(flags: Sequence[Flag], seconds: float) -> bool:
    """Wait up to `seconds` for any of the flags, and return whether one is set."""
    end = time.monotonic() + seconds
    while not wait([flag.reader for flag in flags], min(seconds, LONGEST_POLL)):
        seconds = end - time.monotonic()
        if seconds <= 0:
            return False
    return True
