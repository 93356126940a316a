"""Cadence beside its peers: `python -m benchmarks`. docs/performance.md explains each row."""

from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
