"""The script's ordinary variables: those of the frames that run its loop, and of its objects.

A best score or a patience lives in these. Whichever have changed since the loop began go to
newcomers and into checkpoints.
"""

from __future__ import annotations

import argparse
import copy
import ctypes
import functools
import os
import sys
import sysconfig
import types
import zlib
from collections.abc import Iterator
from typing import Any

import torch

from troupe import _codec, _values
from troupe._codec import Tensors
from troupe._state import NamedState, unwrap

Values = dict[str, dict[str, Any]]
"""By the key of their scope, and then by name."""

_LIBRARIES = (
    os.path.dirname(__file__) + os.sep,
    sysconfig.get_path("stdlib") + os.sep,
    "<frozen ",
)
_MODULE_ATTRIBUTES = set(vars(torch.nn.Module()))
_NO_VALUES = (types.ModuleType, types.FunctionType, type)
_SMALL = 1024


def is_users(file: str) -> bool:
    return not file.startswith(_LIBRARIES) and "-packages" + os.sep not in file


def users_frames() -> Iterator[types.FrameType]:
    """The innermost first."""
    frame: types.FrameType | None = sys._getframe(1)
    while frame is not None:
        if is_users(frame.f_code.co_filename):
            yield frame
        frame = frame.f_back


@functools.cache
def is_users_class(kind: Any) -> bool:
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return kind in (argparse.Namespace, types.SimpleNamespace) or (
        is_users(file) if file else kind.__module__ == "__main__"
    )


def is_scaler(value: object) -> bool:
    return issubclass(type(value), torch.amp.GradScaler)


