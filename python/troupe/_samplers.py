"""The state that makes a loader's order differ from one pass to the next."""

from __future__ import annotations

import weakref
from typing import Any

from torch.utils.data import IterableDataset

from troupe import _codec

_first_numbers: weakref.WeakKeyDictionary[Any, dict[str, int]] = weakref.WeakKeyDictionary()


def _owners(loader: Any) -> dict[str, Any]:
    batch_sampler = getattr(loader, "batch_sampler", None)
    dataset = getattr(loader, "dataset", None)
    owners = {
        "loader": loader,
        "sampler": getattr(loader, "sampler", None),
        "batch_sampler": batch_sampler,
        "its_sampler": getattr(batch_sampler, "sampler", None),
        "dataset": dataset if isinstance(dataset, IterableDataset) else None,
    }
    return {role: owner for role, owner in owners.items() if hasattr(owner, "__dict__")}


def _numbers(loader: Any) -> dict[str, int]:
    return {
        f"{role}.{name}": value
        for role, owner in _owners(loader).items()
        for name, value in vars(owner).items()
        if type(value) is int and owner is not loader
    }


def state_of(loader: Any) -> dict[str, Any]:
    """The generators of its samplers, and those of their counters that have changed."""
    if not hasattr(loader, "__dict__"):
        return {}
    numbers = _numbers(loader)
    first = _first_numbers.setdefault(loader, numbers)
    return {key: value for key, value in numbers.items() if first.get(key) != value} | {
        f"{role}.{name}": [_codec.generator_state(value)]
        for role, owner in _owners(loader).items()
        for name, value in vars(owner).items()
        if _codec.is_generator(value)
    }


def restore(loader: Any, state: dict[str, Any], only_generators: bool) -> None:
    state_of(loader)
    owners = _owners(loader)
    for key, value in state.items():
        role, name = key.split(".", 1)
        own = getattr(owners.get(role), name, None)
        if isinstance(value, list) and _codec.is_generator(own):
            _codec.set_generator_state(own, value[0])
        elif type(own) is type(value) is int and not only_generators:
            setattr(owners[role], name, value)
