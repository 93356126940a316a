"""Plain Celery: a delayed call is a message with an ETA, held in a worker's memory."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

from redis import Redis

from benchmarks.environment import BROKER_URL
from benchmarks.project.tasks import app, ordinary
from benchmarks.sides.on_celery import QUEUE, OnCelery, queued

broker: Any = Redis.from_url(BROKER_URL)


class Eta(OnCelery):
    bulk = 10_000

    def install(self) -> None:
        """It has no tables."""

    def arm(self, number: int, at: datetime, key: str | None = None) -> Any:
        return ordinary.apply_async((number,), eta=at)

    def arm_many(self, numbers: range, at: datetime) -> None:
        self._publish(map(ordinary.s, numbers), eta=at)

    def cancel(self, handle: Any) -> None:
        raise NotImplementedError("`revoke` stores nothing: it is a broadcast to live workers.")

    def waiting(self) -> int:
        return queued() + int(broker.hlen("unacked"))

    def commands(self, *, light: bool) -> dict[str, list[str]]:
        return {"worker": super().commands(light=light)["worker"]}

    def release(self, numbers: range) -> None:
        self.release_signatures(map(ordinary.s, numbers))

    def release_signatures(self, signatures: Iterable[Any]) -> None:
        # Filled aside and then renamed, so that the worker never waits for the publisher.
        self._publish(signatures, queue="aside")
        broker.rename("aside", QUEUE)

    def _publish(self, signatures: Iterable[Any], **options: Any) -> None:
        with app.producer_or_acquire() as producer, producer.batch():
            for each in signatures:
                each.type.apply_async(each.args, producer=producer, **options)
