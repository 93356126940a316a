"""A throwaway RabbitMQ."""

import shutil
from typing import Self

import kombu

from harness import binaries
from harness.processes import Process
from harness.servers.base import HOST, Server, free_port


class RabbitMQ(Server):
    """One RabbitMQ node with a port mapper of its own, so it never meets the machine's."""

    @property
    def url(self) -> str:
        return f"amqp://guest:guest@{HOST}:{self.port}//"

    def start(self) -> Self:
        if not self._epmd.running:
            self._epmd.start()
        return super().start()

    def wipe(self) -> None:
        """Crash, and come back with no queues and no messages."""
        self.process.kill()
        shutil.rmtree(self.directory / "data")
        self.start()

    def close(self) -> None:
        self.process.kill()
        self._epmd.kill()
        super().close()

    def _prepare(self) -> Process:
        env = self._environment()
        epmd = [binaries.find("epmd", "rabbitmq-server")]
        self._epmd = Process(epmd, log=self.directory / "epmd.log", env=env)
        (self.directory / "rabbitmq.conf").write_text(f"listeners.tcp.1 = {HOST}:{self.port}\n")
        (self.directory / "plugins").write_text("[].\n")
        return Process([binaries.rabbitmq()], log=self.log, env=env, cwd=self.directory)

    def _environment(self) -> dict[str, str]:
        files = {
            "HOME": "",
            "RABBITMQ_CONF_ENV_FILE": "rabbitmq-env.conf",
            "RABBITMQ_CONFIG_FILE": "rabbitmq.conf",
            "RABBITMQ_ADVANCED_CONFIG_FILE": "advanced.config",
            "RABBITMQ_ENABLED_PLUGINS_FILE": "plugins",
            "RABBITMQ_MNESIA_BASE": "data",
            "RABBITMQ_LOG_BASE": "logs",
        }
        return {name: str(self.directory / file) for name, file in files.items()} | {
            "ERL_EPMD_ADDRESS": HOST,
            "ERL_EPMD_PORT": str(free_port()),
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_LOGS": "-",
            "RABBITMQ_NODENAME": f"cadence{self.port}@localhost",
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "-kernel inet_dist_use_interface {127,0,0,1}",
        }

    def _answers(self) -> bool:
        try:
            with kombu.Connection(self.url, connect_timeout=5) as connection:
                connection.connect()
        except OSError, kombu.exceptions.OperationalError:
            return False
        return True


class QuorumRabbitMQ(RabbitMQ):
    """With quorum queues, and the topic exchanges that Celery's native delayed delivery needs."""

    def __init__(self) -> None:
        super().__init__()
        self.celery = {
            "broker_transport_options": {"confirm_publish": True},
            "task_default_queue_type": "quorum",
            "task_default_exchange_type": "topic",
            "task_create_missing_queue_type": "quorum",
            "task_create_missing_queue_exchange_type": "topic",
        }

    def kill(self) -> None:
        """It is stopped, as RabbitMQ 3.10 may never elect a leader for a queue that was declared
        moments before a crash. Every test's queues are that new. `wipe` is still a crash.
        """
        self.stop()
