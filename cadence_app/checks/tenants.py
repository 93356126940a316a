"""A system check that django-tenants keeps Cadence's tables in the public schema alone."""

from typing import Any

from django.conf import settings
from django.core import checks
lazy from django_tenants import utils

from cadence_app.core.conf import uses_django_tenants


@checks.register()
def check_tenant_apps(**_: Any) -> list[checks.CheckMessage]:
    if not uses_django_tenants():
        return []
    lists = {"TENANT_APPS": getattr(settings, "TENANT_APPS", ())}
    if utils.has_multi_type_tenants():
        types, public = utils.get_tenant_types(), utils.get_public_schema_name()
        lists = {f"TENANT_TYPES[{n!r}]": types[n]["APPS"] for n in types if n != public}
    return [
        checks.Error(
            f"cadence_app is in {where}, so each tenant has a table of calls that nothing sweeps.",
            "List it only among the shared apps, and drop its tables from the tenants' schemas. "
            "Each call still runs in the schema that armed it.",
            id="cadence.E011",
        )
        for where, apps in lists.items()
        if any(app.partition(".")[0] == "cadence_app" for app in apps)
    ]
