"""How a global batch is cut into micro-batches, and which worker gets which."""

from __future__ import annotations

import dataclasses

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

    def own(self, samples: int) -> list[Piece]:
        """Rank 0 always has the first."""
        if self.micro_batch:
            step = self.micro_batch
            first, last = part((0, -(-samples // step)), self.rank, self.size)
            return [(at * step, min((at + 1) * step, samples)) for at in range(first, last)]
        if self.shards or (self.compiled and self.size < self.first_size):
            pieces = self._split((0, samples), self.shards or self.first_size)
            return pieces[slice(*part((0, len(pieces)), self.rank, self.size))]
        sharers = self._parts(samples, self.size)
        if self.rank >= sharers:
            return []
        start, stop = part((0, samples), self.rank, sharers)
        most = -(-max(self.batch or 0, samples) // self.first_size)
        return self._split((start, stop), -(-(stop - start) // most))

    def _parts(self, samples: int, wanted: int) -> int:
        return min(wanted, max(samples // 2, 1) if self.needs_pairs else samples, samples)

    def _split(self, whole: Piece, wanted: int) -> list[Piece]:
        parts = self._parts(whole[1] - whole[0], wanted)
        return [part(whole, index, parts) for index in range(parts)]
