"""What `sleep` and `spawn` raise."""


class Shutdown(BaseException):
    """The process is shutting down. Like `SystemExit`, it passes through `except Exception`."""


class ShutdownInTask(Shutdown, Exception):
    """The `Shutdown` that is raised inside a Celery task.

    Celery treats only an `Exception` as a task's failure, and anything else crashes a solo worker.
    """


class NotServing(RuntimeError):
    """Work was spawned in a process that would not wait for it. Nothing was started."""


class Busy(RuntimeError):
    """The process already runs as much spawned work as it may. Nothing was started."""
