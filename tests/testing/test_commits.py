"""A target's `on_commit` callbacks, in a test's transaction and outside one."""

from contextlib import suppress
from functools import partial

from django.db import transaction

from tests.sample import tasks
from tests.support import HOUR, arm, atomic


def run(timeline, target):
    tasks.actions["a"] = lambda _: target()
    arm(tasks.act.s("a"), attempts=1)
    timeline.advance(HOUR)


def check_order(timeline):
    seen = []

    def later(text):
        transaction.on_commit(partial(seen.append, text))

    def target():
        later("at once")
        with atomic():
            with atomic():
                later("committed")
            transaction.on_commit(partial(later, "by a callback"))
            seen.append("in the block")
        with suppress(KeyError), atomic():
            later("rolled back")
            raise KeyError
        seen.append("returned")

    run(timeline, target)
    assert seen == ["at once", "in the block", "committed", "by a callback", "returned"]


def test_they_run_in_order_within_a_tests_transaction(timeline):
    check_order(timeline)


def test_that_is_the_order_of_real_commits(committing):
    check_order(committing)


def test_one_that_raises_fails_the_attempt_unless_it_is_robust(timeline):
    def target():
        transaction.on_commit(lambda: {}["logged"], robust=True)
        transaction.on_commit(lambda: 1 / 0)

    run(timeline, target)
    timeline.assert_failed(error=ZeroDivisionError)


def test_delay_on_commit_sends_its_task(timeline, celery_conf):
    celery_conf(task_always_eager=True)
    run(timeline, lambda: tasks.note.delay_on_commit("sent"))
    assert tasks.labels() == ["a", "sent"]


def test_the_tests_own_are_left_to_it(timeline):
    seen = []
    transaction.on_commit(partial(seen.append, "the test's"))
    seen.clear()  # On MongoDB a test has no transaction, so it has just run.
    run(timeline, lambda: transaction.on_commit(partial(seen.append, "the target's")))
    assert seen == ["the target's"]
