"""Finds what would give a wrong result on several workers, and refuses it in the first steps."""

from __future__ import annotations

import contextlib
import functools
import gc
import os
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import torch
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from troupe import _values
from troupe._state import NamedState, unwrap
from troupe._variables import Values, Variables, is_scaler, users_frames
from troupe.errors import UsageError


def refuse(text: str, line: str | None = None) -> NoReturn:
    """The traceback names the line, unless the script has gone past the `line` that is at fault."""
    raise UsageError(f"{text} (the inner loop at {line})" if line else text)


def current_line() -> tuple[str, int]:
    frame = next(users_frames(), None)
    return (frame.f_code.co_filename, frame.f_lineno) if frame else ("", 0)


def line_text(line: tuple[str, int]) -> str:
    return f"{os.path.basename(line[0])}:{line[1]}"


def refuse_inside(what: str) -> NoReturn:
    refuse(
        f"{what} is inside an inner loop, whose body runs once for each micro-batch and may run "
        "again after a failure; move it behind the inner loop"
    )


def _parts_of(value: object, depth: int = 0) -> Iterator[object]:
    """It and what its attributes hold, such as the schedulers in a `SequentialLR`."""
    yield value
    if depth < 3 and not isinstance(value, torch.nn.Module | torch.optim.Optimizer):
        inner = (
            value if isinstance(value, list | tuple) else getattr(value, "__dict__", {}).values()
        )
        for each in list(inner)[:100]:
            yield from _parts_of(each, depth + 1)


