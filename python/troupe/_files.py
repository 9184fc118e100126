"""Named tensors as the core takes them: as addresses, and as safetensors files."""

from __future__ import annotations

import ctypes
import json
from collections.abc import Collection, Mapping
from typing import Any

import torch

from troupe import _codec, _core
from troupe._codec import Tensors
from troupe.errors import StateError, UsageError

_TYPES = {
    "F64": torch.float64,
    "F32": torch.float32,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "F8_E4M3": torch.float8_e4m3fn,
    "F8_E5M2": torch.float8_e5m2,
    "I64": torch.int64,
    "I32": torch.int32,
    "I16": torch.int16,
    "I8": torch.int8,
    "U64": torch.uint64,
    "U32": torch.uint32,
    "U16": torch.uint16,
    "U8": torch.uint8,
    "BOOL": torch.bool,
}
_NAMES = {dtype: name for name, dtype in _TYPES.items()}


Pieces = list[tuple[int, torch.Tensor]]
"""Runs of one tensor's elements, each with the index of its first."""


def memory_of(tensor: torch.Tensor) -> _core.Memory:
    """Of a contiguous tensor, which the caller must keep alive."""
    return tensor.data_ptr(), tensor.nbytes, not tensor.is_cpu


def entry_of(name: str, tensor: torch.Tensor) -> _core.Entry:
    if tensor.dtype not in _NAMES:
        raise UsageError(f"{name} has the type {tensor.dtype}, which cannot be saved or sent")
    return name, _NAMES[tensor.dtype], tuple(tensor.shape), tensor.nbytes


def empty_for(entry: _core.Entry) -> torch.Tensor:
    name, dtype, shape, size = entry
    tensor = torch.empty(shape, dtype=_TYPES.get(dtype, torch.uint8), device="cpu")
    if dtype not in _TYPES or tensor.nbytes != size:
        raise StateError(f"the saved state is damaged: {name} does not fit its type and shape")
    return tensor


def in_order(tensors: Tensors, common: Collection[str]) -> tuple[Tensors, int]:
    """As a file has them, and how many of the first are the `common` ones."""
    # The format allows no gaps, so only this order keeps every tensor aligned.
    ordered = sorted(tensors.items(), key=lambda item: -item[1].element_size())
    first = {name: each for name, each in ordered if name in common}
    count = len(first)
    if gap := -sum(each.nbytes for each in first.values()) % 8:
        first["(padding)"] = torch.zeros(gap, dtype=torch.uint8, device="cpu")
    return first | dict(ordered), count


def write(
    tensors: Tensors,
    metadata: dict[str, str],
    common: Collection[str] = (),
    share: tuple[int, int] = (0, 1),
    pieces: Mapping[str, Pieces] | None = None,
) -> _core.FileWriter:
    """One `share` of a file. Of a tensor that has `pieces`, only the type and shape count."""
    ordered, count = in_order(tensors, common)
    pieces = pieces or {}
    file = _core.FileWriter([entry_of(*item) for item in ordered.items()], metadata, count, *share)
    listed = list(ordered.values())
    even = file.even_spans([name in pieces for name in ordered])
    spans = {(entry, begin): (listed[entry], begin, size) for entry, begin, size in even}
    for entry, name in enumerate(ordered):
        for first, piece in pieces.get(name, ()):
            spans[entry, first * piece.element_size()] = piece, 0, piece.nbytes
    file.reserve(sum(size for _, _, size in spans.values()))
    for place, (tensor, begin, size) in sorted(spans.items()):
        flat = tensor.resolve_neg().contiguous().reshape(-1).as_strided((tensor.numel(),), (1,))
        here = flat.view(torch.uint8)[begin : begin + size].cpu()
        file.append(*place, memory_of(here))
    return file


def index_of(file: _core.FileSource) -> tuple[dict[str, str], list[tuple[_core.Entry, int]]]:
    try:
        return file.index()
    except _core.BadInput as error:
        raise StateError(str(error)) from None


def read(file: _core.FileSource, entries: list[tuple[_core.Entry, int]]) -> Tensors:
    tensors = {entry[0]: empty_for(entry) for entry, _ in entries}
    file.read([(offset, memory_of(tensors[entry[0]])) for entry, offset in entries])
    return tensors


def digest_of(tensor: torch.Tensor) -> int:
    here = tensor.cpu().contiguous()
    return _core.digest(memory_of(here))


def pack(tree: Any, tensors: Tensors) -> bytes:
    """Of what `_codec.encode` has made."""
    # A header holds 100 MB at most, and a long list of numbers may be more.
    text = torch.frombuffer(bytearray(_codec.to_text(tree).encode()), dtype=torch.uint8)
    return write({**tensors, "": text}, {}).to_bytes()


def unpack(packed: bytes) -> tuple[Any, Tensors]:
    address = ctypes.cast(ctypes.c_char_p(packed), ctypes.c_void_p).value or 0
    file = _core.FileSource((address, len(packed), False))
    tensors = read(file, index_of(file)[1])
    return json.loads(bytes_of(tensors.pop(""))), tensors


def bytes_of(tensor: torch.Tensor) -> bytes:
    here = tensor.detach().cpu().contiguous()
    return ctypes.string_at(here.data_ptr(), here.nbytes) if here.nbytes else b""
