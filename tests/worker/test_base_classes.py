from celery import Task, shared_task

from tests.support import HOUR, NOW, arm, state

counts = []


class Wrapping(Task):
    def __call__(self, *args, **kwargs):
        return super().__call__(*args, **kwargs)


@shared_task(base=Wrapping, bind=True)
def wrapped(self):
    counts.append(self.request.retries)
    if self.request.retries < 2:
        raise self.retry(countdown=1)


def test_retry_keeps_its_count_under_a_base_class_that_wraps_the_call(timeline):
    call = arm(wrapped.s(), NOW)
    timeline.advance(HOUR)

    assert (counts, state(call)) == ([0, 1, 2], "done")
