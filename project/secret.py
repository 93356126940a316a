"""Secrets that are generated on first use and kept outside version control."""

import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path


def stored_secret(path: Path, *, size: int = 48) -> str:
    """Return the secret in `path`, first making one of `size` random bytes if there is none."""
    if not path.exists():
        # The draft has mode 600. A link appears whole and never replaces a file, so processes
        # that start together all read the first one's secret.
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
            draft.write(secrets.token_urlsafe(size))
            draft.flush()
            with suppress(FileExistsError):
                os.link(draft.name, path)
    return path.read_text()
