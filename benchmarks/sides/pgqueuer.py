"""PgQueuer: a delayed call is a job with `execute_after`. Run as a module, it is a worker."""

from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import Any

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, Job, Queries, QueueManager

from benchmarks import record
from benchmarks.environment import DATABASE_URL
from benchmarks.sides.base import Side, count

BATCH_SIZE = 1000


class PgQueuer(Side):
    burst = 100_000

    def __init__(self) -> None:
        self._run = uvloop.new_event_loop().run_until_complete
        self._queries = self._run(_connect())

    def install(self) -> None:
        self._run(self._queries.install())
        self._run(self._queries.optimize_autovacuum())

    def each(self, action: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        async def in_turn() -> list[Any]:
            return [await action(item) for item in items]

        return list(self._run(in_turn()))

    def arm(self, number: int, at: datetime, key: str | None = None) -> Any:
        return self._queries.enqueue("ordinary", b"%d" % number, 0, at - datetime.now(UTC), key)

    def arm_many(self, numbers: range, at: datetime) -> None:
        size, payloads = len(numbers), [b"%d" % number for number in numbers]
        after = [at - datetime.now(UTC)] * size
        self._run(self._queries.enqueue(["ordinary"] * size, payloads, [0] * size, after))

    def cancel(self, handle: Any) -> Any:
        return self._queries.mark_job_as_cancelled(handle)

    def waiting(self) -> int:
        return count("pgqueuer WHERE status = 'queued'")

    def commands(self, *, light: bool) -> dict[str, list[str]]:
        return {f"worker-{index}": ["-m", __name__] for index in range(1 if light else 2)}


async def _connect() -> Any:
    return Queries(AsyncpgDriver(await asyncpg.connect(DATABASE_URL)))


async def _work() -> None:
    manager = QueueManager(await _connect())

    @manager.entrypoint("ordinary")
    async def ordinary(job: Job) -> None:
        record.write([int(job.payload)])

    print("worker is ready", flush=True)
    await manager.run(batch_size=BATCH_SIZE)


if __name__ == "__main__":
    uvloop.run(_work())
