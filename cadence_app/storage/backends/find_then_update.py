"""The base of the backends without UPDATE ... RETURNING, which find ids and then change rows."""

from abc import abstractmethod
from collections.abc import Sequence

from cadence_app.storage import transitions
from cadence_app.storage.backends import Connection
from cadence_app.storage.backends.base import Backend
from cadence_app.storage.compiled import Among, IdText, Param, Row, Update, Values
from cadence_app.storage.inserts import SURVIVOR, NewCall, OnConflict, Submit

_SURVIVOR = (*SURVIVOR, transitions.keep_until())

#: The statements that apply a new call to the one that waits under its key. Each takes the new
#: call's columns.
ON_CONFLICT = {
    "replace": Update(
        lambda slot: transitions.replace(Param).only(slot=slot), returning=_SURVIVOR, one_row=True
    ),
    "keep": Update(
        lambda slot: transitions.keep(Param).only(slot=slot), returning=_SURVIVOR, one_row=True
    ),
}
KEEP_MANY = Update(
    lambda slots: transitions.keep(Param).only(Among(slots, "slot")),
    returning=[IdText("slot"), transitions.keep_until()],
)


class FindThenUpdateBackend(Backend):
    @abstractmethod
    def candidates(
        self, connection: Connection, statement: Update, values: Values, skip: int, limit: int
    ) -> list[str]:
        """Return the ids that match now, without locks. Only a `limited` statement is paged."""

    @abstractmethod
    def change(
        self, connection: Connection, statement: Update, values: Values, ids: Sequence[str]
    ) -> list[Row]:
        """Change those of the rows that still match."""

    @abstractmethod
    def add(self, connection: Connection, calls: Sequence[NewCall], submit: Submit) -> None:
        """Insert calls whose keys, if they have any, are free."""

    @abstractmethod
    def add_or_replace(
        self, connection: Connection, calls: Sequence[NewCall], submit: Submit
    ) -> None: ...

    def update(self, connection: Connection, statement: Update, values: Values) -> list[Row]:
        if "ids" in values:
            return self.change(connection, statement, values, values["ids"])
        if not statement.limited:
            ids = self.candidates(connection, statement, values, 0, 0)
            return self.change(connection, statement, values, ids)
        rows: list[Row] = []
        passed = 0
        while wanted := values["limit"] - len(rows):
            ids = self.candidates(connection, statement, values, passed, wanted)
            changed = self.change(connection, statement, values, ids)
            rows += changed
            # The unchanged rows are locked, so they are still at the front and must be skipped.
            passed += len(ids) - len(changed)
            if len(ids) < wanted:
                break
        return rows

    def insert_many(
        self,
        connection: Connection,
        calls: Sequence[NewCall],
        on_conflict: OnConflict | None,
        submit: Submit,
    ) -> list[Row]:
        if on_conflict is None:
            self.add(connection, calls, submit)
            return []
        if on_conflict == "replace":
            self.add_or_replace(connection, calls, submit)
            return []
        kept = self.update(connection, KEEP_MANY, {"slots": [call["slot"] for call in calls]})
        taken = {slot.replace("-", "") for slot, _ in kept}
        if fresh := [call for call in calls if call["slot"] not in taken]:
            self.add(connection, fresh, submit)
        return kept
