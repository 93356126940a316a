"""Records, at once, an attempt that did not succeed."""

from functools import partial

from django.db import Error

from cadence_app.dispatch import follow_up, immediate
from cadence_app.storage.attempts import AttemptResult, RecordedAttempt
from cadence_app.worker.background import background
from cadence_app.worker.leases import Lease, leases


def record(alias: str, call_id: str, version: int, result: AttemptResult) -> RecordedAttempt | None:
    """Record the attempt, and send its retry if that is near. Raises a database error."""
    submit = partial(background.submit, wait=0)
    recorded = follow_up.end_attempt(alias, call_id, result, submit, version=version)
    if recorded and recorded.due is not None:
        submit(partial(immediate.send_if_near, alias, recorded.due, [call_id]))
    return recorded


def record_or_defer(
    alias: str, call_id: str, version: int, result: AttemptResult
) -> RecordedAttempt | None:
    """Do `record`. After a database error, keep the lease and go on trying in the background.

    Returns None if the outcome is not known yet, or is no longer this worker's to write.
    """
    lease = Lease(alias, version, (call_id,))

    def job() -> None:
        # The tracer has long returned, without knowing whether this attempt was the last.
        record(alias, call_id, version, result._replace(reported=False, report_within=0))
        leases.release(lease)

    try:
        return record(alias, call_id, version, result)
    except Error:
        leases.hold(lease)
        background.submit(job)
        return None
