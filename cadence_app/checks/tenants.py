"""A system check that django-tenants keeps Cadence's tables in the public schema alone."""

from typing import Any

from django.core import checks

from cadence_app.core.conf import uses_django_tenants
lazy from cadence_app.propagation import django_tenants


@checks.register()
def check_tenant_apps(**_: Any) -> list[checks.CheckMessage]:
    if not uses_django_tenants():
        return []
    return [
        checks.Error(
            f"cadence_app is in {where}, so each tenant has a table of calls that nothing sweeps.",
            "List it only among the shared apps, and drop its tables from the tenants' schemas. "
            "Each call still runs in the schema that armed it.",
            id="cadence.E011",
        )
        for where, apps in django_tenants.tenant_apps().items()
        if any(app.partition(".")[0] == "cadence_app" for app in apps)
    ]
