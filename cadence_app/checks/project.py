"""System checks for mistakes in set-up, each with its fix."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from traceback import extract_tb
from typing import Any

from celery import Celery
from django.core import checks
from django.core.checks import CheckMessage, Error
from django.db import connections, router
from django.db.migrations.executor import MigrationExecutor
from django.db.models import ForeignKey

from cadence_app import health
from cadence_app.celeryapp.registry import batch_parameter, celery_app, import_tasks
from cadence_app.core import conf
from cadence_app.core.errors import InvalidCall
from cadence_app.dispatch.scheduler import declared
from cadence_app.models import DelayedCall
from cadence_app.storage.backends import BACKENDS, get_backend
lazy from cadence_app.propagation import django_tenants


@checks.register()
def check_set_up(**_: Any) -> list[CheckMessage]:
    wrong = [Error(problem, fix, id="cadence.E001") for problem, fix in conf.mistakes()]
    return [*wrong, *_celery_errors(), *_database_errors(), *_foreign_key_errors()]


def _celery_errors() -> Iterator[CheckMessage]:
    app = celery_app()
    if app.main == "default" and not app.set_as_current:
        yield Error(
            "No Celery application is loaded, so calls would not reach your tasks or broker.",
            "Create it in your project's celery.py, and import it in the project's __init__.py: "
            "from .celery import app as celery_app",
            id="cadence.E003",
        )
    elif not app.loader.worker_initialized or app.finalized:
        # A worker or beat runs the checks before it imports its tasks. A look at them now would
        # finalise the application, and their `on_after_finalize` receivers would never be called.
        yield from _task_errors(app)


def _task_errors(app: Celery) -> Iterator[CheckMessage]:
    try:
        import_tasks(app)
    except InvalidCall as error:
        module = [at for at in extract_tb(error.__traceback__) if at.name == "<module>"][-1]
        yield Error(f"{module.filename}, line {module.lineno}: {error}", id="cadence.E009")
    except Exception:
        pass  # This host may lack what a task imports. If a worker does, it reports that.
    if not any(conf.mistakes()):
        yield from (Error(mistake, id="cadence.E009") for mistake in declared.mistakes())
    for name, task in app.tasks.items():
        size = getattr(type(task), "batch_size", None)
        if size is None or (type(size) is int and size > 0):
            continue
        if (parameter := batch_parameter(task)) and parameter.certain:
            yield Error(
                f"The task {name} has batch_size={size!r}.",
                "Make it a whole number of calls, 1 or more.",
                id="cadence.E004",
            )


def _database_errors() -> Iterator[CheckMessage]:
    alias = router.db_for_write(DelayedCall)
    if connections[alias].vendor not in BACKENDS:
        yield Error(
            f"Calls cannot be kept in {connections[alias].display_name}, the database {alias!r}.",
            "Route cadence_app to PostgreSQL, MySQL, MariaDB, MongoDB or SQLite.",
            id="cadence.E005",
        )
    elif not _may_be_migrated(alias):
        yield Error(
            f"Calls are written to the database {alias!r}, but may not be migrated there.",
            "Make your router's db_for_write and allow_migrate agree about cadence_app.",
            id="cadence.E006",
        )


def _may_be_migrated(alias: str) -> bool:
    # django-tenants runs the checks in every schema, and allows shared apps only in the public one.
    with django_tenants.Schema().restore(None) if conf.uses_django_tenants() else nullcontext():
        return router.allow_migrate_model(alias, DelayedCall)


def _foreign_key_errors() -> Iterator[CheckMessage]:
    for relation in DelayedCall._meta.get_fields(include_hidden=True):
        field = relation.remote_field
        if isinstance(field, ForeignKey) and getattr(field, "db_constraint", True):
            yield Error(
                f"{field} is a foreign key to DelayedCall, whose rows are pruned.",
                "Keep call.id in a UUIDField, use HasDelays, or pass db_constraint=False.",
                id="cadence.E007",
            )


@checks.register(checks.Tags.database)
def check_server(databases: Sequence[str] | None = None, **_: Any) -> list[CheckMessage]:
    """Check each database server and connection. `migrate` does so before it makes the tables."""
    if any(conf.mistakes()):
        return []
    aliases = conf.conf().databases or [router.db_for_write(DelayedCall)]
    servers = [connections[alias] for alias in databases or () if alias in aliases]
    return [
        Error(f"{problem} (The database {server.alias!r}.)", fix, id="cadence.E008")
        for server in servers
        if server.vendor in BACKENDS
        for problem, fix in get_backend(server).mistakes(server)
    ]


@checks.register(checks.Tags.database)
def check_waiting_calls(databases: Sequence[str] | None = None, **_: Any) -> list[CheckMessage]:
    """Warn of calls that this code cannot run. `migrate` does so, and hence most deploys."""
    if any(conf.mistakes()):
        return []
    return [
        checks.Warning(problem.cause, problem.fix, id="cadence.W001")
        for alias in databases or ()
        if _is_migrated(alias)
        for problem in health.unrunnable(alias)
    ]


def _is_migrated(alias: str) -> bool:
    connection = connections[alias]
    if connection.vendor not in BACKENDS:
        return False
    if DelayedCall._meta.db_table not in connection.introspection.table_names():
        return False
    executor = MigrationExecutor(connection)
    return not executor.migration_plan(executor.loader.graph.leaf_nodes("cadence_app"))
