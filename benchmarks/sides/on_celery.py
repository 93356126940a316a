"""What the sides that run on Celery share: the same worker, with the same flags."""

from pkgutil import resolve_name

from django.core.management import call_command

from benchmarks.project.tasks import app
from benchmarks.sides.base import Side

CELERY = ["-m", "celery", "--app=benchmarks.project.tasks"]
DEFAULT_WORKER = ["worker", "--concurrency=2"]
WORKER = [
    *(*DEFAULT_WORKER, "--prefetch-multiplier=128"),
    *("--without-gossip", "--without-mingle", "--without-heartbeat"),
]
QUEUE = app.conf.task_default_queue


def queued() -> int:
    with app.pool.acquire(block=True) as connection:
        queue = app.amqp.queues[QUEUE].bind(connection.default_channel)
        return int(queue.queue_declare().message_count)


class OnCelery(Side):
    uses_redis = True
    hand_overs = 20_000
    worker = WORKER
    scheduler = ""  # Beat's default.

    def install(self) -> None:
        call_command("migrate", run_syncdb=True, skip_checks=True, verbosity=0)

    def commands(self, *, light: bool) -> dict[str, list[str]]:
        flags = [f"--scheduler={self.scheduler}"] if self.scheduler else []
        return {"worker": [*CELERY, *self.worker], "beat": [*CELERY, "beat", *flags]}

    def handed_over(self) -> int:
        """Count the calls that a worker would find."""
        return queued()

    def hand_over(self, total: int) -> None:
        """Send the `total` due calls to the broker, in this process."""
        scheduler = resolve_name(self.scheduler)(app=app)
        while queued() < total:
            while scheduler.tick() == 0:  # Zero: more is due at once.
                pass
