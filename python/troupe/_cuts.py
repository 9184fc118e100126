"""How a global batch is cut into micro-batches, and which worker gets which."""

from __future__ import annotations

import dataclasses
import functools

Piece = tuple[int, int]
"""A micro-batch, as positions in the global batch."""


def part(whole: Piece, index: int, parts: int) -> Piece:
    """Parts differ by one at most, and the first are the larger."""
    size, extra = divmod(whole[1] - whole[0], parts)
    start = whole[0] + index * size + min(index, extra)
    return start, start + size + (index < extra)


@dataclasses.dataclass(frozen=True)
class Cut:
    micro_batch: int | None
    shards: int  # 0 outside exact mode.
    first_size: int
    batch: int | None  # The size of a full batch, if that is known.
    needs_pairs: bool  # Batch norm fails on one sample.
    compiled: bool  # A new shape would be compiled again.
    rank: int
    size: int

    @property
    def is_fixed(self) -> bool:
        """Whether only whole micro-batches may move from a slow worker to the others."""
        return bool(self.micro_batch or self.shards or self.needs_pairs or self.compiled)

    def units(self, samples: int) -> int:
        """How many things there are to deal: micro-batches if the cut is fixed, or else samples."""
        return len(_all_micro_batches(self, samples)) if self.is_fixed else samples

    def units_in(self, pieces: list[Piece]) -> int:
        return len(pieces) if self.is_fixed else sum(stop - start for start, stop in pieces)

    def own(self, samples: int, units: Piece | None = None) -> list[Piece]:
        """Those of the given units. Without any it is an even share, and rank 0 has the first."""
        if units is None:
            return self.even_share(samples, self.rank)
        if self.is_fixed:
            return _all_micro_batches(self, samples)[slice(*units)]
        return self._passes_over(units, samples)

    def even_share(self, samples: int, rank: int) -> list[Piece]:
        if self.micro_batch:
            step = self.micro_batch
            first, last = part((0, -(-samples // step)), rank, self.size)
            return [(at * step, min((at + 1) * step, samples)) for at in range(first, last)]
        if self.shards or (self.compiled and self.size < self.first_size):
            pieces = self._split((0, samples), self.shards or self.first_size)
            return pieces[slice(*part((0, len(pieces)), rank, self.size))]
        sharers = self._parts(samples, self.size)
        if rank >= sharers:
            return []
        return self._passes_over(part((0, samples), rank, sharers), samples)

    def _passes_over(self, share: Piece, samples: int) -> list[Piece]:
        most = -(-max(self.batch or 0, samples) // self.first_size)
        return self._split(share, -(-(share[1] - share[0]) // most))

    def _parts(self, samples: int, wanted: int) -> int:
        return min(wanted, max(samples // 2, 1) if self.needs_pairs else samples, samples)

    def _split(self, whole: Piece, wanted: int) -> list[Piece]:
        parts = self._parts(whole[1] - whole[0], wanted)
        return [part(whole, index, parts) for index in range(parts)]


@functools.lru_cache(maxsize=16)
def _all_micro_batches(cut: Cut, samples: int) -> list[Piece]:
    return [piece for rank in range(cut.size) for piece in cut.even_share(samples, rank)]
