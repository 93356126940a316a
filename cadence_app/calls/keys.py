"""Keys and names, and the digest under which the database keeps each unique."""

from hashlib import blake2b
from typing import Any

from cadence_app.core import validation


def slot(key: Any, owner: str | None = None, kind: bytes = b"") -> str:
    """Return the digest of a key, or of an owner and a name.

    A NUL joins the owner to the name. No key or name holds one, so the two forms cannot collide.

    Each `kind`, such as schedules, has its own namespace of keys. Calls use the empty kind.
    """
    text = (
        validation.name("key", key) if owner is None else f"{owner}\0{validation.name('name', key)}"
    )
    return blake2b(text.encode(), digest_size=16, person=kind).hexdigest()