class Guards:
    def __init__(
        self, state: NamedState, variables: Variables, on_sums: Callable[[list[str]], None]
    ) -> None:
        self._on_sums = on_sums
        self._state = state
        self._variables = variables
        self._has_searched = False
        self._older: set[int] = set()
        self._first_inputs: dict[tuple[str, str], tuple[int, int]] = {}
        self._watched: dict[str, int] = {}
        self._leaves: dict[int, tuple[torch.Tensor, int]] = {}

    @functools.cached_property
    def _named(self) -> set[int]:
        return {id(part) for item in self._state.items.values() for part in _parts_of(item)}

    def require_named(self, optimizer: torch.optim.Optimizer) -> None:
        ours = (id(each.param_groups) for each in self._state.optimizers.values())
        if id(optimizer) in self._named or id(optimizer.param_groups) in ours:
            return
        if any(
            self._state.has(each) for group in optimizer.param_groups for each in group["params"]
        ):
            refuse(
                f"this {type(optimizer).__name__} is not named, so a new worker would lack its "
                "state; make it before troupe.Job(), and name it there"
            )

    def search_schedulers(self) -> None:
        """Once: it takes tens of milliseconds."""
        if self._has_searched or not self._state.optimizers:
            return
        self._has_searched = True
        optimizers = list(self._state.optimizers.values())
        holders = gc.get_referrers(*optimizers)
        dicts = [each for each in holders if type(each) is dict and "last_epoch" in each]
        for each in holders + (gc.get_referrers(*dicts) if dicts else []):
            if (
                issubclass(type(each), LRScheduler | ReduceLROnPlateau)
                and id(each) not in self._named
            ):
                refuse(
                    f"the {type(each).__name__} is not named, so a new worker would start its "
                    "schedule afresh; name it too, as in troupe.Job(..., scheduler=scheduler)"
                )

    def watch_unnamed(self) -> None:
        """Modules, and objects with tensors like the parameters, must be named if they change."""
        shapes = {each.shape for each in self._state.parameters.values()}
        for key, name, value in self._variables.each():
            value = unwrap(value)
            if id(value) in self._named or is_scaler(value):
                continue
            if isinstance(value, torch.nn.Module):
                if all(self._state.has(each) for each in value.parameters()):
                    continue
                tensors = [each for each in value.parameters() if not self._state.has(each)]
            elif hasattr(type(value), "state_dict") and not isinstance(
                value, torch.optim.Optimizer
            ):
                held = _values.tensors_in(getattr(value, "__dict__", {}))
                tensors = [each for each in held if each.shape in shapes and each.numel() > 1]
                tensors = [each for each in tensors if not self._state.has(each)]
            else:
                continue
            digest = _values.digest(tensors)
            if self._watched.setdefault(f"{key}.{name}", digest) != digest:
                refuse(
                    f"`{name}` changes as the job trains, but is not named, so a new worker would "
                    f"lack it; make it before troupe.Job(), and add {name}={name} there"
                )
        for leaf, digest in self._leaves.values():
            if _values.digest(leaf) != digest:
                refuse(
                    f"a tensor of the shape {list(leaf.shape)} is trained, but is in nothing that "
                    "troupe.Job() was given; name it or its module there"
                )

    def check_graph(self, loss: torch.Tensor, first_node: int) -> None:
        """`first_node` is the number of the first autograd node that this micro-batch can make."""
        seen, nodes = set(), [loss.grad_fn]
        while nodes:
            node: Any = nodes.pop()
            if node is None or node in seen:
                continue
            seen.add(node)
            leaf = getattr(node, "variable", None)
            if isinstance(leaf, torch.Tensor):
                if not self._state.has(leaf) and len(self._leaves) < 64:
                    self._note_leaf(leaf)
            elif node._sequence_nr() < first_node:
                refuse(
                    "this loss uses a tensor that was computed outside this micro-batch, as in an "
                    "earlier inner loop; compute it again inside this one"
                )
            nodes += [each for each, _ in node.next_functions]

    def _note_leaf(self, leaf: torch.Tensor) -> None:
        # An input that needs a gradient is new in each micro-batch, and may change in it.
        if isinstance(leaf, torch.nn.Parameter) or id(leaf) in self._older:
            self._leaves.setdefault(id(leaf), (leaf, _values.digest(leaf)))

    @contextlib.contextmanager
    def around_inner_loop(self, line: str) -> Iterator[Values]:
        """The checks that cost too much for every step. It gives the variables as they were."""
        before = self._variables.read(all_of_them=True)
        self._older = {id(value) for _, _, value in self._variables.each(before)}
        light = {name: _values.digest(each) for name, each in self._state.light().items()}
        iterators = {
            name: (value, value._num_yielded)
            for _, name, value in self._variables.each(before)
            if isinstance(value, torch.utils.data.dataloader._BaseDataLoaderIter)
        }
        owners = [*self._state.modules.values(), *self._state.optimizers.values()]
        for owner in owners:
            vars(owner)["zero_grad"] = _refusing("zero_grad()")
        try:
            yield before
        finally:
            for owner in owners:
                vars(owner).pop("zero_grad", None)
        self._on_sums(self._variables.note_inner_loop(before))
        for name, (iterator, count) in iterators.items():
            if iterator._num_yielded != count:
                refuse(
                    f"the batches come from `{name}`, which gives every worker the same rows; pass "
                    "its loader to job.steps instead",
                    line,
                )
        for name, each in self._state.light().items():
            if _values.digest(each) != light[name]:
                refuse(
                    f"{name} changes inside an inner loop, whose body may run any number of times; "
                    "change it behind that loop, by step.loss or step.metrics",
                    line,
                )

    def inputs_digest(self, before: Values) -> int | None:
        """Of the largest input that the first micro-batch put into a variable.

        A mask or a cache is the same on all workers and does no harm, so an input is only what a
        later micro-batch has replaced by something else.
        """
        now = {}
        for key, name, value in self._variables.rebound(before):
            plain = (each for each in _values.tensors_in(value) if not each.requires_grad)
            largest = max(plain, key=torch.numel, default=None)
            if largest is not None and largest.numel() > 1:
                now[key, name] = largest.numel(), _values.digest(largest)
        first = self._first_inputs = self._first_inputs or now
        changed = [each for key, each in first.items() if now.get(key, each) != each]
        return max(changed)[1] if changed else None


def _refusing(what: str) -> Callable[..., None]:
    return lambda *_arguments, **_options: refuse_inside(what)
