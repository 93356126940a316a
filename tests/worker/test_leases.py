"""The renewal of leases in several databases."""

import pytest
from django.db import OperationalError

from cadence_app.storage import statements
from cadence_app.worker.leases import Lease, Leases
from tests.sample.tasks import note
from tests.support import NOW, SECOND, arm, row, start_and_die


@pytest.mark.django_db(transaction=True, databases=["default", "other"])
def test_a_database_that_is_down_does_not_stop_the_renewal_of_leases_in_another(
    committing, monkeypatch
):
    def renew_unless_down(using, renew=statements.renew, **values):
        if using == "other":
            raise OperationalError("down")
        return renew(using, **values)

    call, leases = arm(note.s(1), after=NOW), Leases()
    start_and_die(committing, committing.messages[0])
    started = row(call)
    for alias in "other", "default":
        leases.hold(Lease(alias, started.version, (str(call.id),)))
    committing.jump(10 * SECOND)

    monkeypatch.setattr(statements, "renew", renew_unless_down)
    with pytest.raises(OperationalError):
        leases._renew()

    assert row(call).wake_at == started.wake_at + 10 * SECOND
