"""The batches of one loop, as every source of them offers them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from troupe._cuts import Piece

Plan = Callable[[int, int], list[Piece]]
"""This worker's pieces of the batch that has an index and a size."""


class Batches:
    """`count` steps of `pieces` micro-batches, for a script that draws its own."""

    has_samples = False
    seeds_itself = True
    """Whether loading leaves this process's random numbers alone."""
    batch_size: int | None = None
    probe: int | None = None
    """A checksum of a few samples, the same on all workers that have the same data."""

    def __init__(self, count: int | None, pieces: int = 0) -> None:
        self.count = count
        self._pieces = pieces

    def start(self, index: int, plan: Plan, data: Any = None) -> None:
        """Goes to a batch, by way of what `data` gave there. Later calls go only forward."""

    def data(self) -> Any:
        """What another process needs to get to the batch after the last that was asked for."""

    def data_left(self) -> Any:
        """What it needs to start the next pass."""

    def restore(self, data: Any, only_generators: bool = False) -> None:
        """Takes what `data_left` gave."""

    def size_at(self, index: int) -> int | None:
        """None past the last batch."""
        return self._pieces if index < (self.count or 0) else None

    def is_last(self, index: int) -> bool:
        """False if that cannot be known yet."""
        return self.size_at(index + 1) is None

    def digest(self, index: int) -> int:
        return self._pieces

    def load(self, index: int, piece: Piece) -> Any:
        return piece[0]

    def close(self) -> None: ...
