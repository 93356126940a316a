"""Durable, cancellable, punctual delayed calls for Django and Celery.

Names load on first use, because Django imports this package before models can be defined.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cadence_app.calls.arm import adelay, delay
    from cadence_app.calls.bulk import delay_many
    from cadence_app.calls.change import acancel, areschedule, cancel, reschedule
    from cadence_app.calls.value import Delay
    from cadence_app.errors import InvalidCall, ReadOnly, Refused, UnknownCall
    from cadence_app.owners.mixin import HasDelays
    from cadence_app.readonly import read_only
    from cadence_app.running import current_call
    from cadence_app.schedules.declared import periodic, pulse
    from cadence_app.schedules.stored import aschedule, aunschedule, schedule, unschedule
    from cadence_app.worker.batch import BatchedCall

__all__ = [
    "BatchedCall",
    "Delay",
    "HasDelays",
    "InvalidCall",
    "ReadOnly",
    "Refused",
    "UnknownCall",
    "acancel",
    "adelay",
    "areschedule",
    "aschedule",
    "aunschedule",
    "cancel",
    "current_call",
    "delay",
    "delay_many",
    "periodic",
    "pulse",
    "read_only",
    "reschedule",
    "schedule",
    "unschedule",
]

_HOMES = {
    "calls.arm": ("adelay", "delay"),
    "calls.bulk": ("delay_many",),
    "calls.change": ("acancel", "areschedule", "cancel", "reschedule"),
    "calls.value": ("Delay",),
    "errors": ("InvalidCall", "ReadOnly", "Refused", "UnknownCall"),
    "owners.mixin": ("HasDelays",),
    "readonly": ("read_only",),
    "running": ("current_call",),
    "schedules.declared": ("periodic", "pulse"),
    "schedules.stored": ("aschedule", "aunschedule", "schedule", "unschedule"),
    "worker.batch": ("BatchedCall",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for home, names in _HOMES.items():
            if name in names:
                globals()[name] = getattr(import_module(f"{__name__}.{home}"), name)
                return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
