"""What really happened, kept in a file: outside Cadence, the database and the broker."""

import json
import os
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

Kind = Literal["received", "start", "end"]


@dataclass(frozen=True, kw_only=True)
class Event:
    kind: Kind
    label: str
    """The target's first argument; for a message received, its task's name."""
    call: str | None = None
    attempt: int | None = None
    due: float | None = None
    detail: Any = None
    sliced: bool = False
    pid: int = field(default_factory=os.getpid)
    time: float = field(default_factory=time.time)


class Record:
    """One line per event. Each is a single append, so it survives `kill -9` and never mixes."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._path = directory / "record.jsonl"
        self._events: list[Event] = []
        self._offset = 0

    @classmethod
    def of_this_process(cls) -> Self:
        return cls(Path(os.environ["SITE_DIRECTORY"]))

    def write(self, event: Event) -> None:
        with self._path.open("ab", buffering=0) as file:
            file.write(json.dumps(asdict(event)).encode() + b"\n")

    def events(self, kind: Kind, label: str | None = None) -> list[Event]:
        self._read_new_lines()
        return [e for e in self._events if e.kind == kind and label in (None, e.label)]

    def starts(self, label: str | None = None) -> list[Event]:
        return self.events("start", label)

    def ends(self, label: str | None = None) -> list[Event]:
        return self.events("end", label)

    def release(self, gate: str) -> None:
        """Let the targets that wait at `gate` go on."""
        (self.directory / f"{gate}.gate").touch()

    def released(self, gate: str) -> bool:
        return (self.directory / f"{gate}.gate").exists()

    def _read_new_lines(self) -> None:
        with self._path.open("a+b") as file:
            file.seek(self._offset)
            for line in file:
                if not line.endswith(b"\n"):
                    break
                self._events.append(Event(**json.loads(line)))
                self._offset += len(line)
