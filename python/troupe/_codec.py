"""Turns values into JSON and named tensors, and back. Decoding never runs code of the sender's."""

from __future__ import annotations

import collections
import json
import pathlib
import random
import sys
from collections.abc import Callable
from typing import Any

import torch

Tensors = dict[str, torch.Tensor]

_CONTAINERS: dict[str, type] = {"tuple": tuple, "set": set, "frozenset": frozenset}
_MAPPINGS: dict[str, type] = {
    "dict": dict,
    "ordered": collections.OrderedDict,
    "counter": collections.Counter,
}
_FACTORIES: dict[str, type] = {each.__name__: each for each in (list, int, float, dict, set)}
_DEEPEST = 50
ATOMS = (bool, int, float, str, type(None))


class NotEncodable(TypeError):
    """Its message says where the value is, and of what type."""


def encode(value: Any, path: str, tensors: Tensors, depth: int = 0) -> Any:
    """Returns what JSON can hold. Tensors go into `tensors`, uncopied, under names after `path`."""
    kind = type(value)
    if kind in ATOMS:
        return value
    if depth > _DEEPEST:
        raise NotEncodable(f"{path[:100]} contains itself")

    def inner(key: object, item: Any) -> Any:
        return item if type(item) in ATOMS else encode(item, f"{path}.{key}", tensors, depth + 1)

    if isinstance(value, torch.Tensor):
        return _encode_tensor(value, path, tensors)
    if kind is list:
        return [inner(index, item) for index, item in enumerate(value)]
    if isinstance(value, dict):
        pairs = [[inner("key", key), inner(key, item)] for key, item in value.items()]
        factory = getattr(value, "default_factory", None)
        if factory and factory in _FACTORIES.values():
            return {"defaultdict": [factory.__name__, pairs]}
        return {next((name for name, each in _MAPPINGS.items() if each is kind), "dict"): pairs}
    for name, container in _CONTAINERS.items():
        if isinstance(value, container):
            items = [inner(index, item) for index, item in enumerate(value)]  # type: ignore[arg-type, var-annotated]
            fields = getattr(value, "_fields", None)
            return {"namedtuple": [kind.__name__, fields, items]} if fields else {name: items}
    if kind is collections.deque:
        return {"deque": [inner("items", list(value)), value.maxlen]}
    if kind is bytes:
        return {"bytes": value.hex()}
    if kind is complex:
        return {"complex": [value.real, value.imag]}
    if kind is torch.dtype:
        return {"dtype": str(value).removeprefix("torch.")}
    if isinstance(value, pathlib.PurePath):
        return {"path": str(value)}
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.ndarray | numpy.generic) and not value.dtype.hasobject:
        data = torch.from_numpy(numpy.frombuffer(value.tobytes(), numpy.uint8).copy())
        shape = value.shape if isinstance(value, numpy.ndarray) else None
        return {"numpy": [value.dtype.str, shape, _encode_tensor(data, path, tensors)]}
    raise NotEncodable(f"{path} is of the type {kind.__qualname__}")


def _encode_tensor(tensor: torch.Tensor, path: str, tensors: Tensors) -> Any:
    if tensor.is_sparse:
        return {"sparse": _encode_tensor(tensor.detach().to_dense(), path, tensors)}
    if tensor.is_complex():
        real = torch.view_as_real(tensor.detach().resolve_conj())
        return {"complex_tensor": _encode_tensor(real, path, tensors)}
    if tensor.layout != torch.strided or tensor.is_meta or tensor.is_quantized:
        raise NotEncodable(f"{path} is not a dense tensor that holds data")
    while path in tensors:
        path += "'"
    tensors[path] = tensor.detach()
    return {"tensor": [path, tensor.device.type]}


def decode(tree: Any, tensors: Tensors, to_devices: bool = True) -> Any:
    """The reverse. With `to_devices`, tensors go to the kind of device that they came from."""

    def inner(item: Any) -> Any:
        return decode(item, tensors, to_devices)

    def pairs(items: list[Any]) -> dict[Any, Any]:
        return {inner(key): inner(item) for key, item in items}

    if type(tree) is list:
        return [inner(item) for item in tree]
    if type(tree) is not dict:
        return tree
    ((tag, body),) = tree.items()
    if tag == "tensor":
        tensor = tensors[body[0]]
        return tensor.to(body[1]) if to_devices and _has_device(body[1]) else tensor
    if tag in _MAPPINGS:
        return _MAPPINGS[tag](pairs(body))
    if tag in _CONTAINERS:
        return _CONTAINERS[tag](inner(body))
    makers: dict[str, Callable[[], Any]] = {
        "defaultdict": lambda: collections.defaultdict(_FACTORIES[body[0]], pairs(body[1])),
        "namedtuple": lambda: collections.namedtuple(body[0], body[1])(*inner(body[2])),
        "deque": lambda: collections.deque(inner(body[0]), body[1]),
        "bytes": lambda: bytes.fromhex(body),
        "complex": lambda: complex(*body),
        "dtype": lambda: {str(each): each for each in _dtypes()}["torch." + body],
        "path": lambda: pathlib.Path(body),
        "sparse": lambda: inner(body).to_sparse(),
        "complex_tensor": lambda: torch.view_as_complex(inner(body)),
        "numpy": lambda: _decode_numpy(body[0], body[1], inner(body[2])),
    }
    return makers[tag]()


def _dtypes() -> list[torch.dtype]:
    return [each for each in vars(torch).values() if isinstance(each, torch.dtype)]


def _has_device(kind: str) -> bool:
    return kind == "cpu" or (kind != "cuda" and hasattr(torch, kind)) or torch.cuda.is_available()


def _decode_numpy(dtype: str, shape: list[int] | None, data: torch.Tensor) -> Any:
    import numpy

    values = numpy.frombuffer(data.numpy().tobytes(), numpy.dtype(dtype))
    return values[0] if shape is None else values.reshape(shape).copy()


def to_text(tree: Any) -> str:
    return json.dumps(tree, separators=(",", ":"))


def is_generator(value: object) -> bool:
    """Whether it is a generator of random numbers: Python's, torch's or NumPy's."""
    return generator_kind(type(value)) is not None


def generator_kind(kind: type) -> str | None:
    if kind is torch.Generator:
        return "torch"
    if kind is random.Random:
        return "python"
    return (
        kind.__name__
        if kind.__module__.startswith("numpy.random")
        and kind.__name__
        in (
            "Generator",
            "RandomState",
        )
        else None
    )


def generator_state(generator: Any) -> Any:
    kind = generator_kind(type(generator))
    if kind == "Generator":
        return generator.bit_generator.state
    return generator.getstate() if kind == "python" else generator.get_state()


def set_generator_state(generator: Any, state: Any) -> None:
    kind = generator_kind(type(generator))
    if kind == "Generator":
        generator.bit_generator.state = state
    elif kind == "python":
        generator.setstate(state)
    else:
        generator.set_state(state)
