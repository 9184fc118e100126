"""What the workers compare now and then: their weights, and the batches that they drew."""

from __future__ import annotations

import array

import torch

from troupe._guards import refuse
from troupe._state import NamedState
from troupe._team import NOTHING

_ROUNDING = 1e-5


def is_due(count: int) -> bool:
    """Often at first and then seldom, since it reads the whole state."""
    return count & (count - 1) == 0 or count % 1024 == 0


class Comparison:
    """Cells of which the most over all workers counts. Each number is there with its negative."""

    def __init__(self, state: NamedState, with_weights: bool, inputs: int | None) -> None:
        chosen = {
            name: each.detach()
            for name, each in state.parameters.items()
            if with_weights and each.is_floating_point()
        }
        self._names = list(chosen)
        sums = [
            torch.linalg.vector_norm(each, 1, dtype=torch.promote_types(each.dtype, torch.float32))
            for each in chosen.values()
        ]
        numbers = [float(each) for each in sums]
        drawn = (NOTHING, NOTHING) if inputs is None else (inputs, -inputs)
        self.cells = array.array("d", [*drawn, *(x for each in numbers for x in (each, -each))])

    def require_sound(self, several_drew: bool, line: str) -> None:
        cells = self.cells
        if several_drew and cells[0] == -cells[1]:
            refuse(
                "all workers draw the same rows, from an iterator or generator of the script's "
                "own; draw with torch's, NumPy's or Python's random numbers, which troupe seeds "
                "for each micro-batch, or pass a DataLoader to job.steps",
                line,
            )
        for index, name in enumerate(self._names, 1):
            most, least = cells[2 * index], -cells[2 * index + 1]
            if most - least > _ROUNDING * most:
                refuse(
                    f"the workers have parted ways: {name} differs between them. All must change "
                    "the weights in the same way, by numbers that all have, such as step.metrics "
                    "or what job.map or job.once returns"
                )
