"""A replica in `DATABASES` that lags and, as MySQL's do unless told otherwise, accepts writes."""

import pytest

from cadence_app import InvalidCall
from harness.deployment import Deployment
from harness.replica import Replicated
from tests.system.support import QUICK, SECOND, outlast, starts_by_label, status

pytestmark = [pytest.mark.system, pytest.mark.slow]


def checksums(server):
    with server.cursor() as cursor:
        cursor.execute("USE cadence")
        cursor.execute("CHECKSUM TABLE cadence_app_delayedcall, cadence_app_mark")
        return cursor.fetchall()


def test_a_lagging_replica_is_never_written_or_swept(redis):
    with Replicated() as servers:
        env = {"SITE_OTHER_DATABASE_URL": servers.replica.url}
        with Deployment.on(servers.primary.url, redis, cadence=QUICK, env=env) as site:
            site.migrate()
            caller = site.caller()
            caller.delay("work", "once", after=3 * SECOND)
            cancelled = caller.delay("work", "cancelled", after=3 * SECOND)
            servers.catch_up()
            before = checksums(servers.replica)
            assert caller.cancel(cancelled.id) is True

            site.beat()
            site.worker()
            outlast(caller, 4)

            assert starts_by_label(site.record) == {"once": 1}
            with pytest.raises(InvalidCall, match="a copy of 'default'"):
                caller.delay("work", "misplaced", after=SECOND, using="other")
            assert checksums(servers.replica) == before
            assert status(site)[1]["counts"]["cancelled"] == 1
            servers.catch_up()
