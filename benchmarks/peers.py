"""The peers' virtual environments, with the same versions and accelerators as Cadence's."""

import subprocess
import sys
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path

from benchmarks import ROOT

# Libraries that use these pick them up unasked, so they go on both sides or on neither.
ACCELERATORS = {"hiredis", "orjson", "psycopg-c"}


@dataclass(frozen=True)
class Environment:
    directory: Path
    requirements: Path
    #: Packages whose version may differ from the one that Cadence is measured on.
    unpinned: frozenset[str] = frozenset()

    @property
    def python(self) -> Path:
        return self.directory / "bin" / "python"

    def prepare(self) -> None:
        """Build the environment, unless it is there and matches Cadence's."""
        pins = self.pins(own_versions())
        accelerators = sorted(ACCELERATORS & pins.keys())
        recipe = f"{sys.version}\n{accelerators}\n{self.requirements.read_text()}"
        built, constraints = self.directory / "recipe.txt", self.directory / "constraints.txt"
        matches = all(pins.get(name, has) == has for name, has in self.versions().items())
        if matches and built.exists() and built.read_text() == recipe:
            return
        print(f"Installing {self.requirements.name} in {self.directory.name}", flush=True)
        subprocess.run([sys.executable, "-m", "venv", "--clear", self.directory], check=True)
        constraints.write_text("".join(f"{name}=={version}\n" for name, version in pins.items()))
        options: list[str | Path] = ["--quiet", "-r", self.requirements, "-c", constraints]
        subprocess.run([self.python, "-m", "pip", "install", *options, *accelerators], check=True)
        built.write_text(recipe)

    def pins(self, ours: dict[str, str]) -> dict[str, str]:
        """Return the versions of Cadence's environment that this one must share."""
        return {name: version for name, version in ours.items() if name not in self.unpinned}

    def versions(self) -> dict[str, str]:
        return _versions([str(path) for path in self.directory.glob("lib/*/site-packages")])


PEERS = Environment(ROOT / ".venv-peers", Path(__file__).with_name("peers.txt"))
# django-celery-beat allows no Django after 6.0. In an environment of its own it holds back no other
# side, so plain Celery, the yardstick of most ratios, has the same Django as Cadence.
BEAT = Environment(
    ROOT / ".venv-peers-beat", Path(__file__).with_name("peers-beat.txt"), frozenset({"django"})
)


def environment_of(side: str) -> Environment | None:
    """Return where a side runs. Cadence has none, as it runs in this interpreter."""
    return {"cadence": None, "clocked": BEAT}.get(side, PEERS)


def own_versions() -> dict[str, str]:
    return _versions(sys.path)


def _versions(paths: list[str]) -> dict[str, str]:
    found = {each.name.lower(): each.version for each in distributions(path=paths)}
    # A new environment comes with its own installer, whatever the constraints say.
    return {name: version for name, version in found.items() if name not in {"pip", "setuptools"}}