class Variables:
    def __init__(self, state: NamedState) -> None:
        self._state = state
        self._scopes: dict[str, dict[str, Any] | types.FrameType] = {}
        self._first: dict[str, dict[str, int]] = {}
        self._received: set[tuple[str, str]] = set()
        self.kinds: dict[str, str] = {}
        """The class of each module, by the key of its scope."""
        self.set_in_inner_loops: set[tuple[str, str]] = set()
        self.of_inner_loops: set[tuple[str, str]] = set()
        """Those of them that hold a micro-batch's large tensors, which nobody else needs."""

    def find(self, as_first: bool = True) -> None:
        """Looks at the stack. A scope's values when it is first found count as unchanged."""
        self._scopes = {}
        for frame in reversed(list(users_frames())):
            module = str(frame.f_globals.get("__name__"))
            self._add_scope(module, frame.f_globals)
            if frame.f_code.co_name != "<module>":
                self._add_scope(f"{module}.{frame.f_code.co_name}()", frame)
        seen = {
            id(each) for each in (*self._state.others.values(), *self._state.optimizers.values())
        }
        level = self.read()
        self.kinds = {}
        for name, module in self._state.modules.items():
            level |= self._add_module(f"module {name}", module, seen)
        for _ in range(2):
            objects: Values = {}
            for key, values in level.items():
                for name, value in values.items():
                    kind: Any = type(value)
                    if issubclass(kind, torch.nn.Module):
                        objects |= self._add_module(f"{key}.{name}", value, seen)
                    elif is_users_class(kind) and id(value) not in seen:
                        seen.add(id(value))
                        if type(attributes := getattr(value, "__dict__", None)) is dict:
                            objects[f"{key}.{name}"] = attributes
            self._scopes |= objects
            level = objects
        for key, values in self.read().items() if as_first else ():
            if key not in self._first:
                self._first[key] = {name: _values.digest(each) for name, each in values.items()}

    def _add_module(self, key: str, module: torch.nn.Module, seen: set[int]) -> Values:
        """Its parts have attributes too, such as a rate of dropout. Returns the script's own."""
        own = {}
        for path, part in unwrap(module).named_modules(prefix=key):
            if id(part) not in seen:
                seen.add(id(part))
                self._scopes[path] = vars(part)
                self.kinds[path] = type(part).__qualname__
                kind: Any = type(part)
                if is_users_class(kind):
                    own[path] = vars(part)
        return own

    def _add_scope(self, key: str, scope: dict[str, Any] | types.FrameType) -> None:
        while self._scopes.setdefault(key, scope) is not scope:
            key += "'"

    def read(self, all_of_them: bool = False) -> Values:
        values = {
            key: scope.copy() if type(scope) is dict else self._locals(key, scope)
            for key, scope in self._scopes.items()
        }
        for key, name in () if all_of_them else self.of_inner_loops:
            values.get(key, {}).pop(name, None)
        return values

    def _locals(self, key: str, frame: Any) -> dict[str, Any]:
        shown = frame.f_locals
        values = dict(shown)
        # Before Python 3.13 this is a copy that the frame keeps, with all that it refers to.
        if type(shown) is dict and frame.f_trace is None:
            shown.clear()
        return values

    def each(self, values: Values | None = None) -> Iterator[tuple[str, str, Any]]:
        for key, scope in (self.read() if values is None else values).items():
            for name, value in scope.items():
                if (
                    isinstance(name, str)
                    and not name.startswith("__")
                    and not (name in _MODULE_ATTRIBUTES and "_modules" in scope)
                    and not issubclass(type(value), _NO_VALUES)
                ):
                    yield key, name, value

    def rebound(self, before: Values) -> Iterator[tuple[str, str, Any]]:
        """Those that have another object than in `before`."""
        for key, name, value in self.each(self.read(all_of_them=True)):
            if key in before and before[key].get(name, before) is not value:
                yield key, name, value

    def note_inner_loop(self, before: Values) -> list[str]:
        """Returns the names of those that seem to add up what the micro-batches give."""
        sums = []
        for key, name, value in self.rebound(before):
            began = before[key].get(name)
            is_new = (key, name) not in self.set_in_inner_loops
            if is_new and type(began) in (int, float) and began == 0:
                sums.append(name)
            self.set_in_inner_loops.add((key, name))
            if any(each.numel() > _SMALL or each.grad_fn for each in _values.tensors_in(value)):
                self.of_inner_loops.add((key, name))
        return sums

    def generators(self, loader: object = None) -> dict[int, Any]:
        """The script's own generators of random numbers, but not those of its loaders."""
        values = list(self.each())
        loaders = [each for _, _, each in values if isinstance(each, torch.utils.data.DataLoader)]
        taken = {
            id(getattr(owner, "generator", None))
            for each in (loader, *loaders)
            for owner in (each, getattr(each, "sampler", None))
        }
        samplers = [
            vars(value)
            for _, _, value in values
            if isinstance(value, torch.utils.data.Sampler | torch.utils.data.IterableDataset)
        ]
        taken |= {id(each) for attributes in samplers for each in attributes.values()}
        found = {
            id(value): (zlib.crc32(f"{key}.{name}".encode()), value)
            for key, name, value in values
            if _codec.is_generator(value) and id(value) not in taken
        }
        return dict(found.values())

    def encode(self, values: Values, tensors: Tensors) -> list[Any]:
        named = {id(each) for each in self._state.items.values()}
        storages = {each.untyped_storage().data_ptr() for each in self._state.parameters.values()}
        kept = []
        for key, name, value in self.each(values):
            own: Tensors = {}
            # Before its loop has begun, every worker has made all of a scope itself.
            if id(value) in named or key not in self._first:
                continue
            if is_scaler(value):
                value = value.state_dict()
            elif (key, name) not in self._received and (
                self._first[key].get(name) == _values.digest(value)
            ):
                continue
            try:
                tree = _codec.encode(value, f"variables.{key}.{name}", own)
            except _codec.NotEncodable:
                continue
            if not any(each.untyped_storage().data_ptr() in storages for each in own.values()):
                kept.append([key, name, tree])
                tensors |= own
        return kept

    def apply(self, kept: list[Any], tensors: Tensors) -> None:
        """Sets those whose scopes have been found."""
        values = self.read()
        for key, name, tree in kept:
            if key not in self._scopes:
                continue
            value = copy.deepcopy(_codec.decode(tree, tensors))
            own: Any = values[key].get(name)
            self._received.add((key, name))
            if is_scaler(own):
                if value:
                    own.load_state_dict(value)
            elif not _values.refill(own, value):
                _assign(self._scopes[key], name, value)


def _assign(scope: dict[str, Any] | types.FrameType, name: str, value: object) -> None:
    if isinstance(scope, dict):
        scope[name] = value
        return
    scope.f_locals[name] = value
    if sys.version_info < (3, 13):
        ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(scope), ctypes.c_int(0))
