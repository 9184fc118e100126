"""A `DataLoader` over a data set with indices. Each worker loads only its own samples."""

from __future__ import annotations

import collections
import contextlib
import itertools
import weakref
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader

from troupe import _samplers, _seeds, _values
from troupe._batches import Batches, Plan
from troupe._cuts import Piece

Key = tuple[int, Piece]

LOADER_OPTIONS = (
    *("num_workers", "collate_fn", "pin_memory", "timeout", "worker_init_fn"),
    *("multiprocessing_context", "prefetch_factor", "persistent_workers"),
)

_PROBES: list[Key] = [(-1, (0, 0)), (-2, (0, 0))]
_BATCHES_AT_ONCE = 256
_SAMPLES_AT_ONCE = 1 << 16

_probed: weakref.WeakKeyDictionary[Any, int | None] = weakref.WeakKeyDictionary()
_persistent: weakref.WeakKeyDictionary[Any, _Prefetcher] = weakref.WeakKeyDictionary()


def _seed_and_give(seed: int, indices: list[Any]) -> list[Any]:
    _seeds.seed_all(seed)
    return indices


class _Request:
    """A loader's worker unpickles this just before it loads the samples, and so seeds itself."""

    def __init__(self, seed: int, indices: list[Any]) -> None:
        self._arguments = seed, indices

    def __reduce__(self) -> tuple[Any, ...]:
        return _seed_and_give, self._arguments


class _Requests:
    """A batch sampler that can be pointed elsewhere while its loader's workers run."""

    def __init__(self) -> None:
        self.source: Iterator[tuple[Key, _Request]] = iter(())
        self.sent: collections.deque[Key] = collections.deque()

    def __iter__(self) -> _Requests:
        return self

    def __next__(self) -> _Request:
        key, request = next(self.source)
        self.sent.append(key)
        return request


class _Prefetcher:
    def __init__(self, loader: Any) -> None:
        self.requests = _Requests()
        self.results: Iterator[Any] | None = None
        self.loader = DataLoader(
            loader.dataset,
            batch_sampler=self.requests,
            generator=torch.Generator(),
            **{option: getattr(loader, option) for option in LOADER_OPTIONS},
        )

    def take(self, key: Key) -> Any:
        """The key must have been sent, or be the next of the requests."""
        sent = self.requests.sent
        while self.results is not None and sent:
            if sent.popleft() == key:
                return next(self.results)
            with contextlib.suppress(Exception):  # Nobody needs that sample any more.
                next(self.results)
        self.results = iter(self.loader)
        return self.take(key)


