"""What a call carries from its arming to its run, besides its arguments."""

from importlib import import_module
from typing import Any


def tracing() -> Any:
    """The module, which only a project with OpenTelemetry can import."""
    return import_module(f"{__name__}.spans")
