#!/usr/bin/env python
"""Django's command line for the example project; `test` runs pytest."""

import os
import subprocess
import sys
from pathlib import Path

from django.core.management import execute_from_command_line


def run_tests(arguments: list[str]) -> int:
    # pytest keeps the last -m, so the caller's own replaces this one.
    command = [sys.executable, "-m", "pytest", "-m", "not system", *arguments]
    return subprocess.call(command, cwd=Path(__file__).resolve().parent)


def main() -> None:
    if sys.argv[1:2] == ["test"]:
        sys.exit(run_tests(sys.argv[2:]))
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "project.settings")
    execute_from_command_line(sys.argv)


if __name__ == "__main__":
    main()
