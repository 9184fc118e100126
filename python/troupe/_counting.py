"""Keeps `enumerate` right around a loop whose start a new worker has missed."""

from __future__ import annotations

import ctypes
import gc
import itertools
import types
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

from troupe._guards import current_line, refuse

Item = TypeVar("Item")

_MOST_WRAPPERS = 3
_searched_lines: set[tuple[str, int]] = set()


def _wrappers_of(iterator: object) -> list[object]:
    """Also through generators, such as that of `tqdm`. It takes tens of milliseconds."""
    found: list[object] = []
    level = [iterator]
    for _ in range(_MOST_WRAPPERS):
        # A zip has its iterators in a tuple.
        kinds = (enumerate, zip, tuple, itertools.islice, types.GeneratorType)
        level = [each for each in gc.get_referrers(*level) if type(each) in kinds]
        if not level:
            break
        found += level
    return found


def _advance(counter: object, count: int) -> None:
    # Python has no call for it. The number is the first field after the object's header.
    number = ctypes.c_ssize_t.from_address(id(counter) + object.__basicsize__)
    if number.value != counter.__reduce__()[1][1]:
        refuse("troupe cannot continue `enumerate` in this Python; count by step.number")
    number.value += count


class Counted(Generic[Item]):
    """What `Job.epochs` and `Job.steps` return. `position` is that of the latest item."""

    def __init__(
        self, items: Iterator[Item], position: Callable[[], int], length: Callable[[], int]
    ) -> None:
        self._items = items
        self._position = position
        self._length = length
        self._next = 0

    def __iter__(self) -> Counted[Item]:
        return self

    def __len__(self) -> int:
        return self._length()

    def __next__(self) -> Item:
        if self._next == 0 and (line := current_line()) not in _searched_lines:
            _searched_lines.add(line)
            if any(type(each) in (zip, itertools.islice) for each in _wrappers_of(self)):
                refuse(
                    "zip or islice would start afresh on a new worker; loop over job.steps or "
                    "job.epochs itself, and leave it by `break`"
                )
        item = next(self._items)
        if missed := self._position() - self._next:
            for each in _wrappers_of(self):
                if type(each) is enumerate:
                    _advance(each, missed)
        self._next += missed + 1
        return item
