"""The job that every contender runs."""

from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TROUPE = ROOT / "bin/troupe"
JOB_FILE = ROOT / "config/fashion-mnist.ini"


@dataclass(frozen=True)
class Job:
    """JOB_FILE, with the few things that a measure changes."""

    workers: int
    log_every: int = 100
    checkpoint_every: int = 0
    """For a contender that needs checkpoints to outlive a worker; 0 writes none."""
