"""Delayed calls in Django's admin: a read-only list, with health above it and a cancel action."""

from cadence_app.admin.calls import DelayedCallAdmin

__all__ = ["DelayedCallAdmin"]
