"""An index that finds the few calls that went wrong among the many that did not."""

from typing import Any

from django.db import models

from cadence_app.models.states import State

#: Migrations build the index from these states, so a change needs an index with a new name.
#: Cancelled calls are left out, because a cancel is no failure and indexing would slow it down.
UNSUCCESSFUL = (State.FAILED.value, State.DROPPED.value, State.REFUSED.value, State.SKIPPED.value)
NOTHING = "DO 0"


class UnsuccessfulIndex(models.Index):
    """An index of the unsuccessful calls. A call that succeeds never enters it.

    MySQL has no partial indexes, and needs none: there the sweep's index has every call by state.
    """

    def create_sql(self, model: Any, schema_editor: Any, using: str = "", **kwargs: Any) -> Any:
        if not schema_editor.connection.features.supports_partial_indexes:
            return NOTHING
        # SQLite sees that one state implies an OR of several, but not an IN.
        condition = models.Q(*(("state", state) for state in UNSUCCESSFUL), _connector="OR")
        index = models.Index(fields=self.fields, name=self.name, condition=condition)
        return index.create_sql(model, schema_editor, using, **kwargs)

    def remove_sql(self, model: Any, schema_editor: Any, **kwargs: Any) -> Any:
        if not schema_editor.connection.features.supports_partial_indexes:
            return NOTHING
        return super().remove_sql(model, schema_editor, **kwargs)

    def get_pymongo_index_model(self, model: Any, *args: Any, **kwargs: Any) -> Any:
        index = super().get_pymongo_index_model(model, *args, **kwargs)  # type: ignore[misc]
        index.document["partialFilterExpression"] = {"state": {"$in": list(UNSUCCESSFUL)}}
        return index
