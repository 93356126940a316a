"""The peers' virtual environment, with the same versions and accelerators as Cadence's."""

import subprocess
import sys
from importlib.metadata import distributions
from pathlib import Path

from benchmarks import ROOT

VENV = ROOT / ".venv-peers"
PYTHON = VENV / "bin" / "python"
REQUIREMENTS = Path(__file__).with_name("peers.txt")
# Libraries that use these pick them up unasked, so they go on both sides or on neither.
ACCELERATORS = {"hiredis", "orjson", "psycopg-c"}


def prepare() -> None:
    """Build it, unless it is there and matches Cadence's."""
    ours = _versions(sys.path)
    recipe = f"{sys.version}\n{sorted(ACCELERATORS & ours.keys())}\n{REQUIREMENTS.read_text()}"
    built, constraints = VENV / "recipe.txt", VENV / "constraints.txt"
    matches = all(ours.get(name, version) == version for name, version in _theirs().items())
    if matches and built.exists() and built.read_text() == recipe:
        return
    print(f"Installing the peers in {VENV.name}", flush=True)
    subprocess.run([sys.executable, "-m", "venv", "--clear", VENV], check=True)
    constraints.write_text("".join(f"{name}=={version}\n" for name, version in ours.items()))
    install: list[str | Path] = [PYTHON, "-m", "pip", "install", "--quiet", "-r", REQUIREMENTS]
    subprocess.run([*install, "-c", constraints, *ACCELERATORS & ours.keys()], check=True)
    built.write_text(recipe)


def versions() -> dict[str, str]:
    """Every package of either environment."""
    return _theirs() | _versions(sys.path)


def _theirs() -> dict[str, str]:
    return _versions([str(path) for path in VENV.glob("lib/*/site-packages")])


def _versions(paths: list[str]) -> dict[str, str]:
    found = {each.name.lower(): each.version for each in distributions(path=paths)}
    # A new environment comes with its own installer, whatever the constraints say.
    return {name: version for name, version in found.items() if name not in {"pip", "setuptools"}}
