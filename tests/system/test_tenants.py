"""django-tenants itself, on PostgreSQL and with a real worker."""

from textwrap import dedent

import pytest

from harness.deployment import Deployment
from tests.system.support import QUICK, started

pytestmark = pytest.mark.system

PRELUDE = """
    from datetime import timedelta
    from asgiref.sync import async_to_sync
    from django.db import connection
    from django_tenants.utils import schema_context
    from cadence_app import Delay, cancel, delay, delay_many
    from cadence_app.models import DelayedCall
    from tests.system.tenant_site.clients.models import Client
    from tests.system.tenant_site.clinic.models import Visit
    from tests.system.tenant_site.clinic.tasks import remind

    LATER = {"after": timedelta(days=1), "overdue": None}
"""


@pytest.fixture
def site(postgres, redis, new_database, watch):
    env = {"DJANGO_SETTINGS_MODULE": "tests.system.tenant_site.settings"}
    return watch(Deployment.on(new_database(postgres), redis, cadence=QUICK, env=env))


def run(site, *arguments, **env):
    process = site.manage(*arguments, **env)
    return process.wait(), process.output()


def shell(site, code):
    status, output = run(site, "shell", "--no-imports", "-c", dedent(PRELUDE) + dedent(code))
    assert status == 0, output


def test_tenants_with_the_same_ids_keep_their_own_calls_and_run_them_in_their_schemas(site):
    assert run(site, "migrate_schemas", "--shared")[0] == 0
    shell(
        site,
        """
        for name in "abcd":
            Client.objects.create(schema_name=name, name=f"Clinic {name}")
            with schema_context(name):
                visit = Visit.objects.create(patient=f"patient of {name}")
                assert visit.pk == 1
                assert visit.delays.arm(remind.s(name, 1), name="24h", **LATER).created
        with schema_context("a"):
            assert Visit.objects.get().delays.get("24h").args == ("a", 1)
            assert DelayedCall.objects.count() == 1
            assert DelayedCall.objects.replay() == 0

            async def in_an_async_view():
                own = [call.args async for call in visit.delays.pending()]
                return own, await DelayedCall.objects.acount()

            assert async_to_sync(in_an_async_view)() == ([("a", 1)], 1)
        assert async_to_sync(in_an_async_view)() == ([], 4)
        assert Visit.objects.create().pk == 1
        Visit.objects.get().delete()
        with schema_context("c"):
            Visit.objects.get().delete()
        Client.objects.get(schema_name="d").delete(force_drop=True)

        def each_tenants_calls():
            for name in "ab" * 3:
                with schema_context(name):
                    assert Visit.objects.get().patient == f"patient of {name}"
                    for number in range(2500):
                        yield Delay(remind.s("bulk", 1), key=f"bulk:{number}", **LATER)

        delay_many(each_tenants_calls())
        assert DelayedCall.objects.filter(key__startswith="bulk:").cancel() == 5000
        assert DelayedCall.objects.run_now() == 3
        """,
    )
    status, output = run(site, "migrate_schemas")
    assert status == 0, output
    site.beat()
    worker = site.worker(concurrency=1)
    assert {start.label: start.detail for start in started(site.record, times=2)} == {
        "a": ["Clinic a", "patient of a"],
        "b": ["Clinic b", "patient of b"],
    }
    worker.wait_for_output("NO_TENANT")


def test_cadence_among_the_tenants_apps_is_an_error(site):
    status, output = run(site, "check", SITE_TENANT_APPS="cadence_app")
    assert (status, "cadence.E011" in output) == (1, True), output
    assert run(site, "check")[0] == 0
