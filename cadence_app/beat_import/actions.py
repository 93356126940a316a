"""What an import can do with a row."""

from enum import StrEnum


class Action(StrEnum):
    IMPORT = "import"
    #: The row's import into another database stopped half-way.
    FINISH = "finish"
    #: The row was imported, and has been enabled again.
    DISABLE = "disable"
    #: The row stays enabled, for beat to send.
    LEAVE = "leave"
    #: Beat will not send the row, so there is nothing to import.
    SKIP = "skip"
