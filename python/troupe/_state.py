"""What a script names in `Job()`: modules, optimizers, tensors, and anything with a state_dict."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import torch

from troupe import _codec, _values
from troupe._codec import Tensors
from troupe.errors import UsageError

Light = dict[str, Any]
"""By name, a copy of all of the state that is not tensors. It refers to the live tensors."""


Moment = tuple[str, str, str]
"""The names of an optimizer, a parameter, and something that it keeps for each element of that."""

_LEAST_LONG = 4096


def is_long(tensor: torch.Tensor) -> bool:
    """Whether workers share out the work on it."""
    return bool(tensor.is_floating_point() and tensor.numel() >= _LEAST_LONG)


def moments_in(tree: dict[str, Any]) -> dict[str, Moment]:
    """Those of the long parameters in what `encode` has made, by the names of their tensors."""
    return {name: tuple(moment) for name, moment in tree.get("moments", {}).items()}


def unwrap(value: Any) -> Any:
    """The module behind one that `torch.compile` has made."""
    return getattr(value, "_orig_mod", value) if isinstance(value, torch.nn.Module) else value


def _laid_out_as(model: Any, value: Any) -> Any:
    """Tensors travel contiguous, but fused optimizers take all to have the parameter's strides."""
    is_dense = all(isinstance(x, torch.Tensor) and not x.is_sparse for x in (model, value))
    if not is_dense or model.shape != value.shape or model.stride() == value.stride():
        return value
    return torch.empty_like(model, dtype=value.dtype, device=value.device).copy_(value)


