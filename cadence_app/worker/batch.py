"""What a batched target is handed for each of its calls."""

from typing import Any

from cadence_app.core.current import CurrentCall
from cadence_app.core.errors import Refused
from cadence_app.storage.attempts import AttemptResult
from cadence_app.storage.statements import Started
from cadence_app.worker import results


class BatchedCall(CurrentCall):
    """One call of a batch. It is done when the target returns, unless it is failed or refused."""

    __slots__ = ("_own_results", "args", "kwargs")

    def __init__(
        self,
        call: Started,
        args: list[Any],
        kwargs: dict[str, Any],
        own_results: dict[str, AttemptResult],
    ) -> None:
        self._row, self.attempt = call, call.attempt
        self.args, self.kwargs, self._own_results = tuple(args), kwargs, own_results

    def fail(self, exc: BaseException) -> None:
        """Count an attempt against this call alone, and retry it if it has any left."""
        # Celery knows the batch, and none of its calls.
        self._own_results[self._row.id] = results.failure(exc)._replace(
            whole_run=False, reported=True
        )

    def refuse(self, reason: str = "") -> None:
        """End this call alone as `refused`."""
        self.fail(Refused(reason))
