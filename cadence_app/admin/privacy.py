"""What may be said of a row to someone who is not allowed to see its arguments.

An exception's message, a refusal's reason, a traceback and the options can all quote them. The
name of an exception's class cannot, and nor can Cadence's own words.
"""

import json
from pprint import pformat
from typing import Any

from django.db.models import Q

from cadence_app.models import DelayedCall, State

#: When Cadence itself gives the reason for a failed attempt, it begins with one of these.
OWN_ERRORS = (
    *("WorkerLost", "WorkerLostError", "TimeLimitExceeded", "SUPERSEDED"),
    *("NotRegistered", "It cannot be sent", "Retry"),
)
#: With a traceback, the reason is that of an exception, and begins with its class.
RAISED = Q(traceback__isnull=False)


def error_name(reason: str | None, raised: bool) -> str | None:
    name = (reason or "").partition(":")[0]
    return name if name and (raised or name in OWN_ERRORS) else None


def has_error(name: str) -> Q:
    """Match whole names only, so that URLs cannot guess the message letter by letter."""
    if ":" in name:
        return Q(state="")
    named = Q(reason=name) | Q(reason__startswith=f"{name}:")
    return named if name in OWN_ERRORS else named & RAISED


def reason(call: DelayedCall, inspect: bool) -> str | None:
    passed_over = call.state in (State.SKIPPED, State.DROPPED) and not call.attempt
    if inspect or passed_over:
        return call.reason
    return error_name(call.reason, call.traceback is not None)


def arguments(row: Any) -> list[tuple[str, str]]:
    """Return titled sections of arguments, options and context, for a user who may inspect them."""
    try:
        lines = [pformat(value, sort_dicts=False) for value in row.args]
        lines += [
            f"{name}={pformat(value, sort_dicts=False)}" for name, value in row.kwargs.items()
        ]
    except Exception:  # Any decoder may raise anything, and the page matters most for such a row.
        lines = [row.payload]
    sections = [("Arguments", "\n".join(lines) or "(none)")]
    for title, text in (("Options", row.options), ("Context", getattr(row, "context", None))):
        sections += [(title, _indented(text))] if text else []
    return [(title, text.encode(errors="backslashreplace").decode()) for title, text in sections]


def _indented(text: str) -> str:
    try:
        return json.dumps(json.loads(text), indent=2, ensure_ascii=False)
    except ValueError:
        return text
