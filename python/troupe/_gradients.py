"""Gathers the gradients of an inner loop in flat rows, which the core sums over the workers."""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from troupe import _core, _files
from troupe._state import NamedState
from troupe.errors import UsageError

_TYPES = {
    torch.float16: _core.DataType.FLOAT16,
    torch.bfloat16: _core.DataType.BFLOAT16,
    torch.float32: _core.DataType.FLOAT32,
    torch.float64: _core.DataType.FLOAT64,
    torch.int64: _core.DataType.INT64,
}
_ALIGNMENT = 32  # Elements.
_FIXED_POINT = 2.0**40
_FIXED_RANGE = 2.0**22


class Gradients:
    """An inner loop is `begin`, any number of `backward`, `start_rest`, the wait, and `give`."""

    def __init__(self, state: NamedState, exact: bool, on_foreign: Callable[[], None]) -> None:
        """`on_foreign` is told of a backward pass that the script has started itself."""
        self._state = state
        self._exact = exact
        self._on_foreign = on_foreign
        self._hooked: dict[int, torch.Tensor] = {}
        self._trainable: list[int] = []
        self.slots: list[torch.Tensor] = []
        self._slot_of: dict[int, int] = {}
        self._rows: list[torch.Tensor] = []
        self._views: list[torch.Tensor] = []
        self._sparse: set[int] = set()
        self._epoch = -1
        self._exchange: _core.Gradients | None = None
        self._shared = False
        self._overlaps = False
        self._in_backward = False
        self._arrivals: list[int] = []
        self._seen_passes = 0
        self._arrives_twice = False
        self._streams = False
        self.filled: list[bool] = []
        self.overflowed = False
        self.in_use = False

    def _find_slots(self) -> None:
        parameters = self._state.parameters
        trainable = [id(each) for each in parameters.values() if each.requires_grad]
        if trainable == self._trainable:
            return
        self._trainable = trainable
        self._epoch = -1
        for name, each in parameters.items():
            if each.requires_grad and each.dtype not in _TYPES:
                raise UsageError(f"{name} is of the type {each.dtype}; troupe trains real numbers")
        # Backward usually finishes the last parameters first.
        slots = [each for each in reversed(parameters.values()) if each.requires_grad]
        self.slots = sorted(slots, key=lambda each: (str(each.device), str(each.dtype)))
        self._slot_of = {id(each): slot for slot, each in enumerate(self.slots)}
        self._sparse = {
            id(part.weight)
            for module in self._state.modules.values()
            for part in module.modules()
            if isinstance(part, torch.nn.Embedding | torch.nn.EmbeddingBag) and part.sparse
        }
        for each in self.slots:
            if id(each) not in self._hooked:
                self._hooked[id(each)] = each
                each.register_post_accumulate_grad_hook(self._take)

    def _lay_out(self, worker: _core.Worker | None) -> None:
        self._rows, self._views = [], []
        self._shared = False
        groups: dict[tuple[torch.device, torch.dtype], list[torch.Tensor]] = {}
        for each in self.slots:
            groups.setdefault((each.device, each.dtype), []).append(each)
        described = []
        for (device, dtype), members in groups.items():
            starts = [0]
            for each in members:
                starts.append(starts[-1] + -(-max(each.numel(), 1) // _ALIGNMENT) * _ALIGNMENT)
            row = self._new_row(starts.pop(), torch.int64 if self._exact else dtype, device, worker)
            self._rows.append(row)
            self._views += [
                _view_like(each, row, at) for each, at in zip(members, starts, strict=True)
            ]
            described.append((_files.memory_of(row), _TYPES[row.dtype], starts))
        on_host = all(row.is_cpu for row in self._rows)
        bucket_bytes = (8 if on_host else 25) << 20
        self._exchange = _core.Gradients(described, bucket_bytes) if worker and described else None

    def _new_row(
        self, size: int, dtype: torch.dtype, device: torch.device, worker: _core.Worker | None
    ) -> torch.Tensor:
        if worker and device.type == "cpu":
            address, owner = worker.allocate_shared(size * dtype.itemsize)
            if address:
                memory = (ctypes.c_char * (size * dtype.itemsize)).from_address(address)
                memory.owner = owner
                self._shared = True
                return torch.frombuffer(memory, dtype=dtype)
        return torch.zeros(size, dtype=dtype, device=device)

    def begin(self, worker: _core.Worker | None) -> bool:
        """`worker` is None if there is no other. Returns whether the exchange overlaps."""
        self.in_use = False
        for each in self._state.parameters.values():
            each.grad = None
        self._find_slots()
        self.filled = [False] * len(self.slots)
        self.overflowed = False
        if not worker and not self._exact:
            self._rows, self._views, self._exchange = [], [], None
            self._epoch, self._shared = -1, False
        elif (epoch := worker.epoch if worker else -2) != self._epoch:
            self._epoch = -1
            self._lay_out(worker)
            self._epoch = epoch
        self._overlaps = self._exchange is not None and self._exchange.begin()
        return self._overlaps

    def backward(self, loss: torch.Tensor, weight: float, is_last: bool, **options: Any) -> None:
        # Nested backward passes may bring a gradient twice, which the first passes show.
        self._streams = (
            self._overlaps and is_last and self._seen_passes > 0 and not self._arrives_twice
        ) and not self._exact
        if self._exchange and self._streams:
            self._exchange.begin_pass(True)
        self._arrivals = [0] * len(self.slots)
        self._in_backward = True
        try:
            loss.backward(None if weight == 1 else torch.full_like(loss, weight), **options)
        finally:
            self._in_backward = False
        self._seen_passes += 1

    def _take(self, parameter: torch.Tensor) -> None:
        if not self._in_backward:
            self._on_foreign()
            return
        slot = self._slot_of.get(id(parameter))
        if slot is None:
            raise UsageError("a parameter was unfrozen inside an inner loop; do that before it")
        gradient = parameter.grad
        if gradient is None:
            return
        first, self.filled[slot] = not self.filled[slot], True
        if not self._views:
            return
        view = self._views[slot]
        if self._exact:
            self._add_exactly(view, gradient.to_dense(), first)
            parameter.grad = None
        elif gradient is not view:
            parameter.grad = view.copy_(gradient.to_dense() if gradient.is_sparse else gradient)
        self._arrivals[slot] += 1
        if self._arrivals[slot] > 1:
            self._arrives_twice = True
            if self._streams:
                raise UsageError(
                    "a parameter got its gradient twice in one backward pass, unlike in the first "
                    "step; give checkpoint use_reentrant=False"
                )
        elif self._streams and self._exchange:
            self._exchange.arrive(slot)

    def _add_exactly(self, total: torch.Tensor, gradient: torch.Tensor, first: bool) -> None:
        if gradient.numel() > 0 and not gradient.abs().max() < _FIXED_RANGE:
            self.overflowed = True
        terms = gradient.to(torch.promote_types(gradient.dtype, torch.float32))
        terms = terms.mul(_FIXED_POINT).round_().to(torch.int64)
        total.copy_(terms) if first else total.add_(terms)

    def was_cleared(self) -> bool:
        return not self._exact and any(
            filled and each.grad is None
            for filled, each in zip(self.filled, self.slots, strict=True)
        )

    def start_rest(self) -> None:
        if not all(self.filled):
            for filled, view in zip(self.filled, self._views, strict=False):
                if not filled:
                    view.zero_()
        if self._exchange:
            self._exchange.start_rest()

    def give(self, used: Sequence[float], factor: float, overflowed: bool) -> None:
        """Sets the gradients that any worker has `used` to their sums, times `factor`."""
        self.in_use = True
        if factor != 1 and not self._exact:
            for each in self._rows or [each.grad for each in self.slots if each.grad is not None]:
                each.mul_(factor)
        for parameter, view, count in zip(self.slots, self._views, used, strict=False):
            if not count:
                parameter.grad = None
                continue
            # Never the view itself, whose memory the script could swap for other.
            gradient = view.detach()
            if self._exact:
                scale = math.nan if overflowed else factor / _FIXED_POINT
                gradient = view.to(torch.float64).mul_(scale).to(parameter.dtype)
            parameter.grad = gradient.to_sparse(1) if id(parameter) in self._sparse else gradient

    def drop(self) -> None:
        for each in self.slots:
            each.grad = None

    def keep(self) -> Callable[[], None]:
        """Before shared memory is zeroed: returns what puts gradients back that are in use."""
        in_use = self.in_use and any(each.grad is not None for each in self.slots)
        rows = self._rows if self._shared and in_use else []
        return functools.partial(_copy_back, rows, [row.clone() for row in rows])


def _copy_back(rows: list[torch.Tensor], copies: list[torch.Tensor]) -> None:
    for row, copy in zip(rows, copies, strict=True):
        ctypes.memmove(row.data_ptr(), copy.data_ptr(), row.nbytes)


def _view_like(parameter: torch.Tensor, row: torch.Tensor, start: int) -> torch.Tensor:
    strides = torch.empty_like(parameter, device="meta").stride()
    # Through `data` it gets a version counter of its own.
    return row.as_strided(parameter.shape, strides, start).data
