"""Keys and names, and the digest under which the database keeps each unique."""

from hashlib import blake2b
from typing import Any

from cadence_app.core.errors import InvalidCall
from cadence_app.models.call import MAX_NAME


def checked(what: str, value: Any) -> str:
    if not isinstance(value, str):
        raise InvalidCall(f"The {what} is {value!r:.80}. Give a string.")
    if not 0 < len(value) <= MAX_NAME:
        raise InvalidCall(f"The {what} has {len(value):,} characters. Give 1 to {MAX_NAME}.")
    if not value.isprintable() and (
        "\0" in value or value.encode(errors="replace").decode() != value
    ):
        raise InvalidCall(f"The {what} {value!r} has a NUL or a lone surrogate. Remove it.")
    return str.__str__(value)  # The text of a `TextChoices` member, say.


def slot(key: Any, owner: str | None = None, kind: bytes = b"") -> str:
    """The digest of a key, or of an owner and a name. Neither holds a NUL, so none can clash.

    Each `kind` has keys of its own. Calls have none.
    """
    text = checked("key", key) if owner is None else f"{owner}\0{checked('name', key)}"
    return blake2b(text.encode(), digest_size=16, person=kind).hexdigest()
