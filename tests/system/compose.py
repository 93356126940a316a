"""Reads the Compose files, and does with plain processes what a Docker engine would do with them.

Host names and ports become free ones on loopback, and the image becomes a directory that holds
what the Dockerfile copies. Every other word comes from the files.
"""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import psycopg
from psycopg import sql

from harness import binaries
from harness.deployment import ROOT
from harness.processes import Process
from harness.servers import HOST, Postgres, RabbitMQ, free_port

SECRETS = {
    name: secrets.token_hex(32) for name in ("SECRET_KEY", "DATABASE_PASSWORD", "BROKER_PASSWORD")
}
PATIENCE = 180


def config(*alternatives, variables=SECRETS, profile=None):
    """The services, as `docker compose config` resolves them."""
    files = ["docker-compose.yml", *(f"compose/{name}.yml" for name in alternatives)]
    command = [binaries.conda("docker-compose", "docker-compose"), f"--env-file={os.devnull}"]
    command += [f"--profile={profile}"] if profile else []
    command += [*(f"--file={file}" for file in files), "config", "--format=json"]
    done = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)
    if done.returncode or done.stderr:
        raise ValueError(done.stderr)
    # Its output is a Compose file again, in which a dollar sign is still written twice.
    return json.loads(done.stdout.replace("$$", "$"))["services"]


def dockerfile(instruction):
    """What follows each use of an instruction."""
    return re.findall(rf"^{instruction} (.*)", (ROOT / "Dockerfile").read_text(), re.MULTILINE)


