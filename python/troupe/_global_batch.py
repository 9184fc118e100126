"""Turns a loader that a trainer has made for one device into one of the job's global batch."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any

from torch.utils.data import DataLoader, IterableDataset

from troupe._guards import refuse
from troupe._indexed import LOADER_OPTIONS


class _Joined:
    """A batch sampler that joins another's batches: one for each worker, `repeats` times."""

    def __init__(self, batches: Any, workers: int, repeats: int, most: float) -> None:
        self.batches = batches
        self.sampler = getattr(batches, "sampler", None)
        self._workers = workers
        self._parts = workers * repeats
        self._most = most * workers

    def _usable(self) -> int:
        count = int(min(len(self.batches), self._most))
        return count - count % self._workers if getattr(self.batches, "drop_last", False) else count

    def __len__(self) -> int:
        return -(-self._usable() // self._parts)

    def __iter__(self) -> Iterator[list[Any]]:
        source = itertools.islice(self.batches, self._usable())
        while parts := list(itertools.islice(source, self._parts)):
            yield [index for part in parts for index in part]


def batch_size_of(loader: Any) -> int:
    size = isinstance(loader, DataLoader) and (
        loader.batch_size or getattr(loader.batch_sampler, "batch_size", None)
    )
    if not isinstance(size, int) or not size:
        refuse(
            "troupe cannot tell the size of a training batch, so it could not keep the global "
            "batch; train from a DataLoader that has a batch_size, or use `troupe launch`"
        )
    return size


def joined(loader: Any, workers: int, repeats: int, most: float = math.inf) -> Any:
    """Its batch is `workers` times `repeats` of the loader's own, in the same order.

    Of a data set with indices it gives each worker `most` batches at most.
    """
    size = batch_size_of(loader) * workers * repeats
    options = {name: getattr(loader, name) for name in (*LOADER_OPTIONS, "generator")}
    if isinstance(loader.dataset, IterableDataset):
        return DataLoader(loader.dataset, size, drop_last=loader.drop_last, **options)
    sampler = _Joined(loader.batch_sampler, workers, repeats, most)
    result = DataLoader(loader.dataset, batch_sampler=sampler, **options)
    vars(result)["batch_size"] = size
    return result
