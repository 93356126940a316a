"""What an import can do with a row."""

from enum import StrEnum


class Action(StrEnum):
    IMPORT = "import"
    #: An import into another database stopped half-way.
    FINISH = "finish"
    #: It was imported, and has been enabled again.
    DISABLE = "disable"
    #: It is still live in beat.
    LEAVE = "leave"
    #: Beat will not send it.
    SKIP = "skip"
