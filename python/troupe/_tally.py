"""The numbers that travel beside the gradients: the loss, metrics, and what was used."""

from __future__ import annotations

import array
import json
import math
from typing import Any

from troupe._team import Team

_GRID = 2.0**30
_LOSS, _COUNT, _COUNTED, _OVERFLOWS, _UNKNOWN, _METRICS = range(6)


class Tally:
    """One attempt's. It has a sum and a count for each metric that the job has met before."""

    def __init__(self, known: tuple[str, ...], exact: bool) -> None:
        self._known = known
        self._exact = exact
        self._parts: list[tuple[Any, float, dict[str, Any]]] = []
        self._unknown: dict[str, list[float]] = {}
        self.cells = array.array("d")
        self.counted = False

    def add(self, loss: Any, count: float, metrics: dict[str, Any]) -> None:
        """Tensors are read only in `close`, so that a GPU is not waited for."""
        self._parts.append((loss, count, metrics))

    def _term(self, value: Any, count: float) -> float:
        term = float(value) * count
        # Multiples of one power of two have the same sum in any order.
        return round(term * _GRID) / _GRID if self._exact and math.isfinite(term) else term

    def close(self, filled: list[bool], overflowed: bool) -> None:
        head = [0.0, 0.0, self.counted, overflowed, 0.0]
        sums = {name: [0.0, 0.0] for name in self._known}
        for loss, count, metrics in self._parts:
            head[_LOSS] += self._term(loss, count)
            head[_COUNT] += count
            for name, value in metrics.items():
                pair = sums.get(name) or self._unknown.setdefault(name, [0.0, 0.0])
                pair[0] += self._term(value, count)
                pair[1] += count
        head[_UNKNOWN] = len(self._unknown)
        self.cells = array.array(
            "d", [*head, *(x for pair in sums.values() for x in pair), *filled]
        )

    def read(self, team: Team, together: bool) -> None:
        """After the sum. Metrics that are new take one more exchange."""
        cells = self.cells
        self.total = cells[_COUNT]
        self.loss = cells[_LOSS] / self.total if self.total else math.nan
        self.counted = cells[_COUNTED] > 0
        self.overflowed = cells[_OVERFLOWS] > 0
        self.used = cells[_METRICS + 2 * len(self._known) :]
        sums = {
            name: list(cells[_METRICS + 2 * index : _METRICS + 2 * index + 2])
            for index, name in enumerate(self._known)
        }
        if cells[_UNKNOWN]:
            own = json.dumps(self._unknown).encode()
            for text in team.gather(own) if together else [own]:
                for name, (total, count) in json.loads(text).items():
                    pair = sums.setdefault(name, [0.0, 0.0])
                    pair[:] = pair[0] + total, pair[1] + count
        self.names = tuple(sums)
        self.metrics = {name: total / count for name, (total, count) in sums.items() if count}
