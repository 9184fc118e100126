"""Batches that come only whole and in order. Every worker reads all, and keeps its share."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from troupe import _samplers, _seeds, _values
from troupe._batches import Batches, Plan
from troupe._cuts import Piece
from troupe.errors import UsageError

_END = object()


def _is_array(value: object) -> bool:
    return len(getattr(value, "shape", ())) > 0


def _count(batch: Any) -> int | None:
    """The rows of its first array, or else the length of its first list of plain values."""
    if _is_array(batch):
        return int(batch.shape[0])
    if isinstance(batch, Mapping | list | tuple):
        items = list(batch.values() if isinstance(batch, Mapping) else batch)
        for item in sorted(items, key=lambda each: not _is_array(each)):
            if (count := _count(item)) is not None:
                return count
        if not isinstance(batch, Mapping):
            return len(batch)
    return None


def _cut(batch: Any, count: int, piece: Piece) -> Any:
    if _is_array(batch):
        rows = batch[slice(*piece)] if batch.shape[0] == count else batch
        return rows.clone() if isinstance(rows, torch.Tensor) else copy.copy(rows)
    if isinstance(batch, Mapping):
        cut: Any = copy.copy(batch)
        for key, item in batch.items():
            cut[key] = _cut(item, count, piece)
        return cut
    if not isinstance(batch, list | tuple):
        return batch
    is_fields = len(batch) != count or (
        any(isinstance(item, Mapping | list | tuple) or _is_array(item) for item in batch)
        and all(_count(item) in (count, None) for item in batch)
    )
    items = [_cut(item, count, piece) for item in batch] if is_fields else batch[slice(*piece)]
    return type(batch)(*items) if hasattr(batch, "_fields") else type(batch)(items)


class Streamed(Batches):
    has_samples = True

    def __init__(self, loader: Any, seed: int, whole: bool) -> None:
        """`whole` is for `job.map`, which cuts no batch."""
        try:
            super().__init__(len(loader))
        except TypeError:
            super().__init__(None)
        self.batch_size = getattr(loader, "batch_size", None)
        self._loader = loader
        self._seed = seed
        self._whole = whole
        self._source: Iterator[Any] | None = None
        self._read = 0
        self._batch: Any = None
        self._size: int | None = None
        self._at_start: dict[str, Any] = {}
        # A data set's state in a loader's workers is out of reach.
        owners = [loader, None if getattr(loader, "num_workers", 1) else loader.dataset]
        self._stateful = next((each for each in owners if hasattr(each, "load_state_dict")), None)

    def start(self, index: int, plan: Plan, data: Any = None) -> None:
        if self._source is not None and self._stateful is None:
            return
        self.restore(data)
        self._read = 0 if self._stateful is None else index
        self._at_start = _samplers.state_of(self._loader)
        with _seeds.aside(_seeds.mix(self._seed, _seeds.ORDER)):
            self._source = iter(self._loader)

    def data(self) -> Any:
        if self._stateful is not None:
            return {"own": copy.deepcopy(self._stateful.state_dict())}
        return {"samplers": self._at_start}

    def data_left(self) -> Any:
        if self._stateful is not None:
            return self.data()
        return {"samplers": _samplers.state_of(self._loader)}

    def restore(self, data: Any, only_generators: bool = False) -> None:
        if data and self._stateful is not None and "own" in data:
            self._stateful.load_state_dict(copy.deepcopy(data["own"]))
        elif data:
            _samplers.restore(self._loader, data.get("samplers", {}), only_generators)

    def size_at(self, index: int) -> int | None:
        while self._read <= index and self._batch is not _END and self._source is not None:
            _seeds.seed_all(_seeds.mix(self._seed, _seeds.ORDER, self._read))
            self._batch = next(self._source, _END)
            self._read += 1
            self._size = None
        if self._batch is _END:
            return None
        if self._size is None:
            self._size = 1 if self._whole else _count(self._batch)
        if self._size is None:
            raise UsageError(
                f"a batch of the type {type(self._batch).__name__} cannot be shared out; have the "
                "loader give tensors with a row for each sample, or tuples or dicts of them"
            )
        return self._size

    def is_last(self, index: int) -> bool:
        return False

    def digest(self, index: int) -> int:
        return _values.digest(self._batch)

    def load(self, index: int, piece: Piece) -> Any:
        return self._batch if self._whole else _cut(self._batch, self._size or 0, piece)

    def close(self) -> None:
        self._source = None
