"""Looks into values of any kind, at a cost that does not grow with their size."""

from __future__ import annotations

import itertools
import sys
import zlib
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch

from troupe import _files
from troupe._codec import ATOMS

_SAMPLED = 64
_DEEPEST = 4
_SEQUENCES = (list, tuple, deque)


def _sample(items: Any) -> Iterable[Any]:
    if isinstance(items, list | tuple):
        return items[:: max(1, len(items) // _SAMPLED)]
    return itertools.islice(items, 16 * _SAMPLED)


def _sampled_bytes(tensor: torch.Tensor) -> bytes:
    if tensor.layout != torch.strided or tensor.is_meta or tensor.is_nested:
        return b""
    part = tensor.detach()
    most = round(4096 ** (1 / max(part.dim(), 1)))
    part = part[tuple(slice(None, None, max(1, size // most)) for size in part.shape)]
    return _files.bytes_of(part.resolve_conj().resolve_neg())


def digest(value: Any, depth: int = 0) -> int:
    """A checksum of evenly spread parts of plain values, arrays, tensors and their containers."""
    if type(value) in (*ATOMS, bytes):
        head = value[:4096] if isinstance(value, str | bytes) else value
        return zlib.crc32(repr(head).encode(errors="replace"))
    if isinstance(value, torch.Tensor):
        return zlib.crc32(_sampled_bytes(value), hash(tuple(value.size())) & 0xFFFF_FFFF)
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.ndarray | numpy.generic) and not value.dtype.hasobject:
        return zlib.crc32(value.flat[:: max(1, value.size // 4096)].tobytes())
    if depth == _DEEPEST or not isinstance(value, (*_SEQUENCES, Mapping, set, frozenset)):
        return 0
    items = _sample(value.values() if isinstance(value, Mapping) else value)
    return hash((len(value), *(digest(item, depth + 1) for item in items))) & 0xFFFF_FFFF


def checksum(tensors: Iterable[torch.Tensor]) -> int:
    """Of all their bytes."""
    total = 0
    for each in tensors:
        total = zlib.crc32(_files.bytes_of(each), total)
    return total


def tensors_in(value: Any, depth: int = 0) -> Iterator[torch.Tensor]:
    """In containers. Of a long one that starts with plain values, the rest is taken to be so."""
    if isinstance(value, torch.Tensor):
        yield value
    elif depth < _DEEPEST and isinstance(value, (*_SEQUENCES, dict)):
        items = value.values() if isinstance(value, dict) else value
        if len(value) <= _SAMPLED or type(next(iter(items))) not in ATOMS:
            for item in items:
                if type(item) not in ATOMS:
                    yield from tensors_in(item, depth + 1)


def copy_containers(value: Any, found: list[torch.Tensor] | None = None) -> Any:
    """Copies lists and dicts, but no tensor: those are added to `found`."""
    kind = type(value)
    if kind is list:
        if len(value) > _SAMPLED and not isinstance(value[0], torch.Tensor):
            return value.copy()
        return [item if type(item) in ATOMS else copy_containers(item, found) for item in value]
    if isinstance(value, dict):
        copied = value.copy()
        for key, item in value.items():
            if type(item) not in ATOMS:
                copied[key] = copy_containers(item, found)
        return copied
    if found is not None and isinstance(value, torch.Tensor):
        found.append(value)
    return value.copy() if kind in (set, deque) else value


def refill(container: Any, value: Any) -> bool:
    """Gives a list or dict the content of another, so that all its names see that."""
    if isinstance(container, dict) and isinstance(value, dict):
        fresh = {key: container.get(key) for key in value}
        for key, item in value.items():
            if not refill(fresh[key], item):
                fresh[key] = item
        container.clear()
        for key, item in fresh.items():
            container[key] = item
    elif isinstance(container, list) and isinstance(value, list):
        container[:] = value
    else:
        return False
    return True
