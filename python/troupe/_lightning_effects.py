"""Records what a module's step does beside its result, so that all workers can do the same.

A step runs on one micro-batch, on one worker, and again after a failure. So what it logs, gives to
metrics, appends to lists and sets is taken back, and replayed on all for the whole batch.
"""

from __future__ import annotations

import collections
import contextlib
import inspect
from collections.abc import Iterator
from typing import Any

import torch
from torchmetrics import Metric

from troupe import _bytecode, _codec
from troupe._guards import refuse
from troupe._lightning_metrics import Metrics
from troupe._trainers import replaced

Effects = dict[str, Any]

_MODULE_ATTRIBUTES = {*vars(torch.nn.Module()), "_current_fx_name"}
_SMALL = 1024


def _is_small(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        return bool(value.numel() <= _SMALL)
    return type(value) in _codec.ATOMS


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | torch.Tensor)


def _grouped(calls_of_each: list[list[Any]]) -> Iterator[tuple[Any, list[Any]]]:
    """The first call of a kind in all micro-batches, then the second. A call ends in its value."""
    groups: dict[Any, list[Any]] = {}
    for calls in calls_of_each:
        counts: collections.Counter[Any] = collections.Counter()
        for *words, value in calls:
            counts[key := tuple(words)] += 1
            groups.setdefault((key, counts[key]), []).append(value)
    return ((key, values) for (key, _), values in groups.items())


