"""Lets a micro-batch use torchmetrics' objects, and then gives them the whole batch instead."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torchmetrics import Metric, MetricCollection
from torchmetrics.utilities.data import dim_zero_max, dim_zero_min, dim_zero_sum

Call = tuple[str, str, Any]
"""A metric's path, its method, and what that gave: its states, or else its arguments."""

_METHODS = ("update", "forward", "reset")
_MERGES = {dim_zero_sum: operator.add, dim_zero_max: torch.maximum, dim_zero_min: torch.minimum}


def _merges_of(metric: Any) -> dict[str, Callable[[Any, Any], Any]] | None:
    """For each of its states, how two parts of the data combine. None if they may not."""
    merges: dict[str, Any] = {
        name: operator.add if isinstance(default, list) else _MERGES.get(metric._reductions[name])
        for name, default in metric._defaults.items()
    }
    has_parts = any(isinstance(each, Metric) for each in list(metric.modules())[1:])
    return None if has_parts or metric.full_state_update or None in merges.values() else merges


def _states(metric: Any) -> dict[str, Any]:
    return {name: getattr(metric, name) for name in metric._defaults}


def _empty_states(metric: Any) -> dict[str, Any]:
    return {
        name: [] if isinstance(default, list) else default.to(getattr(metric, name), copy=True)
        for name, default in metric._defaults.items()
    }


def _joined(parts: list[Any]) -> list[Any]:
    """The arguments of several calls as those of one, if they are tensors that fit together."""
    arguments, options = zip(*parts, strict=True)
    with contextlib.suppress(TypeError, RuntimeError, KeyError, ValueError):
        given = [torch.cat(each) for each in zip(*arguments, strict=True)]
        return [(given, {key: torch.cat([each[key] for each in options]) for key in options[0]})]
    return parts


class Metrics:
    def __init__(self, module: Any) -> None:
        parts = dict(module.named_modules())
        self._metrics = {path: each for path, each in parts.items() if isinstance(each, Metric)}
        self._merges = {path: _merges_of(each) for path, each in self._metrics.items()}
        self._stand_ins = {
            path: {
                name: torch.compiler.disable(
                    functools.partial(self._note, path, name, getattr(metric, name))
                )
                for name in _METHODS
            }
            for path, metric in self._metrics.items()
        }
        self._calls: list[Call] = []
        self._is_inside = False
        # Or the members of a group would share the states of its first.
        for each in parts.values():
            if isinstance(each, MetricCollection):
                each._compute_groups_create_state_ref(copy=True)
                each._enable_compute_groups = each._groups_checked = False
                each._init_compute_groups()

    @contextlib.contextmanager
    def recording(self) -> Iterator[list[Call]]:
        """After the block the metrics are as before it."""
        self._calls = []
        before = {path: vars(each).copy() for path, each in self._metrics.items()}
        for path, each in self._metrics.items():
            vars(each).update(self._stand_ins[path])
        try:
            yield self._calls
        finally:
            for path, each in self._metrics.items():
                vars(each).clear()
                vars(each).update(before[path])

    def _note(self, path: str, name: str, method: Any, *given: Any, **options: Any) -> Any:
        if self._is_inside:
            return method(*given, **options)
        metric, merges = self._metrics[path], self._merges[path]
        running = _states(metric)
        self._is_inside = True
        try:
            if merges is None:
                for each in metric.modules():
                    if isinstance(each, Metric):
                        vars(each).update(each._copy_state_dict())
            else:
                vars(metric).update(_empty_states(metric))
            result = method(*given, **options)
        finally:
            self._is_inside = False
        self._calls.append((path, name, (given, options) if merges is None else _states(metric)))
        if merges is not None:
            own = _states(metric)
            merged = {key: merge(running[key], own[key]) for key, merge in merges.items()}
            vars(metric).update(_empty_states(metric) if name == "reset" else merged)
        return result

    def replay(self, path: str, name: str, parts: list[Any]) -> None:
        """`parts` are what one call gave in each micro-batch."""
        metric, merges = self._metrics[path], self._merges[path]
        if name == "reset":
            metric.reset()
        elif merges is None:
            for given, options in _joined(parts):
                getattr(metric, name)(*given, **options)
        else:
            running = _states(metric)
            batch = {
                key: functools.reduce(merge, (each[key] for each in parts))
                for key, merge in merges.items()
            }
            metric._update_count += 1
            if name == "forward":
                vars(metric).update(batch, _computed=None)
                metric._forward_cache = metric.compute()
            merged = {key: merge(running[key], batch[key]) for key, merge in merges.items()}
            vars(metric).update(merged, _computed=None)
