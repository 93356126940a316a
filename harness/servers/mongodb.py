"""A throwaway MongoDB."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from harness import binaries
from harness.processes import Process
from harness.servers.base import HOST, Database

if TYPE_CHECKING:
    from pymongo import MongoClient

SET = "rs0"


class MongoDB(Database):
    """A replica set of one, with its durable defaults. Keyword arguments are mongod's options."""

    _initiated = False

    @property
    def url(self) -> str:
        return self.url_of("cadence")

    def url_of(self, name: str) -> str:
        return f"mongodb://{HOST}:{self.port}/{name}?replicaSet={SET}"

    def client(self, **options: Any) -> MongoClient[dict[str, Any]]:
        from pymongo import MongoClient  # Not in the extra that `make test` installs.

        return MongoClient(HOST, self.port, directConnection=True, **options)

    def create_database(self, name: str, template: str | None = None) -> str:
        if template is not None:  # An empty one needs no creating.
            with self.client() as client:
                source, copy = client[template], client[name]
                for collection in source.list_collection_names():
                    indexes = list(source[collection].list_indexes())
                    copy.command("createIndexes", collection, indexes=indexes)
                    if documents := list(source[collection].find()):
                        copy[collection].insert_many(documents)
        return self.url_of(name)

    def drop_database(self, name: str) -> None:
        with self.client() as client:
            # A dead client's transaction would hold the drop up for a minute.
            open_ones: Any = [{"$currentOp": {}}, {"$match": {"transaction": {"$exists": True}}}]
            for operation in client.admin.aggregate(open_ones):
                client.admin.command("killSessions", [{"id": operation["lsid"]["id"]}])
            client.drop_database(name)

    @contextmanager
    def read_only(self, name: str) -> Iterator[None]:
        """The only member steps down, so the set has no primary."""
        with self.client() as client:
            client.admin.command("replSetStepDown", 600, force=True)
            try:
                yield
            finally:
                client.admin.command("replSetFreeze", 0)
                self.process.wait_until(self._answers, "mongodb to be primary again")

    def _prepare(self) -> Process:
        (self.directory / "data").mkdir()
        config = {
            "bind_ip": HOST,
            "port": self.port,
            "dbpath": self.directory / "data",
            "replSet": SET,
            # By default it takes half of the memory and a twentieth of the disk.
            "wiredTigerCacheSizeGB": 0.5,
            "oplogSize": 256,
        }
        flags = [f"--{name}={value}" for name, value in (config | self._config).items()]
        # By default it lingers for 15 s after SIGTERM, so that clients move to another member.
        flags += ["--nounixsocket", "--setParameter=shutdownTimeoutMillisForSignaledShutdown=0"]
        mongod = binaries.conda("mongod", "mongodb")
        return Process([mongod, *flags], log=self.log, cwd=self.directory)

    def _answers(self) -> bool:
        from pymongo.errors import ConnectionFailure

        try:
            with self.client(serverSelectionTimeoutMS=200) as client:
                if not self._initiated:
                    members = [{"_id": 0, "host": f"{HOST}:{self.port}"}]
                    client.admin.command({"replSetInitiate": {"_id": SET, "members": members}})
                    self._initiated = True
                return bool(client.admin.command("hello")["isWritablePrimary"])
        except ConnectionFailure:
            return False
