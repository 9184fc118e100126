"""Elastic, fault-tolerant training for an ordinary PyTorch loop.

Write the script for one process, with `Job`. `troupe run --workers 8 train.py` runs it on any
number of workers, through any history of failures, with the result of that one process.
"""

import importlib
from typing import TYPE_CHECKING, Any

from troupe.errors import StateError, TrainingError, TroupeError, UsageError

if TYPE_CHECKING:
    from troupe.job import Job, Leader
    from troupe.step import Step

__all__ = ["Job", "Leader", "StateError", "Step", "TrainingError", "TroupeError", "UsageError"]

_HOMES = {
    "Job": "troupe.job",
    "Leader": "troupe.job",
    "Step": "troupe.step",
    "__version__": "troupe._core",
}


# The `troupe` command imports this package too, and must not wait for torch.
def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'troupe' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
