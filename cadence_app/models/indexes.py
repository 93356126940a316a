"""Indexes that leave out the rows with nothing to index, where the database can."""

from typing import Any

from django.db import models


def _nullable(model: type[models.Model], names: Any) -> list[str]:
    return [name for name in names if model._meta.get_field(name).null]


def _filled(model: type[models.Model], names: Any, schema_editor: Any) -> models.Q | None:
    if not schema_editor.connection.features.supports_partial_indexes:
        return None
    return models.Q(**{f"{name}__isnull": False for name in _nullable(model, names)})


class SparseIndex(models.Index):
    """An index without null rows.

    Unlike an index with a `condition`, it still exists on a database without partial indexes.
    """

    def create_sql(self, model: Any, schema_editor: Any, using: str = "", **kwargs: Any) -> Any:
        condition = _filled(model, self.fields, schema_editor)
        index = models.Index(fields=self.fields, name=self.name, condition=condition)
        return index.create_sql(model, schema_editor, using, **kwargs)

    def get_pymongo_index_model(self, model: Any, *args: Any, **kwargs: Any) -> Any:
        index = super().get_pymongo_index_model(model, *args, **kwargs)  # type: ignore[misc]
        # MongoDB uses a partial index only if the query implies its condition, and only `$exists`
        # follows from every comparison.
        filled = {name: {"$exists": True} for name in _nullable(model, self.fields)}
        index.document["partialFilterExpression"] = filled
        return index


class SparseUnique(models.UniqueConstraint):
    """A unique constraint that leaves out null rows, as `SparseIndex` does."""

    def _for(self, model: Any, schema_editor: Any) -> Any:
        condition = _filled(model, self.fields, schema_editor)
        return models.UniqueConstraint(fields=self.fields, name=self.name, condition=condition)

    def constraint_sql(self, model: Any, schema_editor: Any) -> Any:
        return self._for(model, schema_editor).constraint_sql(model, schema_editor)

    def create_sql(self, model: Any, schema_editor: Any) -> Any:
        return self._for(model, schema_editor).create_sql(model, schema_editor)

    def remove_sql(self, model: Any, schema_editor: Any) -> Any:
        return self._for(model, schema_editor).remove_sql(model, schema_editor)
