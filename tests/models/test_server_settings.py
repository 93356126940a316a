"""Settings of a server or a client under which Cadence must work as it does without them."""

from contextlib import contextmanager

import pytest
from django.db import connection, connections, transaction

from cadence_app import cancel
from cadence_app.dispatch.sweep import sweep
from cadence_app.models import DelayedCall
from cadence_app.storage import databases
from tests.sample.tasks import labels, note
from tests.support import HOUR, MINUTE, MONGODB, arm, open_transaction, states, together

if MONGODB:

    @pytest.fixture
    def timeout_ms(monkeypatch):
        with monkeypatch.context() as patched:
            patched.setitem(connection.settings_dict["OPTIONS"], "timeoutMS", 3000)
            connection.close_pool()
            yield
        connection.close_pool()

    @pytest.mark.parametrize("others", [0, 5])
    def test_under_timeout_ms_a_sweep_passes_over_a_call_that_a_transaction_holds(
        timeline, timeout_ms, others
    ):
        held, *_ = [arm(note.s(n), after=MINUTE) for n in range(1 + others)]
        with open_transaction(lambda: cancel(held.id), commit=True):
            timeline.jump(MINUTE)
            assert sweep() == others
        assert DelayedCall.objects.filter(state="sent").count() == others


if connection.vendor == "mysql":

    @contextmanager
    def forbidding_named_locks(code):
        """Have the server answer as Percona XtraDB Cluster (1105) and Galera (1235) do."""

        def refuse(run, text, params, *rest):
            if "GET_LOCK" in text:
                text = "SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = %s, MESSAGE_TEXT = %s"
                params = [code, "This cluster prohibits use of GET_LOCK"]
            return run(text, params, *rest)

        with connection.execute_wrapper(refuse):
            try:
                yield
            finally:
                connection.close()

    @pytest.mark.parametrize("code", [1105, 1235])
    def test_keys_work_on_a_cluster_that_forbids_named_locks(committing, code):
        def arm_twice():
            with forbidding_named_locks(code), transaction.atomic():
                return [arm(note.s(label), key="k").created for label in ("old", "new")]

        assert sorted(together(*[arm_twice] * 4)) == [[False, False]] * 3 + [[True, False]]
        assert states() == {"pending": 1}
        committing.advance(HOUR)
        assert labels() == ["new"]

    @pytest.mark.django_db(transaction=True, databases=["default", "other"])
    @pytest.mark.parametrize(
        ("comment", "swept", "reported"),
        [(None, True, False), ("Migrated as default", False, False), ("", False, True)],
        ids=["its own", "a replica", "a replica that lags behind migrate"],
    )
    def test_only_the_alias_that_was_migrated_is_swept(committing, comment, swept, reported):
        with connections["other"].cursor() as cursor:
            alter = "ALTER TABLE cadence_app_mark COMMENT = %s"
            if comment is not None:
                cursor.execute(alter, [comment])
            try:
                found = databases.survey()
            finally:
                cursor.execute(alter, ["Migrated as other"])
        assert ("other" in found.aliases, "other" in found.silent) == (swept, reported)


if connection.vendor == "postgresql":

    @pytest.mark.django_db(transaction=True, databases=["default", "other"])
    def test_a_subscriber_of_logical_replication_is_not_swept(committing):
        assert databases.aliases() == ("default", "other")
        with connection.cursor() as primary, connections["other"].cursor() as copy:
            primary.execute("CREATE PUBLICATION calls FOR TABLE cadence_app_delayedcall")
            copy.execute(
                "CREATE SUBSCRIPTION calls CONNECTION %s PUBLICATION calls"
                " WITH (enabled = false, create_slot = false, slot_name = NONE)",
                [
                    "host={HOST} port={PORT} user={USER} dbname={NAME}".format(
                        **connection.settings_dict
                    )
                ],
            )
            try:
                assert databases.aliases() == ("default",)
            finally:
                copy.execute("DROP SUBSCRIPTION calls")
                primary.execute("DROP PUBLICATION calls")
