"""Saves a worker's share of a checkpoint, and loads one."""

from __future__ import annotations

import torch

from troupe import _core, _files
from troupe._header import Header
from troupe._keeper import Keeper, Saved
from troupe._slices import Slices, can_shard
from troupe._state import moments_in
from troupe._team import Team
from troupe.errors import StateError, TrainingError

_ALONE: _core.Share = (0, 1, None)


class Checkpoints:
    def __init__(self, team: Team, worker: _core.Worker, slices: Slices | None) -> None:
        self._team = team
        self._keeper: Keeper = team.keeper
        self._worker = worker
        self._slices = slices
        self._saved: tuple[int, int | None] = (-1, None)  # A step, and the epoch if it was shared.

    @property
    def is_shared(self) -> bool:
        size = sum(each.nbytes for each in self._keeper.state.parameters.values())
        return self._slices is not None or size >= _core.LEAST_SHARED_BYTES

    @property
    def are_joint(self) -> bool:
        """Whether the holders save together, on the word of a header."""
        return self._worker.size > 1 and self.is_shared

    @property
    def has_saved_step(self) -> bool:
        """If they save together, this is the same on all."""
        step, epoch = self._saved
        is_recent = epoch == self._worker.epoch if self.are_joint else epoch is None
        return step == self._keeper.progress.step and is_recent

    def held(self) -> tuple[bool, list[int] | None]:
        can_share = self.is_shared and self._keeper.can_save()
        return can_share, self._slices.held if self._slices else None

    def save_together(self, header: Header) -> None:
        """Unless the workers have changed since that was exchanged, which not all may know yet."""
        worker, sources = self._worker, self._slices.known_sources() if self._slices else None
        if header.epoch == worker.epoch and not header.any_cannot_save:
            self.save(((worker.rank - worker.speaker) % worker.size, worker.size, sources))

    def save_last(self, header: Header | None) -> None:
        if header and self.are_joint:
            self.save_together(header)
        elif self._team.speaks and self._keeper.can_save():
            self.save()

    def save(self, share: _core.Share = _ALONE) -> bool:
        team, keeper, worker = self._team, self._keeper, self._worker
        if team.undo:
            team.undo()
        if not keeper.can_save():
            team.notice("the checkpoint waits for the script to come to its next step")
            return False
        step = keeper.saved_step()
        self._saved = step, worker.epoch if share[1] > 1 else None
        worker.note_activity(_core.Activity.SAVING)
        try:
            if share[0] == 0 and (name := keeper.state.first_not_finite()):
                raise TrainingError(f"{name} is not finite")
            worker.export_checkpoint(step, self._write(keeper.at_snapshot(), share))
        except (MemoryError, RuntimeError, TypeError) as error:
            worker.export_failed(step, str(error) or type(error).__name__)
        worker.note_activity(_core.Activity.COMPUTE)
        return True

    def _write(self, saved: Saved, share: _core.Share) -> _core.FileWriter:
        state, named = self._keeper.state, saved.tree["named"]
        tensors, pieces = dict(saved.tensors), {}
        for name, moment in moments_in(named).items():
            if self._slices and moment in self._slices.pieces:
                tensors[name] = state.parameters[moment[1]]
                pieces[name] = self._slices.to_save(moment, share[2])
        return _files.write(tensors, saved.metadata(), state.common_in(named), share[:2], pieces)

    def load(self, file: _core.FileSource, share: _core.Share) -> None:
        metadata, entries = _files.index_of(file)
        saved = Saved.parse(metadata, {})
        self._keeper.require_own(saved)
        if self._slices:
            entries = self._load_slices(self._slices, file, saved, entries, share[2])
        saved.tensors |= _files.read(file, entries)
        self._keeper.resume(saved)

    def _load_slices(
        self,
        slices: Slices,
        file: _core.FileSource,
        saved: Saved,
        entries: list[tuple[_core.Entry, int]],
        numbers: list[int] | None,
    ) -> list[tuple[_core.Entry, int]]:
        """Returns the entries that are left."""
        parameters, offsets = self._keeper.state.parameters, {}
        by_name = {entry[0]: (entry, offset) for entry, offset in entries}
        for name, moment in moments_in(saved.tree["named"]).items():
            if can_shard(parameter := parameters[moment[1]]):
                entry, offsets[moment] = by_name.pop(name)
                if entry[3] != parameter.nbytes:
                    raise StateError(f"the saved state is damaged: {name} has the wrong size")
                saved.tensors[name] = torch.empty(0, dtype=parameter.dtype, device="cpu")
        slices.load(file, offsets, numbers)
        return list(by_name.values())
