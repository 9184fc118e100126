"""The whole state of a job: what the script names, its variables, and how far it has come."""

from __future__ import annotations

import copy
import dataclasses
import json
from typing import Any

import torch

from troupe import _codec, _core, _values
from troupe._codec import Tensors
from troupe._state import Light, NamedState
from troupe._variables import Values, Variables
from troupe.errors import StateError

Place = tuple[int, int, int]
"""A stretch of the script, its epoch, and the loop in that epoch, with -1 for the epoch's top.

Each call of `job.epochs` is a stretch, and so is the code between two.
"""

AT_JOB: Place = (0, 0, -1)
AT_END: Place = (2**31, 0, 0)
FORMAT_KEY = "troupe_python_state"
FORMAT = "1"


@dataclasses.dataclass
class Progress:
    """The same on all holders. Its lists and dicts are replaced and never changed."""

    seed: int
    first_size: int
    place: Place = AT_JOB
    index: int = 0  # Of the next batch in that loop.
    batch: int | None = None  # The loader's batch size.
    step: int = 0
    skipped: int = 0
    skipped_in_a_row: int = 0
    last: tuple[float, int, bool, int] = (0.0, 0, False, 1)  # Loss, samples, skipped, workers.
    totals: tuple[float, ...] = ()  # For each inner loop of the last step, the sum of its counts.
    metrics: tuple[str, ...] = ()
    compiled: bool = False
    data: Any = None  # What the current loop's loader needs to get to `index`.
    data_left: dict[int, Any] = dataclasses.field(default_factory=dict)  # As each loop left it.
    results: dict[tuple[int, ...], Any] = dataclasses.field(default_factory=dict)  # Of `once`.
    asking: int = 0  # A newcomer that waits for a briefing.
    coming: bool = False  # Whether any is on its way.
    expects: bool = False  # Whether any was briefed in this loop.


@dataclasses.dataclass
class Saved:
    """A state that has been encoded."""

    tree: dict[str, Any]
    tensors: Tensors

    def metadata(self) -> dict[str, str]:
        return {FORMAT_KEY: FORMAT, "state": _codec.to_text(self.tree)}

    @staticmethod
    def parse(metadata: dict[str, str], tensors: Tensors) -> Saved:
        version = metadata.get(FORMAT_KEY)
        if version is None:
            raise StateError("the checkpoint is not that of a Python script; choose another --out")
        if version != FORMAT:
            raise StateError(f"the checkpoint has format {version}, which needs a later troupe")
        return Saved(json.loads(metadata["state"]), tensors)


@dataclasses.dataclass
class _Snapshot:
    progress: Progress
    light: Light
    values: Values
    tensors: list[torch.Tensor]
    versions: list[int]
    digest: int | None


class Keeper:
    def __init__(self, state: NamedState, variables: Variables, progress: Progress) -> None:
        self.state = state
        self.variables = variables
        self.progress = progress
        self.pending: Saved | None = None
        """What it was given for a place that the script has yet to reach."""
        self._identity = state.describe()
        self._snapshot: _Snapshot | None = None

    def snapshot(self, thorough: bool) -> None:
        """Notes all but the tensors, so that this point can be saved until those change."""
        tensors: list[torch.Tensor] = []
        light = self.state.light(tensors)
        values = self.variables.read()
        if thorough:
            values = {
                key: {name: _copy_shallowly(value) for name, value in scope.items()}
                for key, scope in values.items()
            }
        self._snapshot = _Snapshot(
            copy.copy(self.progress),
            light,
            values or (self._snapshot.values if self._snapshot else {}),
            tensors,
            self._versions(tensors),
            self._digest() if thorough else None,
        )

    def note_update(self) -> None:
        """Tensors are about to change in a way that their versions may not show."""
        if self._snapshot:
            self._snapshot.versions = []

    def note_undone(self) -> None:
        """The tensors are again as they were at the snapshot."""
        if self._snapshot:
            self._snapshot.versions = self._versions(self._snapshot.tensors)

    def can_save(self) -> bool:
        last = self._snapshot
        return self.pending is not None or (
            last is not None
            and last.versions == self._versions(last.tensors)
            and (last.digest is None or last.digest == self._digest())
        )

    def saved_step(self) -> int:
        return (
            self._snapshot.progress.step
            if self._snapshot and not self.pending
            else self.progress.step
        )

    def _versions(self, tensors: list[torch.Tensor]) -> list[int]:
        return [len(tensors), *self.state.versions(), *(each._version for each in tensors)]

    def _digest(self) -> int:
        return _values.digest(list(self.state.parameters.values()))

    def at_snapshot(self) -> Saved:
        """Only if it `can_save`."""
        if self.pending or not self._snapshot:
            return self.now()
        return self._encode(self._snapshot.progress, self._snapshot.light, self._snapshot.values)

    def now(self, whole: bool = True) -> Saved:
        if self.pending:
            return self.pending
        return self._encode(self.progress, self.state.light(), self.variables.read(), whole)

    def _encode(
        self, progress: Progress, light: Light, values: Values, whole: bool = True
    ) -> Saved:
        tensors: Tensors = {}
        tree = {
            "identity": self._identity,
            "progress": _codec.encode(vars(progress), "progress", tensors),
            "named": self.state.encode(light, tensors, whole),
            "variables": self.variables.encode(values, tensors) if whole else [],
            "modules": self.variables.kinds,
        }
        return Saved(tree, tensors)

    def require_own(self, saved: Saved) -> None:
        if saved.tree["identity"] != self._identity:
            difference = _core.describe_difference(saved.tree["identity"], self._identity)
            raise StateError(f"the saved state belongs to another script: {difference}")

    def adopt(self, saved: Saved) -> None:
        """Takes a state now, and again when the script has come to its place."""
        self.require_own(saved)
        self.progress = Progress(**_codec.decode(saved.tree["progress"], saved.tensors))
        self.pending = saved
        self._snapshot = None
        self.apply()

    def resume(self, checkpoint: Saved) -> None:
        first_size = self.progress.first_size
        self.adopt(checkpoint)
        self.progress = dataclasses.replace(
            self.progress,
            first_size=max(first_size, self.progress.first_size),
            skipped_in_a_row=0,
            asking=0,
            coming=False,
            expects=False,
        )
        checkpoint.tree["progress"] = _codec.encode(
            vars(self.progress), "resumed", checkpoint.tensors
        )

    def require_same_modules(self) -> None:
        """Where the script has come to the place of the state that it was given."""
        theirs = self.pending.tree.get("modules", {}) if self.pending else {}
        for key, kind in self.variables.kinds.items():
            if theirs.get(key, kind) != kind:
                raise StateError(
                    f"{key} has become a {theirs[key]} in the job, but is a {kind} on a worker "
                    "that skips the earlier epochs; choose it anew at the top of every epoch"
                )

    def apply(self) -> None:
        if self.pending:
            self.state.apply(self.pending.tree["named"], self.pending.tensors)
            self.variables.apply(self.pending.tree["variables"], self.pending.tensors)


def _copy_shallowly(value: object) -> object:
    is_long = isinstance(value, list | dict | set) and len(value) > 100_000
    return value.copy() if type(value) in (list, dict, set) and not is_long else value  # type: ignore[attr-defined]
