"""Work that belongs to each serving process and needs no row, such as flushing a buffer."""

from cadence_app.process.api import before, loop, sleep, spawn
from cadence_app.process.errors import Busy, NotServing, Shutdown
from cadence_app.process.web import start

__all__ = ["Busy", "NotServing", "Shutdown", "before", "loop", "sleep", "spawn", "start"]
