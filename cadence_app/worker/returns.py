"""Has calls that this process cannot start sent again, using no attempt.

They are returned together, so that a transaction which holds a thousand costs no more than one.
"""

import logging
import threading
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from itertools import batched

from django.db import Error

from cadence_app.core import clock
from cadence_app.core.forks import register_at_fork
from cadence_app.dispatch import immediate
from cadence_app.models import DelayedCall, State
from cadence_app.storage import statements, transitions
from cadence_app.storage.connection import internal_connection
from cadence_app.worker.background import SOON, background

log = logging.getLogger("cadence_app.worker.keeper")

AT_ONCE = 500


class Returns:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        #: The ids that are yet to be returned, by database and version. Each entry has a job.
        self._ids: dict[tuple[str, int], set[str]] = defaultdict(set)
        self._lock = threading.Lock()

    @property
    def are_stuck(self) -> bool:
        return bool(self._ids)

    def add(self, alias: str, version: int, ids: Iterable[str], wait: float = SOON) -> None:
        with self._lock:
            has_job = (alias, version) in self._ids
            self._ids[alias, version].update(ids)
        if not has_job:
            background.submit(partial(self._job, alias, version), wait)

    def _job(self, alias: str, version: int) -> bool:
        """Return False while a transaction holds any of the calls."""
        with self._lock:
            ids = self._ids[alias, version].copy()
            self._ids[alias, version].clear()  # One that is added again is returned again.
        try:
            for some in batched(list(ids), AT_ONCE):
                ids -= set(some) - _return(alias, version, some)
        except Error:
            with self._lock:
                self._ids[alias, version] |= ids
            raise
        except Exception:
            ids.clear()
            log.exception("Calls could not be returned. The sweep will rescue them.")
        with self._lock:
            self._ids[alias, version] |= ids
            if self._ids[alias, version]:
                return False
            del self._ids[alias, version]
        return True


def _return(alias: str, version: int, ids: Iterable[str]) -> set[str]:
    """Return the calls that are still waiting, and give the ids of those that are locked."""
    with internal_connection(alias) as using:
        calls = DelayedCall.objects.using(using).filter(transitions.IS_WAITING, pk__in=ids)
        rows = calls.filter(version=version).values_list("pk", "state")
        waiting = {str(pk) for pk, state in rows if state != State.QUEUED}
        released = [row[0] for row in statements.release(using, ids=list(waiting))]
    if released:
        immediate.send_if_near(alias, clock.now(), released)
    return waiting.difference(released)


returns = Returns()
register_at_fork(after_in_child=returns.reset)
