"""What a batched target is handed for each of its calls."""

from typing import Any

from cadence_app.core.current import CurrentCall
from cadence_app.core.errors import Refused
from cadence_app.storage.attempts import AttemptResult
from cadence_app.storage.statements import Started
from cadence_app.worker import results


class BatchedCall(CurrentCall):
    """It is done when the target returns, unless the target has failed or refused it."""

    __slots__ = ("_verdicts", "args", "kwargs")

    def __init__(
        self,
        call: Started,
        args: list[Any],
        kwargs: dict[str, Any],
        verdicts: dict[str, AttemptResult],
    ) -> None:
        self._id, self._due, self.attempt = call.id, call.own_time, call.attempt
        self.args, self.kwargs, self._verdicts = tuple(args), kwargs, verdicts

    def fail(self, exc: BaseException) -> None:
        """Count an attempt against this call alone, and retry it if it has any left."""
        self._verdicts[self._id] = results.failure(exc)._replace(whole_run=False)

    def refuse(self, reason: str = "") -> None:
        """End this call alone as `refused`."""
        self.fail(Refused(reason))
