"""A throwaway RabbitMQ."""

import shlex
import shutil
import subprocess
from typing import Self

import kombu

from harness import binaries
from harness.processes import Process
from harness.servers.base import HOST, Server, free_port


class RabbitMQ(Server):
    """One RabbitMQ node with a port mapper of its own, so it never meets the machine's.

    Its arguments are lines of rabbitmq.conf.
    """

    def __init__(self, *config: str) -> None:
        self._config = config
        super().__init__()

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

    def evaluate(self, expression: str) -> str:
        """Return the value of an Erlang expression in the node.

        `rabbitmqctl` would start an Erlang machine of its own, which takes a second of CPU.
        """
        address = f"{HOST}:{self.process.env['RABBITMQ_DIST_PORT']}"
        command = [str(binaries.rabbitmq("erl_call")), "-address", address, "-R", "-e"]
        answer = subprocess.check_output(
            command, input=f"{expression.strip()}.\n", env=self.process.env, text=True, timeout=60
        )
        if not answer.startswith("{ok,"):
            raise RuntimeError(f"RabbitMQ answered {answer} to {expression}")
        return answer

    def close(self) -> None:
        self.process.kill()
        self._epmd.kill()
        super().close()

    def _prepare(self) -> Process:
        env = self._environment()
        epmd = [binaries.rabbitmq("epmd")]
        self._epmd = Process(epmd, log=self.directory / "epmd.log", env=env)
        lines = [f"listeners.tcp.1 = {HOST}:{self.port}", *self._config]
        (self.directory / "rabbitmq.conf").write_text("\n".join(lines) + "\n")
        (self.directory / "plugins").write_text("[].\n")
        # The server and its tools all read this file, and must not find an older Erlang.
        erlang = shlex.quote(str(binaries.rabbitmq("erl").parent))
        (self.directory / "rabbitmq-env.conf").write_text(f'PATH={erlang}:"$PATH"\n')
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
            # On a busy machine, a new node may hang for good as it moves its metadata to Khepri.
            "RABBITMQ_FEATURE_FLAGS": "-khepri_db",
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
        """RabbitMQ saves its list of quorum queues late, and never recovers one that it missed."""
        self.evaluate("[dets:sync(Table) || Table <- dets:all()]")
        super().kill()
