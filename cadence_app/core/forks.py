"""Hooks that run when the process forks, as a prefork worker and gunicorn do."""

import os
from collections.abc import Callable


def register_at_fork(**hooks: Callable[[], object]) -> None:
    """Do what `os.register_at_fork` does. Windows has neither forks nor that function."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)