class Recorder:
    def __init__(self, module: Any) -> None:
        self._module = module
        self._metrics = Metrics(module)
        self._paths = {id(each): path for path, each in module.named_modules()}
        self._log_options = list(inspect.signature(module.log).parameters)[2:]
        self._log = torch.compiler.disable(self._note_log)
        self._logs: list[Any] = []
        self._increased = _bytecode.increased_attributes(module, "training_step")

    def _lists(self) -> Iterator[tuple[tuple[Any, ...], list[Any]]]:
        for name, value in vars(self._module).items():
            if type(value) is list:
                yield (name,), value
            elif isinstance(value, dict) and name not in _MODULE_ATTRIBUTES:
                yield from (((name, key), x) for key, x in value.items() if type(x) is list)

    @contextlib.contextmanager
    def recording(self, samples: int) -> Iterator[Effects]:
        """It may be given the "loss" and the "count" of which that is the mean."""
        attributes = vars(self._module)
        before = attributes.copy()
        lengths = {path: len(each) for path, each in self._lists()}
        for name in self._increased.keys() & before.keys():
            attributes[name] = torch.clone(x) if torch.is_tensor(x := before[name]) else x
        self._logs = []
        effects: Effects = {"samples": samples, "logs": self._logs, "appended": [], "set": {}}
        try:
            with replaced(self._module, "log", self._log), self._metrics.recording() as calls:
                effects["metrics"] = calls
                yield effects
        finally:
            for path, each in self._lists():
                is_same = before.get(path[0]) is attributes[path[0]]
                if is_same and len(each) > (length := lengths.get(path, 0)):
                    effects["appended"].append((path, each[length:]))
                    del each[length:]
            for name, value in list(attributes.items()):
                is_new = before.get(name, before) is not value and name not in _MODULE_ATTRIBUTES
                if is_new and _is_small(value):
                    grows = name in self._increased and _is_number(before.get(name))
                    effects["set"][name] = (value - before[name] if grows else value), grows
                    del attributes[name]
                    attributes.update({name: before[name]} if name in before else {})

    def _note_log(self, name: str, value: Any, *given: Any, **options: Any) -> None:
        options = dict(zip(self._log_options, given, strict=False)) | options
        options.pop("sync_dist_group", None)
        if callable(reduction := options.get("reduce_fx")):
            options["reduce_fx"] = reduction.__name__
        if isinstance(value, Metric):
            if id(value) not in self._paths:
                refuse(f"the metric that is logged as {name} must be an attribute of the module")
            entry: Any = self._paths[id(value)]
        else:
            entry = value.detach() if isinstance(value, torch.Tensor) else float(value)
        self._logs.append([self._module._current_fx_name, name, [entry, options]])

    def close(self, effects: Effects) -> Effects:
        """Reads the numbers, for which a GPU has to be waited."""
        loss = effects.pop("loss", None)
        effects["loss"] = loss = None if loss is None else float(loss.detach())
        counters: dict[Any, str] = {
            float(total): name
            for name, (added, grows) in effects["set"].items()
            if grows and torch.as_tensor(total := getattr(self._module, name) + added).numel() == 1
        }
        for _, name, entry in effects["logs"]:
            value, options = entry
            is_double = getattr(value, "dtype", None) == torch.float64
            if isinstance(value, torch.Tensor) and value.numel() != 1:
                refuse(f"self.log({name!r}) takes one number, not the shape {list(value.shape)}")
            number = value if isinstance(value, str) else float(value)
            counter = counters.get(number)
            weight = options.get("batch_size") or effects["samples"]
            weight = effects["count"] if number == loss else weight
            entry[:] = number, options, is_double, weight, counter
        return effects

    def replay(self, parts: list[Effects]) -> None:
        """`parts` are of the micro-batches of one batch."""
        module = self._module
        for name in dict.fromkeys(name for each in parts for name in each["set"]):
            self._replay_set(name, [each["set"][name] for each in parts if name in each["set"]])
        for (path, name), values in _grouped([each["metrics"] for each in parts]):
            self._metrics.replay(path, name, values)
        for (hook, name), entries in _grouped([each["logs"] for each in parts]):
            with replaced(module, "_current_fx_name", hook):
                self._replay_log(name, entries)
        for each in parts:
            for (name, *keys), items in each["appended"]:
                owner = getattr(module, name)
                (owner.setdefault(keys[0], []) if keys else owner).extend(items)

    def _replay_log(self, name: str, entries: list[Any]) -> None:
        module = self._module
        numbers, all_options, doubles, weights, counters = zip(*entries, strict=True)
        options = dict(all_options[0])
        if isinstance(numbers[0], str):
            module.log(name, module.get_submodule(numbers[0]), **options)
            return
        if options.get("batch_size"):
            options["batch_size"] = sum(each["batch_size"] for each in all_options)
        reductions: dict[str, Any] = {"sum": sum, "max": max, "min": min}
        if counters[0] and len(set(counters)) == 1:
            value = float(getattr(module, counters[0]))
        elif reduction := reductions.get(options.get("reduce_fx", "mean").lower()):
            value = reduction(numbers)
        elif len(numbers) == 1 or not any(weights):
            value = numbers[0]
        else:
            terms = (x * weight for x, weight in zip(numbers, weights, strict=True) if weight)
            value = sum(terms) / sum(weights)
        dtype = torch.float64 if doubles[0] else torch.float32
        module.log(name, torch.tensor(value, dtype=dtype, device=module.device), **options)

    def _replay_set(self, name: str, entries: list[Any]) -> None:
        attributes, (first, grows) = vars(self._module), entries[0]
        if not grows:
            attributes[name] = first
        elif self._increased[name]:
            attributes[name] = attributes[name] + first
        elif torch.as_tensor(first).is_floating_point():
            refuse(
                f"training_step adds to self.{name}, but runs once for each micro-batch, so the "
                "sum would depend on the number of workers; use self.log with on_epoch=True, or "
                "a metric of torchmetrics"
            )
        else:
            attributes[name] = attributes[name] + sum(each for each, _ in entries)


def count_of(loss: torch.Tensor) -> float | None:
    """What a cross-entropy in this loss is the mean of: its tokens, or its classes' weights."""
    level, found = [loss.grad_fn], []
    for _ in range(4):
        nodes: list[Any] = [each for each in level if each is not None]
        found += [each for each in nodes if each.name().startswith("NllLoss")]
        level = [each for node in nodes if node not in found for each, _ in node.next_functions]
    is_mean = len(found) == 1 and found[0]._saved_reduction == 1
    return float(found[0]._saved_total_weight) if is_mean else None
