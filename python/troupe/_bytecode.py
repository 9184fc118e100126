"""What a function of the script's does, as far as its code shows without running it."""

from __future__ import annotations

import dis
import functools
import inspect
import itertools
import types
from collections.abc import Iterator
from typing import Any

import torch

from troupe import _codec
from troupe._variables import is_users, is_users_class

_STORES = {"STORE_ATTR", "STORE_GLOBAL", "DELETE_ATTR"}
_HARMLESS = (
    *_codec.ATOMS,
    *(tuple, frozenset, range, type, types.ModuleType, types.BuiltinFunctionType),
    *(types.FunctionType, torch.nn.Parameter, torch.dtype, torch.device, staticmethod),
)


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    """With those of the functions and comprehensions in it."""
    yield from dis.get_instructions(code)
    for each in code.co_consts:
        if isinstance(each, types.CodeType):
            yield from _instructions(each)


def _users_function(value: Any) -> types.FunctionType | None:
    value = inspect.unwrap(getattr(value, "__func__", value)) if callable(value) else value
    value = value.fget if isinstance(value, property) else value
    is_ours = isinstance(value, types.FunctionType) and is_users(value.__code__.co_filename)
    return value if is_ours else None


@functools.cache
def reads(function: Any, position: int) -> bool:
    """Whether it uses the parameter at that position."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code is None:
        return True
    name = code.co_varnames[min(position, code.co_argcount)]
    return name in code.co_cellvars or any(
        "LOAD_FAST" in each.opname and name in _as_tuple(each.argval)
        for each in dis.get_instructions(code)
    )


def _as_tuple(value: object) -> tuple[object, ...]:
    return value if isinstance(value, tuple) else (value,)


def _walk(module: torch.nn.Module, name: str) -> Iterator[tuple[Any, list[dis.Instruction]]]:
    """A method, and every function and method of the script's that it may call."""
    kinds = {kind for part in module.modules() for kind in type(part).__mro__}
    classes = [vars(kind) for kind in kinds if is_users_class(kind)]
    waiting = [each[key] for each in classes for key in (name, "forward") if key in each]
    seen = set()
    while waiting:
        function = _users_function(waiting.pop())
        if function is None or function in seen:
            continue
        seen.add(function)
        instructions = list(_instructions(function.__code__))
        yield function, instructions
        for each in instructions:
            if each.opcode in dis.hasname:
                scopes = [function.__globals__, *classes]
                waiting += [scope[each.argval] for scope in scopes if each.argval in scope]


def increased_attributes(module: torch.nn.Module, name: str) -> dict[str, bool]:
    """Those to which a method adds by `+=`, and for each whether it adds a constant."""
    return {
        store.argval: operand.opname in ("LOAD_CONST", "LOAD_SMALL_INT")
        for _, each in _walk(module, name)
        for operand, operation, store in zip(each, each[1:], _next_stores(each[2:]), strict=False)
        if (operation.opname == "INPLACE_ADD" or operation.argrepr == "+=")
        and store.opname == "STORE_ATTR"
    }


def _next_stores(instructions: list[dis.Instruction]) -> Iterator[dis.Instruction]:
    """For each, itself or the one behind it: an object is swapped to the top before a store."""
    for first, second in itertools.pairwise(instructions):
        yield first if first.opname.startswith("STORE") else second


def only_appends(module: torch.nn.Module, name: str, forbidden: set[str]) -> bool:
    """Whether a method can change nothing but the module's parts, and its lists by appending."""
    parts: list[Any] = list(module.modules())
    own = [part for part in parts if is_users_class(part.__class__)]
    scopes = [scope for part in own for scope in (vars(part), part._buffers)]
    for function, instructions in _walk(module, name):
        cells = [each.cell_contents for each in function.__closure__ or ()]
        if not all(isinstance(each, _HARMLESS) for each in cells):
            return False
        for this, following in itertools.pairwise(instructions):
            if this.opname in _STORES or (this.opcode in dis.hasname and this.argval in forbidden):
                return False
            if this.opname == "LOAD_GLOBAL":
                values = [function.__globals__.get(this.argval)]
            elif this.opcode in dis.hasname:
                appends = following.argval in ("append", "extend")
                values = [
                    scope.get(this.argval)
                    for scope in scopes
                    if not (appends and scope is scopes[0] and type(scope.get(this.argval)) is list)
                ]
            else:
                continue
            if not all(isinstance(each, _HARMLESS) for each in values):
                return False
    return True
