"""Named tensors as the core takes them: as addresses, and as safetensors files."""

from __future__ import annotations

import ctypes
import json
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


def write(tensors: Tensors, metadata: dict[str, str]) -> _core.FileWriter:
    # The format allows no gaps, so only this order keeps every tensor aligned.
    ordered = sorted(tensors.items(), key=lambda item: -item[1].element_size())
    file = _core.FileWriter([entry_of(*item) for item in ordered], metadata)
    for _, tensor in ordered:
        here = tensor.cpu().resolve_neg().contiguous()
        file.append(memory_of(here))
    return file


def read(file: _core.Memory) -> tuple[Tensors, dict[str, str]]:
    """Copies all tensors out."""
    try:
        metadata, entries = _core.read_index(file)
    except _core.BadInput as error:
        raise StateError(str(error)) from None
    tensors = {}
    for entry, offset in entries:
        tensor = tensors[entry[0]] = empty_for(entry)
        if tensor.nbytes > 0:
            ctypes.memmove(tensor.data_ptr(), file[0] + offset, tensor.nbytes)
    return tensors, metadata


def pack(tree: Any, tensors: Tensors) -> bytes:
    """Of what `_codec.encode` has made."""
    # A header holds 100 MB at most, and a long list of numbers may be more.
    text = torch.frombuffer(bytearray(_codec.to_text(tree).encode()), dtype=torch.uint8)
    return write({**tensors, "": text}, {}).to_bytes()


def unpack(packed: bytes) -> tuple[Any, Tensors]:
    address = ctypes.cast(ctypes.c_char_p(packed), ctypes.c_void_p).value or 0
    tensors, _ = read((address, len(packed), False))
    return json.loads(bytes_of(tensors.pop(""))), tensors


def bytes_of(tensor: torch.Tensor) -> bytes:
    here = tensor.detach().cpu().contiguous()
    return ctypes.string_at(here.data_ptr(), here.nbytes) if here.nbytes else b""
