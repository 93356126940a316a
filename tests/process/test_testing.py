from datetime import timedelta

import pytest

from cadence_app import process, read_only
from cadence_app.process.testing import serving
from orders import shop
from orders.models import Customer


def test_leaving_the_block_runs_spawned_work_on_the_tests_connection(timeline):
    with serving():
        with read_only():
            process.spawn(shop.sign_up, "customer@example.com")
        assert not Customer.objects.exists()
    assert Customer.objects.get().delays.pending().count() == 1


def test_an_exception_reaches_the_test_and_serving_ends():
    with pytest.raises(ZeroDivisionError), serving():
        process.spawn(divmod, 1, 0)
    with pytest.raises(process.NotServing):
        process.spawn(print)


def test_sleep_does_not_wait_and_raises_at_the_pretended_shutdown():
    rounds = 0
    with serving(shutdown_after=timedelta(hours=2, minutes=30)):
        while True:
            rounds += 1
            process.sleep(3600)
    assert rounds == 3


def test_no_step_or_loop_runs():
    seen = []
    process.before(lambda: seen.append("step"))
    with serving():
        process.loop(every=timedelta(seconds=1), final=True)(lambda: seen.append("loop"))
    assert seen == []
