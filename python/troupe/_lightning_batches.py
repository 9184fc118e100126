"""What stands in for a batch in Lightning's loops, while each worker has only its own part."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from lightning.pytorch.loops.fetchers import _DataFetcher
from lightning.pytorch.utilities.combined_loader import _MaxSizeCycle

from troupe import _bytecode
from troupe._trainers import replaced


class Fetcher(_DataFetcher):  # type: ignore[misc]
    """It loads nothing, and gives what it has been given."""

    def __init__(self, *_: object) -> None:
        super().__init__()
        self.waiting: list[tuple[Any, int, int]] = []
        """Each a batch, its index and its loader's, with the next at the end."""
        self.is_last = True

    def setup(self, loader: Any) -> None:
        loader._iterator = _MaxSizeCycle(loader.flattened, loader.limits)  # It gives the length.

    def __iter__(self) -> Fetcher:
        return self

    def __next__(self) -> tuple[Any, int, int]:
        if not self.waiting:
            raise StopIteration
        self.done = self.is_last and len(self.waiting) == 1
        return self.waiting.pop()


def placeholder(samples: int) -> torch.Tensor:
    return torch.empty(samples, 0, dtype=torch.uint8)


@contextlib.contextmanager
def sparing_placeholders(trainer: Any) -> Iterator[None]:
    """Keeps them from the hooks that move a batch."""
    with (
        replaced(trainer.lightning_module, "_on_before_batch_transfer", lambda batch, **_: batch),
        replaced(trainer.strategy, "batch_to_device", lambda batch, **_: batch),
    ):
        yield


def to_device(trainer: Any, batch: Any, loader: int = 0) -> Any:
    module, strategy = trainer.lightning_module, trainer.strategy
    batch = trainer.precision_plugin.convert_input(batch)
    batch = type(module)._on_before_batch_transfer(module, batch, dataloader_idx=loader)
    with replaced(module, "_current_fx_name", "batch_to_device"):
        return type(strategy).batch_to_device(strategy, batch, dataloader_idx=loader)


def users_hooks(trainer: Any, name: str) -> Iterator[tuple[Any, int]]:
    """Those that are not Lightning's own, each with the position of its first own parameter."""
    for owner in (trainer.lightning_module, *trainer.callbacks):
        hook = getattr(type(owner), name)
        if not getattr(hook, "__module__", "").startswith("lightning."):
            yield hook, 1 if owner is trainer.lightning_module else 3
        elif type(owner).__name__ in ("LambdaCallback", "ThroughputMonitor"):
            yield getattr(owner, name), 0


def is_read(trainer: Any, name: str, position: int) -> bool:
    """Whether any hook of that name uses one of its parameters."""
    hooks = users_hooks(trainer, name)
    return any(not first or _bytecode.reads(hook, first + position) for hook, first in hooks)
