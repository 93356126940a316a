import os

import harness.site.celery  # noqa: F401
from harness.site.settings import *  # noqa: F403
from harness.site.settings import DATABASES

SHARED_APPS = [
    "django_tenants",
    "django.contrib.contenttypes",
    "cadence_app",
    "tests.system.tenant_site.clients",
    "tests.system.tenant_site.clinic",  # The public schema has visits of its own too.
]
TENANT_APPS = ["tests.system.tenant_site.clinic", *os.environ.get("SITE_TENANT_APPS", "").split()]
INSTALLED_APPS = list(dict.fromkeys([*SHARED_APPS, *TENANT_APPS]))
DATABASES["default"]["ENGINE"] = "django_tenants.postgresql_backend"
DATABASE_ROUTERS = ["django_tenants.routers.TenantSyncRouter"]
TENANT_MODEL, TENANT_DOMAIN_MODEL = "clients.Client", "clients.Domain"
