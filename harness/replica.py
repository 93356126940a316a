"""A MariaDB primary with a replica. As out of the box, the replica accepts writes."""

from contextlib import ExitStack
from typing import Self

from harness.servers import HOST, MariaDB


class Replicated(ExitStack):
    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self.primary = stack.enter_context(MariaDB(server_id=1, log_bin="changes"))
            self.replica = stack.enter_context(MariaDB(server_id=2))
            with self.replica.cursor() as cursor:
                source = f"MASTER_HOST = '{HOST}', MASTER_PORT = {self.primary.port}"
                cursor.execute(f"CHANGE MASTER TO {source}, MASTER_USER = 'root'")
            self.push(stack.pop_all())
        return self

    def catch_up(self) -> None:
        """Apply all that the primary has committed, and then lag until this is called again."""
        with self.primary.cursor() as cursor:
            cursor.execute("SHOW MASTER STATUS")
            position = cursor.fetchone()[:2]
        with self.replica.cursor() as cursor:
            cursor.execute("START SLAVE")
            cursor.execute("SELECT MASTER_POS_WAIT(%s, %s, 60)", position)
            if cursor.fetchone()[0] in (None, -1):
                raise RuntimeError(f"Replication broke:\n{self.replica.process.output()[-2000:]}")
            cursor.execute("STOP SLAVE")
