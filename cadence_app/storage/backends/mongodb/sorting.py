"""Lets a MongoDB index serve `order_by`.

django-mongodb-backend sorts after it projects, so a query for a page of calls, or for the first
few, would read every match.
"""

from typing import Any

from django_mongodb_backend.query import MongoQuery

SHAPING = ("$project", "$addFields")
CHOOSING = ("$match", "$sort", "$skip", "$limit")


class SortsFirst(MongoQuery):
    def get_pipeline(self) -> list[dict[str, Any]]:
        stages: list[dict[str, Any]] = super().get_pipeline()
        kinds = [next(iter(stage)) for stage in stages]
        if not self.ordering or not set(kinds) <= {*SHAPING, *CHOOSING} or "$match" in kinds[1:]:
            return stages
        shaping = [stage for kind, stage in zip(kinds, stages, strict=True) if kind in SHAPING]
        shapes = [fields for stage in shaping for fields in stage.values()]
        if any(
            shape.get(key, 1) not in (1, f"${key}") for key in self.ordering for shape in shapes
        ):
            return stages  # The query is sorted by a computed value.
        return [stage for stage in stages if stage not in shaping] + shaping