class Engine(ExitStack):
    def __init__(self, services, directory):
        super().__init__()
        self.services, self.directory = services, directory
        self.url = f"http://{HOST}:{(web := free_port())}"
        self._local = {
            "database": HOST,
            "broker": HOST,
            "rabbit": HOST,
            "0.0.0.0": HOST,
            "8000": web,
            "/tmp/key": directory / "key",
            "/home/shop": directory / "home",
        }
        self._app, self._bin, self._extra = directory / "app", directory / "bin", {}
        for made in self._app, self._bin, directory / "home":
            made.mkdir()
        for line in dockerfile("COPY"):
            *sources, target = line.split()
            for source in sources:
                copy = shutil.copytree if (ROOT / source).is_dir() else shutil.copy
                copy(ROOT / source, self._app / target)

    def up(self, workers):
        """Returns the workers. Each health check must fail until its own service has started."""
        for name in "database", "broker", "rabbit":
            if service := self.services.get(name):
                image = service["image"].partition(":")[0]
                self._start(name, name, getattr(self, f"_{image}")(service))
        self.run("migrate")
        started = []
        for name, hostname in [("web", "web"), *(("worker", f"w{n}") for n in range(workers))]:
            started.append(self._start(name, hostname, self._process(name, hostname)))
        for name in "beat", "gateway":
            if name in self.services:
                self._start(name, name, self._process(name, name))
        return started[1:]

    def variable(self, name, variable):
        return self._localise(self.services[name]["environment"][variable])

    def run(self, name, *command, **env):
        """As `docker compose run`."""
        with self._process(name, name, command, env) as process:
            assert process.wait(PATIENCE) == 0, process.output()
            return process.output()

    def healthy(self, name, hostname):
        kind, *test = self.services[name]["healthcheck"]["test"]
        command = {"CMD": test, "CMD-SHELL": ["sh", "-c", *test]}[kind]
        with self._process(name, hostname, command, log=f"{hostname}-health") as check:
            return check.wait(PATIENCE) == 0

    def _start(self, name, hostname, started):
        assert not self.healthy(name, hostname), f"{hostname} is healthy before it has started."
        self.enter_context(started)
        process = getattr(started, "process", started)
        process.wait_until(lambda: self.healthy(name, hostname), f"{hostname}'s health", PATIENCE)
        return process

    def _process(self, name, hostname, command=None, env=None, log=None):
        service = self.services[name]
        image = dict(pair.split("=") for line in dockerfile("ENV") for pair in line.split())
        given = {**image, "HOME": "/home/shop", **service["environment"]}
        path = [self._bin, Path(sys.executable).parent, *os.get_exec_path()]
        env = {
            **{key: self._localise(value) for key, value in given.items()},
            "HOSTNAME": hostname,
            "PATH": os.pathsep.join(map(str, path)),
            **self._extra.get(name, {}),
            **(env or {}),
        }
        command = command or service["command"] or json.loads(*dockerfile("CMD"))
        # `env -i`, so that nothing of this process's environment makes up for a gap in the file's.
        clean = ["env", "-i", *(f"{key}={value}" for key, value in env.items())]
        log = self.directory / f"{log or hostname}.log"
        return Process([*clean, *map(self._localise, command)], log=log, cwd=self._app)

    def _localise(self, text):
        words = "|".join(map(re.escape, self._local))
        return re.sub(rf"(?<!\w)({words})(?!\w)", lambda word: str(self._local[word[0]]), text)

    # What each server's image does with the service's environment, by its documentation.

    def _mongo(self, service):
        from pymongo import MongoClient  # Not in the extra that `make test` installs.

        port = self._local["27017"] = free_port()
        (data := self.directory / "mongodb").mkdir()
        (self._bin / "mongod").symlink_to(binaries.conda("mongod", "mongodb"))
        here = [f"--dbpath={data}", f"--bind_ip={HOST}", f"--port={port}", "--nounixsocket"]
        here += ["--setParameter=shutdownTimeoutMillisForSignaledShutdown=0"]
        env = service["environment"]
        with (
            self._process("database", "first", ["mongod", *here]),
            MongoClient(HOST, port) as first,
        ):
            user, password = env["MONGO_INITDB_ROOT_USERNAME"], env["MONGO_INITDB_ROOT_PASSWORD"]
            first.admin.command("createUser", user, pwd=password, roles=["root"])
        entrypoint = self._bin / "docker-entrypoint.sh"
        entrypoint.write_text('#!/bin/sh\nexec "$@" --auth\n')
        entrypoint.chmod(0o755)
        command = [*service["entrypoint"], *service["command"], *here]
        return self._process("database", "database", command)

    def _redis(self, service):
        port = self._local["6379"] = free_port()
        here = ["--bind", HOST, "--port", str(port), "--dir", str(self.directory)]
        return self._process("broker", "broker", [*service["command"], *here])

    def _postgres(self, service):
        user, password = (service["environment"][f"POSTGRES_{x}"] for x in ("USER", "PASSWORD"))
        server = Postgres()
        self.callback(server.close)
        self._local["5432"] = server.port
        (self._bin / "pg_isready").symlink_to(binaries.postgres("pg_isready"))
        rules = server.directory / "data" / "pg_hba.conf"
        rules.write_text(f"host all {user} all scram-sha-256\n{rules.read_text()}")
        with psycopg.connect(server.start().url, autocommit=True) as connection:
            role = sql.SQL("CREATE ROLE {} LOGIN SUPERUSER PASSWORD {}")
            connection.execute(role.format(sql.Identifier(user), password))
        server.create_database(user)
        server.stop()
        return server

    def _rabbitmq(self, service):
        server = _RabbitMQ(service["environment"])
        self.callback(server.close)
        self._local["5672"] = server.port
        tools = f"{binaries.rabbitmq().parent}{os.pathsep}{os.environ['PATH']}"
        self._extra[service["hostname"]] = {**server.variables, "PATH": tools}
        return server


class _RabbitMQ(RabbitMQ):
    """The server reads its first user from the environment, with no help from the image."""

    def __init__(self, variables):
        self.variables = variables
        super().__init__()

    @property
    def url(self):
        user, password = (self.variables[f"RABBITMQ_DEFAULT_{x}"] for x in ("USER", "PASS"))
        return f"amqp://{user}:{password}@{HOST}:{self.port}//"

    def _environment(self):
        self.variables = super()._environment() | self.variables
        return self.variables
