from typing import Any


class CallsApart:
    """Keeps Cadence's tables in the database `calls`, and nothing else there."""

    def db_for_write(self, model: Any, **_: object) -> str:
        return "calls" if model._meta.app_label == "cadence_app" else "default"

    db_for_read = db_for_write

    def allow_migrate(self, db: str, app_label: str, **_: object) -> bool:
        return (db == "calls") == (app_label == "cadence_app")
