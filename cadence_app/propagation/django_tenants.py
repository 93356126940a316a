"""Carries django-tenants' schema from a call's arming to its run. It needs no setting."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.conf import settings
from django.db import connections
from django_tenants import utils
from django_tenants.routers import TenantSyncRouter

from cadence_app.core.errors import Refused


class Schema:
    def capture(self) -> str | None:
        name: str = connections[utils.get_tenant_database_alias()].schema_name  # type: ignore[attr-defined]
        return None if name == utils.get_public_schema_name() else name

    @contextmanager
    def restore(self, name: str | None) -> Iterator[None]:
        with utils.schema_context(utils.get_public_schema_name()):
            if name is None:
                yield
                return
            # The real tenant is loaded, because targets expect its fields on `connection.tenant`.
            tenants = utils.get_tenant_model()._base_manager.using(
                utils.get_tenant_database_alias()
            )
            if (tenant := tenants.filter(schema_name=name).first()) is None:
                # PostgreSQL passes over a schema that is gone, and would run the call in `public`.
                raise Refused(f"NO_TENANT: no tenant has the schema {name!r}.")
            with utils.tenant_context(tenant):
                yield


def tenant_apps() -> dict[str, list[str]]:
    """Return the apps that have tables in tenants' schemas, by the setting that lists them."""
    if not utils.has_multi_type_tenants():
        return {"TENANT_APPS": list(getattr(settings, "TENANT_APPS", ()))}
    types, public = utils.get_tenant_types(), utils.get_public_schema_name()
    return {f"TENANT_TYPES[{name!r}]": types[name]["APPS"] for name in types if name != public}


def is_per_tenant(app_label: str) -> bool:
    return any(TenantSyncRouter().app_in_list(app_label, apps) for apps in tenant_apps().values())