class NamedState:
    def __init__(self, given: dict[str, Any]) -> None:
        self.items = {name: unwrap(value) for name, value in given.items()}
        self.modules: dict[str, torch.nn.Module] = {}
        self.optimizers: dict[str, torch.optim.Optimizer] = {}
        self.tensors: Tensors = {}
        self.others: dict[str, Any] = {}
        self.on_adding: Callable[[], None] = lambda: None
        self.local_state: Callable[[str], dict[str, Any]] | None = None
        """Stands in for the `state_dict` of an optimizer that is sharded."""
        for name, value in self.items.items():
            self._kind_of(name, value)[name] = value
        self.parameters: Tensors = {}
        self._base = {
            id(parameter)
            for module in self.modules.values()
            for part in module.modules()
            if "peft_config" in vars(part)
            for parameter in part.parameters()
            if not parameter.requires_grad
        }
        """What PEFT has frozen. Every worker loads it itself, so it is only compared."""
        self.refresh()
        try:
            self.encode(self.light(), {})
        except _codec.NotEncodable as error:
            raise UsageError(
                f"{error}, which troupe cannot save without pickle; keep tensors, numbers, text, "
                "and lists and dicts of those"
            ) from None

    def add(self, name: str, value: Any) -> None:
        """For what can be made only after `Job()`. It gets a saved state as the loop begins."""
        self.items[name] = self._kind_of(name, value)[name] = value
        self.refresh()
        self.on_adding()

    def _kind_of(self, name: str, value: Any) -> dict[str, Any]:
        if isinstance(value, torch.nn.Module):
            return self.modules
        if isinstance(value, torch.optim.Optimizer):
            return self.optimizers
        if isinstance(value, torch.Tensor):
            return self.tensors
        if isinstance(value, dict | list) or (
            hasattr(value, "state_dict") and hasattr(value, "load_state_dict")
        ):
            return self.others
        raise UsageError(
            f"Job({name}=...) is of the type {type(value).__name__}, which troupe could not set on "
            "a new worker; name a tensor, a dict, a list, or an object with state_dict and "
            "load_state_dict"
        )

    def refresh(self) -> None:
        """Finds the parameters anew, since a script may add some."""
        found = {
            f"{name}.{key}": parameter
            for name, module in self.modules.items()
            for key, parameter in module.named_parameters()
        }
        names = {id(tensor): name for name, tensor in reversed((found | self.tensors).items())}
        self.parameters = {
            name: tensor
            for name, tensor in (found | self.tensors).items()
            if names[id(tensor)] == name
        }
        self._names = names
        self._base -= {id(each) for each in self.parameters.values() if each.requires_grad}
        for name, tensor in self.parameters.items():
            if torch.nn.parameter.is_lazy(tensor):
                raise UsageError(f"{name} is lazy; call the module once before troupe.Job()")
        for name, optimizer in self.optimizers.items():
            for group in optimizer.param_groups:
                for parameter in group["params"]:
                    if id(parameter) not in names:
                        raise UsageError(
                            f"{name} updates a parameter of the shape {list(parameter.shape)} that "
                            "is in no module that troupe.Job() was given; name its module there too"
                        )

    def has(self, tensor: torch.Tensor) -> bool:
        return id(tensor) in self._names

    def name_of(self, parameter: torch.Tensor) -> str:
        return self._names[id(parameter)]

    def versions(self) -> list[int]:
        return [tensor._version for tensor in self.parameters.values()]

    def rates(self) -> tuple[float, ...]:
        return tuple(
            float(group.get("lr") or 0)
            for optimizer in self.optimizers.values()
            for group in optimizer.param_groups
        )

    def describe(self) -> str:
        """Lines of `subject = value`, on which two workers must agree."""
        kinds = dict.fromkeys(self.modules, "a module") | {
            name: type(optimizer).__name__ for name, optimizer in self.optimizers.items()
        }
        lines = [f"{name} = {kinds.get(name, 'named')}" for name in sorted(self.items)]
        lines += [
            f"{name} = {each.dtype} {list(each.shape)}" for name, each in self.parameters.items()
        ]
        if base := [each for each in self.parameters.values() if id(each) in self._base]:
            lines.append(f"the checksum of the frozen base model = {_values.checksum(base)}")
        return "".join(line + "\n" for line in lines)

    def without_base(self, module: torch.nn.Module) -> dict[str, Any]:
        """Its `state_dict`."""
        content = module.state_dict(keep_vars=bool(self._base))
        for key in [key for key, value in content.items() if id(value) in self._base]:
            del content[key]
        return content  # type: ignore[no-any-return]

    def light(self, found: list[torch.Tensor] | None = None) -> Light:
        """Cheap enough for every step. Its tensors are added to `found`."""
        light: Light = {
            name: [group.copy() for group in optimizer.param_groups]
            for name, optimizer in self.optimizers.items()
        }
        for name, value in self.others.items():
            content = value.state_dict() if hasattr(value, "state_dict") else value
            light[name] = _values.copy_containers(content, found)
        return light

    def encode(self, light: Light, tensors: Tensors, whole: bool = True) -> dict[str, Any]:
        """Unless it is to be `whole`, the tensors of modules and optimizers are left out."""
        tree: dict[str, Any] = {name: light[name] for name in self.others}
        moments: dict[str, Moment] = {}
        for name, optimizer in self.optimizers.items():
            groups = [
                group | {"params": [self._names[id(each)] for each in group["params"]]}
                for group in light[name]
            ]
            tree[name] = {"state": {}}
            if whole:
                tree[name] = self.local_state(name) if self.local_state else optimizer.state_dict()
            tree[name]["param_groups"] = groups
            moments |= self._moments_of(name, tree[name])
        if whole:
            tree |= self.tensors
            tree |= {name: self.without_base(each) for name, each in self.modules.items()}
        return {
            "items": {name: _codec.encode(value, name, tensors) for name, value in tree.items()},
            "moments": moments,
            "frozen": [name for name, each in self.parameters.items() if not each.requires_grad],
            "evaluating": [
                f"{name}.{key}"
                for name, module in self.modules.items()
                for key, part in module.named_modules()
                if not part.training
            ],
        }

    def _moments_of(self, optimizer: str, content: dict[str, Any]) -> dict[str, Moment]:
        names = [name for group in content["param_groups"] for name in group["params"]]
        moments = {}
        for index, name in enumerate(names):
            state, parameter = content.get("state", {}).get(index), self.parameters.get(name)
            if not isinstance(state, dict) or parameter is None or not is_long(parameter):
                continue
            for key, value in state.items():
                is_like = isinstance(value, torch.Tensor) and value.dtype == parameter.dtype
                if is_like and value.shape in (parameter.shape, (0,)) and not value.is_sparse:
                    moments[f"{optimizer}.state.{index}.{key}"] = optimizer, name, key
        return moments

    def common_in(self, tree: dict[str, Any]) -> set[str]:
        """The names of the long tensors in what `encode` has made that all holders have alike."""
        return {name for name, each in self.parameters.items() if is_long(each)} | {
            *moments_in(tree)
        }

    def apply(self, tree: dict[str, Any], tensors: Tensors) -> None:
        """Takes what `encode` has made. Optimizers may keep the tensors."""
        self.refresh()
        for name, encoded in tree["items"].items():
            if name not in self.items:
                continue
            target = self.items[name]
            value = _codec.decode(encoded, tensors, to_devices=name in self.others)
            if name in self.optimizers:
                self._load_optimizer(target, value)
            elif name in self.tensors:
                target.data = _laid_out_as(target, value.to(target.device, copy=True))
            elif name in self.modules:
                value._metadata = getattr(target.state_dict(), "_metadata", None)
                target.load_state_dict(value, strict=not self._base)
            elif hasattr(target, "load_state_dict"):
                target.load_state_dict(copy.deepcopy(value))
            else:
                _values.refill(target, copy.deepcopy(value))
        frozen, evaluating = set(tree["frozen"]), set(tree["evaluating"])
        for name, parameter in self.parameters.items():
            parameter.requires_grad_(name not in frozen)
        for name, module in self.modules.items():
            for key, part in module.named_modules():
                part.training = f"{name}.{key}" not in evaluating

    def _load_optimizer(self, optimizer: torch.optim.Optimizer, saved: dict[str, Any]) -> None:
        # The script may hold on to its groups, and may have added some in an earlier epoch.
        groups = optimizer.param_groups
        groups[:] = (groups + [{} for _ in saved["param_groups"]])[: len(saved["param_groups"])]
        count = 0
        for own, theirs in zip(groups, saved["param_groups"], strict=True):
            own["params"] = [self.parameters[name] for name in theirs["params"]]
            theirs["params"] = list(range(count, count := count + len(own["params"])))
        optimizer.load_state_dict(saved)
        for own, loaded in zip(groups, optimizer.param_groups, strict=True):
            own.update(loaded)
        optimizer.param_groups = groups
        for parameter, state in optimizer.state.items():
            for key, value in state.items() if isinstance(state, dict) else ():
                state[key] = _laid_out_as(parameter, value)

    def model(self) -> Tensors:
        """The content of model.safetensors."""
        return {
            key if len(self.modules) == 1 else f"{name}.{key}": value.detach()
            for name, module in self.modules.items()
            for key, value in self.without_base(module).items()
            if isinstance(value, torch.Tensor)
        }

    def first_not_finite(self) -> str | None:
        for name, parameter in self.parameters.items():
            trains = parameter.requires_grad and parameter.numel() > 0
            if trains and not all(each.isfinite() for each in torch.aminmax(parameter.detach())):
                return name
        return None
