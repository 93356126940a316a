"""Finding the servers' programs."""

import os
import shutil
import subprocess
from pathlib import Path

CONDA = Path(__file__).parent.parent / ".servers"
"""Where `.ci/run` puts the programs that Debian lacks, each in an environment of its own."""


def find(name: str, package: str, *first: Path) -> Path:
    """Look in the directories `first`, then on PATH."""
    directories = [*map(str, first), *os.get_exec_path()]
    found = shutil.which(name, path=os.pathsep.join(directories))
    if found is None:
        raise FileNotFoundError(
            f"{name} was not found. Install it (on Debian: apt-get install {package}) "
            "or add its directory to PATH."
        )
    return Path(found)


def postgres(name: str) -> Path:
    """One of PostgreSQL's programs, from the installation that has `initdb`."""
    on_path = [Path(directory) for directory in os.get_exec_path()]
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    initdb = find("initdb", "postgresql", *on_path, *_pg_config_bindir(), *debian)
    return initdb.resolve().with_name(name)


def rabbitmq(name: str = "rabbitmq-server") -> Path:
    """A program of conda-forge's RabbitMQ, or of the Erlang that comes with it.

    PATH is not searched, because what a distribution puts there runs the machine's own node.
    """
    prefix = CONDA / "rabbitmq-server"
    directories = [f"{prefix}/lib/rabbitmq/sbin", f"{prefix}/lib/erlang/bin"]
    if found := shutil.which(name, path=os.pathsep.join(directories)):
        return Path(found)
    raise FileNotFoundError(f"{name} was not found. To install it, run {_install(prefix.name)}")


def newest_postgres(name: str) -> Path:
    """One of the programs of conda-forge's PostgreSQL, which is newer than Debian's."""
    if (program := CONDA / "postgresql" / "bin" / name).exists():
        return program.resolve()
    raise FileNotFoundError(f"{program} was not found. To install it, run {_install('postgresql')}")


def system(name: str, package: str) -> Path:
    """A program that Debian keeps off an ordinary user's PATH."""
    return find(name, package, *map(Path, os.get_exec_path()), Path("/usr/sbin"))


def conda(name: str, package: str) -> Path:
    """A program that Debian does not have."""
    directories = [str(CONDA / package / "bin"), *os.get_exec_path()]
    found = shutil.which(name, path=os.pathsep.join(directories))
    # MariaDB installs a link named `mysqld`.
    if found is None or Path(found).resolve().name == "mariadbd":
        raise FileNotFoundError(
            f"{name} was not found. Add its directory to PATH, or run {_install(package)}"
        )
    return Path(found)


def _install(package: str) -> str:
    return f"micromamba create --prefix {CONDA / package} --channel conda-forge {package}"


def _pg_config_bindir() -> list[Path]:
    if shutil.which("pg_config") is None:
        return []
    answer = subprocess.run(["pg_config", "--bindir"], capture_output=True, text=True)
    return [Path(line) for line in answer.stdout.splitlines()]
