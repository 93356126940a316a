"""Durable, cancellable, punctual delayed calls for Django and Celery.

The imports are lazy because Django imports this package before models can be defined.
"""

lazy from cadence_app.calls.arm import adelay, delay
lazy from cadence_app.calls.bulk import delay_many
lazy from cadence_app.calls.change import acancel, areschedule, cancel, reschedule
lazy from cadence_app.calls.value import Delay
lazy from cadence_app.core.current import current_call
lazy from cadence_app.core.errors import CallFailed, InvalidCall, ReadOnly, Refused, UnknownCall
lazy from cadence_app.core.readonly import read_only
lazy from cadence_app.owners.mixin import HasDelays
lazy from cadence_app.schedules.decorators import periodic, pulse
lazy from cadence_app.schedules.stored import aschedule, aunschedule, schedule, unschedule
lazy from cadence_app.worker.batch import BatchedCall

__all__ = [
    "BatchedCall",
    "CallFailed",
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
