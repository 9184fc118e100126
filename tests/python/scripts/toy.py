"""What the tests' scripts share. They compute in float64, so that rounding hides no fault."""

import contextlib
import json
import os
import random
import re
import signal
import sys
import time
import types
from pathlib import Path
from typing import Any

import numpy
import torch
from safetensors.torch import save_file
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, TensorDataset

import troupe

__all__ = ["DataLoader", "Path", "TensorDataset", "cross_entropy", "nn", "numpy", "os", "random"]
__all__ += ["IN_JOB", "die", "fires", "keep", "make_model", "make_samples", "note", "pace"]
__all__ += ["sys", "time", "torch", "troupe"]

IN_JOB = "troupe._worker" in sys.modules

# An optimizer imports torch's compiler, which is half of a worker's start. Few scripts need it.
_NEEDS_IT = "compile|transformers|lightning|checkpoint"
if IN_JOB and not re.search(_NEEDS_IT, Path(sys.argv[0]).read_text()):
    stand_in: Any = types.SimpleNamespace(disable=lambda call, *_, **__: call, graph_break=int)
    torch._dynamo = sys.modules["torch._dynamo"] = stand_in


def make_samples(count: int = 100) -> Any:
    generator = torch.Generator().manual_seed(count)
    inputs = torch.randn(count, 6, dtype=torch.float64, generator=generator)
    return TensorDataset(inputs, inputs[:, :3].argmax(1))


def make_model(*middle: Any) -> Any:
    torch.manual_seed(1)
    return nn.Sequential(nn.Linear(6, 8), *middle, nn.Tanh(), nn.Linear(8, 3)).double()


def fires(fault: str, when: object = True) -> bool:
    """True for the first worker of a job that asks at the right time. It leaves the proof."""
    if IN_JOB and when:
        with contextlib.suppress(FileExistsError), open(f"{fault}.fired", "x"):
            return True
    return False


def die(fault: str, when: object = True) -> None:
    if fires(fault, when):
        os.kill(os.getpid(), signal.SIGKILL)


def pace() -> None:
    if IN_JOB and os.path.exists("pace"):
        time.sleep(float(Path("pace").read_text()))


def note(name: str, value: object = None) -> None:
    with open(f"{name}.notes" if IN_JOB else f"alone-{name}.notes", "a") as file:
        file.write(json.dumps(value) + "\n")


def keep(model: Any) -> None:
    if not IN_JOB:
        tensors = {key: value.contiguous().clone() for key, value in model.state_dict().items()}
        save_file(tensors, "alone.safetensors")
