"""python -m harness.suite: the test suite on throwaway servers, then the system tests."""

import argparse
import os
import subprocess
import sys

from harness.deployment import ROOT
from harness.servers import Postgres, Redis


def pytest(*arguments: str, **env: str) -> int:
    command = [sys.executable, "-m", "pytest", *arguments]
    return subprocess.run(command, cwd=ROOT, env=os.environ | env).returncode


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m harness.suite")
    # System tests mostly wait, so several share a core.
    parser.add_argument("--jobs", type=int, default=4, help="system tests at once (default 4)")
    jobs = f"--numprocesses={parser.parse_args().jobs}"
    with Postgres() as postgres, Redis() as redis:
        suite = pytest("-m", "not system", DATABASE_URL=postgres.url, BROKER_URL=redis.url)
    # -rP shows the times that they print.
    system = pytest("-m", "system", jobs, "--dist=worksteal", "-raP", "tests/system")
    return 1 if suite or system else 0


if __name__ == "__main__":
    sys.exit(main())
