"""Checks that what the settings `CONTEXT` and `TRACING` need can be imported."""

from importlib import import_module
from typing import Any

from django.core import checks

from cadence_app.core import conf
from cadence_app.core.carriers import carrier


@checks.register()
def check_imports(**_: Any) -> list[checks.CheckMessage]:
    if any(conf.mistakes()):
        return []
    fix = "Name a ContextVar, or an object with capture() and restore(value)."
    imports: list[tuple[str, Any, str, str]] = [
        (f"CADENCE['CONTEXT'][{name!r}]", carrier, path, fix)
        for name, path in conf.conf().context.items()
        if path
    ]
    if conf.conf().tracing:
        fix = "Install django-celery-cadence[opentelemetry]."
        imports.append(
            ("CADENCE['TRACING']", import_module, "cadence_app.propagation.tracing", fix)
        )
    errors: list[checks.CheckMessage] = []
    for setting, load, path, fix in imports:
        try:
            load(path)
        except Exception as error:
            errors.append(
                checks.Error(f"{setting} cannot be used: {error}", fix, id="cadence.E010")
            )
    return errors
