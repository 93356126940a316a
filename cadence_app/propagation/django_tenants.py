"""Carries django-tenants' schema from a call's arming to its run. It needs no setting."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db import connections
from django_tenants import utils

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
