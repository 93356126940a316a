"""A TOML file that can say on which line a key is."""

import json
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from cadence_app.gateway.errors import Misconfigured


class TomlFile:
    """The keys of `values` are dotted and in lower case, because delayd's parser ignores case."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            encoding = json.detect_encoding(path.read_bytes())
            # A stray byte in a comment does no harm. One in a value is refused with its line.
            self.text = path.read_text(encoding, errors="surrogateescape")
            self.values = dict(_flatten(tomllib.loads(self.text)))
        except OSError as error:
            raise Misconfigured(f"{path} cannot be read: {error.strerror}.") from None
        except UnicodeError:
            raise Misconfigured(f"{path} is not text. Save it as UTF-8.") from None
        except tomllib.TOMLDecodeError as error:
            # The line itself is not quoted, as it may hold a password.
            last = f"line {len(self.text.splitlines())}, the last"
            raise Misconfigured(
                f"{path} is not valid TOML: {str(error).replace('end of document', last)}. "
                'Write each key once, as key = "text", with plain spaces and straight quotes.'
            ) from None

    def error_at(self, key: str, problem: str) -> Misconfigured:
        return Misconfigured(f"{self.path}, line {self._line(key)}: {key} {problem}")

    def _line(self, key: str) -> int:
        """tomllib keeps no positions, so this finds the shortest beginning that has the key."""
        lines = self.text.split("\n")
        for count in range(1, len(lines)):
            with suppress(tomllib.TOMLDecodeError):
                if key in dict(_flatten(tomllib.loads("\n".join(lines[:count])))):
                    return count
        return len(lines)


def _flatten(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key.lower()}.")
        else:
            yield prefix + key.lower(), value