class Indexed(Batches):
    has_samples = True

    def __init__(self, loader: Any, seed: int, probes: bool) -> None:
        try:
            super().__init__(len(loader))
        except TypeError:
            super().__init__(None)
        self.batch_size = loader.batch_size
        self.seeds_itself = loader.num_workers > 0
        self._loader = loader
        self._seed = seed
        self._probes = probes and hasattr(loader.dataset, "__len__") and len(loader.dataset) > 0
        self._order: dict[int, list[Any]] = {}
        self._sampler: Iterator[Any] | None = None
        self._drawn = 0
        self._exhausted = False
        self._prefetcher: _Prefetcher | None = None
        self._at_start: dict[str, Any] = {}

    def start(self, index: int, plan: Plan, data: Any = None) -> None:
        self._plan = plan
        self._wanted = index
        if self._sampler is not None:
            return
        loader = self._loader
        self.restore(data)
        self._at_start = _samplers.state_of(loader)
        with _seeds.aside(_seeds.mix(self._seed, _seeds.ORDER)):
            self._sampler = iter(loader.batch_sampler)
            # As `DataLoader` does, so that a generator gives the order that it would there.
            torch.empty((), dtype=torch.int64, device="cpu").random_(generator=loader.generator)
        if self.seeds_itself:
            self._prefetcher = _persistent.get(loader) or _Prefetcher(loader)
            self._prefetcher.loader.generator.manual_seed(self._seed)
            if loader.persistent_workers:
                _persistent[loader] = self._prefetcher
        if self._probes and loader not in _probed:
            _probed[loader] = self._take_probe()
        self.probe = _probed.get(loader)

    def _take_probe(self) -> int | None:
        """None if the samples differ from one load to the next, or have other keys than numbers."""
        digests = set()
        try:
            for key in _PROBES:
                with _seeds.aside(self._seed_of(key)):
                    digests.add(_values.digest(self.load(*key)))
        except (KeyError, IndexError, TypeError, ValueError, RuntimeError):
            return None
        return (
            hash((len(self._loader.dataset), *digests)) & 0xFFFF_FFFF if len(digests) == 1 else None
        )

    def data(self) -> Any:
        return self._at_start

    def data_left(self) -> Any:
        return _samplers.state_of(self._loader)

    def restore(self, data: Any, only_generators: bool = False) -> None:
        _samplers.restore(self._loader, data or {}, only_generators)

    def _indices(self, index: int) -> list[Any] | None:
        # A sampler may draw as it goes, and must draw the same however far ahead a worker looks.
        while index >= self._drawn and not self._exhausted and self._sampler is not None:
            self._order = {at: each for at, each in self._order.items() if at >= self._wanted}
            samples = 0
            with _seeds.aside(_seeds.mix(self._seed, _seeds.ORDER, self._drawn)):
                for batch in itertools.islice(self._sampler, _BATCHES_AT_ONCE):
                    self._order[self._drawn] = list(batch)
                    self._drawn += 1
                    if (samples := samples + len(batch)) >= _SAMPLES_AT_ONCE:
                        break
            self._exhausted = samples == 0
        return self._order.get(index)

    def size_at(self, index: int) -> int | None:
        indices = self._indices(index)
        return None if indices is None else len(indices)

    def digest(self, index: int) -> int:
        self._wanted = index
        indices = self._order[index]
        ends = tuple(each for each in (indices[0], indices[-1]) if type(each) is int)
        return hash((len(indices), *ends)) & 0xFFFF_FFFF

    def _seed_of(self, key: Key) -> int:
        index, piece = key
        return (
            _seeds.PROBE if index < 0 else _seeds.mix(self._seed, _seeds.PIECE, index, piece[0], -1)
        )

    def _samples_of(self, key: Key) -> list[Any]:
        index, piece = key
        if index < 0:
            count = len(self._loader.dataset)
            return sorted({0, count // 2, count - 1})
        return self._order[index][slice(*piece)]

    def _keys_from(self, first: Key) -> Iterator[Key]:
        index = first[0]
        if index < 0:
            yield from _PROBES[_PROBES.index(first) :]
        else:
            yield first
        for at in itertools.count(self._wanted if index < 0 else index):
            size = self.size_at(at)
            if size is None:
                return
            yield from ((at, each) for each in self._plan(at, size) if (at, each) > first)

    def load(self, index: int, piece: Piece) -> Any:
        key = index, piece
        self._wanted = max(self._wanted, index)
        if self._prefetcher:
            requests = self._prefetcher.requests
            if key not in requests.sent:
                requests.source = (
                    (each, _Request(self._seed_of(each), self._samples_of(each)))
                    for each in self._keys_from(key)
                )
            return self._prefetcher.take(key)
        loader, indices = self._loader, self._samples_of(key)
        many = getattr(loader.dataset, "__getitems__", None)
        batch = loader.collate_fn(many(indices) if many else [loader.dataset[at] for at in indices])
        if loader.pin_memory and torch.cuda.is_available():
            return torch.utils.data._utils.pin_memory.pin_memory(batch)
        return batch

    def close(self) -> None:
        if self._prefetcher:
            self._prefetcher.requests.source = iter(())
            self._prefetcher.requests.sent.clear()
            self._prefetcher.results = None
