"""Procrastinate: a delayed call is a job with `schedule_at`. Run as a module, it is a worker."""

from datetime import datetime
from typing import Any

from procrastinate import App, PsycopgConnector

from benchmarks import record
from benchmarks.environment import DATABASE_URL
from benchmarks.sides.base import Side, count

app = App(connector=PsycopgConnector(conninfo=DATABASE_URL))


@app.task(name="ordinary")
async def ordinary(number: int) -> None:
    record.write([number])


class Procrastinate(Side):
    singles = 2000
    bulk = 15_000
    burst = 2000

    def install(self) -> None:
        app.open()
        app.schema_manager.apply_schema()

    def arm(self, number: int, at: datetime, key: str | None = None) -> Any:
        return ordinary.configure(schedule_at=at, queueing_lock=key).defer(number=number)

    def arm_many(self, numbers: range, at: datetime) -> None:
        ordinary.configure(schedule_at=at).batch_defer(*({"number": each} for each in numbers))

    def cancel(self, handle: Any) -> None:
        app.job_manager.cancel_job_by_id(handle)

    def waiting(self) -> int:
        return count("procrastinate_jobs WHERE status = 'todo'")

    def commands(self, *, light: bool) -> dict[str, list[str]]:
        return {f"worker-{index}": ["-m", __name__] for index in range(1 if light else 2)}


if __name__ == "__main__":
    print("worker is ready", flush=True)
    app.run_worker(concurrency=30)
