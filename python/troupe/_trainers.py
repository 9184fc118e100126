"""What troupe's two trainers share."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NoReturn

from troupe import _codec, _membership, _values
from troupe._guards import refuse
from troupe.job import Job

Owners = dict[str, tuple[Any, Iterable[str]]]
"""By a name: an object, and which of its attributes count."""


def require_methods(owner: Any, methods: dict[str, tuple[str, ...]], tested: str) -> None:
    """`methods` has the parameters that are relied on."""
    for name, parameters in methods.items():
        method = getattr(owner, name, None)
        if method is None or not set(parameters) <= inspect.signature(method).parameters.keys():
            refuse(
                f"{owner.__name__}.{name} is not as troupe needs it in the version that is "
                f"installed; run `pip install {tested}`, or use `troupe launch`"
            )


def refuse_feature(what: str) -> NoReturn:
    refuse(f"troupe's Trainer cannot use {what}; run the plain Trainer with `troupe launch`")


def log_numbers(job: Job, logs: Mapping[str, Any]) -> None:
    """Shows in `troupe watch` what a trainer logs, as far as there is room."""
    numbers = {k: v for k, v in logs.items() if isinstance(v, int | float) and k != "loss"}
    job.log(**{name: numbers[name] for name in job._room_for(numbers)})


@contextlib.contextmanager
def replaced(owner: object, name: str, value: object) -> Iterator[None]:
    """Gives an object another attribute for a block."""
    attributes = vars(owner)
    before = {name: attributes[name]} if name in attributes else {}
    attributes[name] = value
    try:
        yield
    finally:
        del attributes[name]
        attributes.update(before)


class KeptAttributes:
    """What a new worker needs of a trainer: those attributes of some objects that can be sent."""

    def __init__(self, trainer: Any) -> None:
        host = _membership.host
        self._trainer = trainer
        self.workers: int = host.terms["first_size"] if host else 1
        """How many the job began with, which sets the global batch."""
        self._plain: dict[tuple[str, str, type], bool] = {}

    def _owners(self) -> Owners:
        raise NotImplementedError

    def _is_plain(self, owner: str, name: str, value: object) -> bool:
        key = owner, name, type(value)
        if key not in self._plain or isinstance(value, list | dict):
            try:
                _codec.encode(value[:1] if type(value) is list else value, "", {})
                self._plain[key] = True
            except _codec.NotEncodable:
                self._plain[key] = False
        return self._plain[key]

    def state_dict(self) -> dict[str, Any]:
        owners = {}
        for key, (owner, names) in self._owners().items():
            own = vars(owner)
            owners[key] = {
                name: own[name]
                for name in sorted(names)
                if name in own
                and (type(own[name]) in _codec.ATOMS or self._is_plain(key, name, own[name]))
            }
        return {"workers": self.workers, "owners": owners}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self.workers = saved["workers"]
        for key, (owner, _) in self._owners().items():
            for name, value in saved["owners"].get(key, {}).items():
                own = vars(owner).get(name)
                if self._is_plain(key, name, own) and not _values.refill(own, value):
                    setattr(owner, name, value)
