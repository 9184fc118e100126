"""Follows the script through its epochs and loops, and takes a newcomer to where the job is."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torch.utils.data import DataLoader, IterableDataset

from troupe import _comparison, _seeds, _standby, _values
from troupe._batches import Batches
from troupe._core import JoinPoint
from troupe._guards import refuse
from troupe._indexed import Indexed
from troupe._keeper import AT_END, AT_JOB, Keeper, Place
from troupe._passes import Loop, OpenStep, Passes
from troupe._streamed import Streamed
from troupe._team import Team
from troupe._variables import Values
from troupe.errors import StateError

_STEPS_ALWAYS_CHECKED = 4


def batches_of(loader: Any, seed: int, *, probes: bool = False, whole: bool = False) -> Batches:
    if isinstance(loader, DataLoader):
        if not isinstance(loader.dataset, IterableDataset) and loader.batch_sampler is not None:
            return Indexed(loader, seed, probes)
        return Streamed(loader, seed, whole)
    if isinstance(loader, Sequence | IterableDataset) and not isinstance(loader, str):
        return Streamed(loader, seed, whole)
    refuse(
        f"a new worker could not go to the middle of a {type(loader).__name__}; pass a DataLoader "
        "or a list of batches as it is, without enumerate, tqdm, iter or a generator around it"
    )


class Course:
    def __init__(self, team: Team, keeper: Keeper) -> None:
        self.team = team
        self.keeper = keeper
        self.passes = Passes(team, keeper)
        self.here: Place = AT_JOB
        self.open: OpenStep | None = None
        self.calls = 0
        """Of `map` and `once`, since the script came to this place or step."""
        self._epochs: int | None = None  # How many the current `epochs` has.
        self._loop: Loop | None = None  # One that has begun and not ended.
        self._is_loop_known: set[int] = set()
        self._own_steps = 0
        self._total: int | None = None
        self.steps_left: Callable[[], float] | None = None
        """For a trainer, which may stop in the middle of an epoch."""
        self.between_steps: Callable[[bool], bool] | None = None
        """A trainer's work behind a whole step. It is told, and tells, whether the loop ends."""
        self.can_rehearse = True
        self._generators: dict[int, Any] = {}
        self._before_head: Values | None = None

    @property
    def is_catching_up(self) -> bool:
        """Whether the script is in code that the job has been through."""
        return self.keeper.pending is not None or not self.team.has_joined

    def _go_to(self, place: Place) -> bool:
        """Returns whether that is the place of a state that was given."""
        self._leave_loop()
        keeper = self.keeper
        self.here, self.calls = place, 0
        keeper.variables.find()
        if keeper.pending and place < keeper.progress.place:
            return False
        arrives = keeper.pending is not None and place == keeper.progress.place
        if keeper.pending and not self.team.has_joined and not arrives:
            self.team.give_up()
        if arrives and place[2] >= 0:
            keeper.require_same_modules()
        keeper.apply()
        keeper.pending = None
        if not arrives:
            progress = keeper.progress
            progress.place, progress.index, progress.data, progress.expects = place, 0, None, False
        return arrives

    def _leave_loop(self) -> None:
        """One that the script has left by `break`."""
        if self.open:
            self._close_step()
        if loop := self._loop:
            self._loop = None
            progress = self.keeper.progress
            progress.data_left = progress.data_left | {self.here[2]: loop.batches.data_left()}
            loop.batches.close()

    def seed(self, *purpose: int) -> None:
        _seeds.seed_all(self.seed_for(*purpose), self._generators)

    def seed_for(self, *purpose: int) -> int:
        progress = self.keeper.progress
        return _seeds.mix(progress.seed, *self.here, progress.index if self.open else -1, *purpose)

    def start_at(self, epoch: int, index: int | None, batch: int | None) -> None:
        """Has a new job go to an epoch's top, or a step, as if it had a checkpoint from there."""
        progress = self.keeper.progress
        progress.place = (1, epoch, -1 if index is None else 0)
        progress.index, progress.batch = index or 0, batch
        self.keeper.pending = self.keeper.now()

    def epochs(self, count: int, is_over: Callable[[], bool] = lambda: False) -> Iterator[int]:
        keeper = self.keeper
        self.passes.require_ended("job.epochs")
        stretch = self.here[0] + 1
        self._leave_loop()
        keeper.variables.find()
        first = 0
        if keeper.pending and keeper.progress.place[0] >= stretch:
            keeper.variables.apply(keeper.pending.tree["variables"], keeper.pending.tensors)
            target = keeper.progress.place
            first = target[1] if target[0] == stretch else count
        self._epochs = count
        for epoch in range(first, count):
            self._go_to((stretch, epoch, -1))
            if not self.is_catching_up:
                results = keeper.progress.results
                keeper.progress.results = {k: v for k, v in results.items() if k[0] != stretch}
            self._generators = keeper.variables.generators()
            self.seed(_seeds.EPOCH)
            yield epoch
            if is_over():
                break
        self._epochs = None
        self._go_to((stretch, max(count, first), -1))
        if not self.is_catching_up:
            self.team.pass_end_of_training()
        self.seed(_seeds.EPOCH)

    def steps(self, source: Any, micro_batch: int | None, pieces: int) -> Iterator[OpenStep]:
        team, keeper = self.team, self.keeper
        self.passes.require_ended("job.steps")
        place = (*self.here[:2], self.here[2] + 1)
        arrives = self._go_to(place)
        seed = _seeds.mix(keeper.progress.seed, *place)
        if isinstance(source, int):
            batches = Batches(source, pieces)
        else:
            batches = batches_of(source, seed, probes=team.worker is not None)
        self._generators = keeper.variables.generators(source)
        left = keeper.progress.data_left.get(place[2])
        is_new = place[2] not in self._is_loop_known
        self._is_loop_known.add(place[2])
        if keeper.pending:
            batches.restore(left)
            return
        if is_new and not arrives:
            batches.restore(left, only_generators=True)
        loop = self._loop = Loop(batches, seed, micro_batch, self._generators)
        self._start(loop, arrives)
        while self._pass_boundary(loop):
            step = self._open_step(loop)
            yield step
            if self.open is not step:
                refuse("job.steps is inside a step of another; end the outer loop first")
            self._close_step()
        self._loop = None
        batches.close()
        if isinstance(source, int) and self._epochs is None and place[2] == 0:
            team.pass_end_of_training()

    def _start(self, loop: Loop, arrives: bool) -> None:
        team, batches, progress = self.team, loop.batches, self.keeper.progress
        if arrives and progress.index > 0 and progress.batch != batches.batch_size:
            raise StateError(
                f"the saved state is in a loop with a batch size of {progress.batch}, and this "
                f"loader has {batches.batch_size}; keep the batch size until that epoch has ended"
            )
        progress.batch = batches.batch_size
        self.passes.begin_loop(loop)

        def start() -> None:
            now = self.keeper.progress
            batches.start(now.index, lambda _, size: self.passes.pieces(loop, size), now.data)

        start()
        if not team.has_joined and not (team.rehearses and batches.size_at(progress.index)):
            team.join(JoinPoint.BOUNDARY)
            loop.cut = None
            start()
        if self.steps_left:
            left = self.steps_left()
            self._total = self.keeper.progress.step + int(left) if left < math.inf else None
        elif batches.count is not None:
            progress = self.keeper.progress
            epochs_left = 0 if self._epochs is None else self._epochs - self.here[1] - 1
            self._total = progress.step + batches.count * (epochs_left + 1) - progress.index

    def _pass_boundary(self, loop: Loop) -> bool:
        """Returns whether a step follows."""
        team, batches, progress = self.team, loop.batches, self.keeper.progress
        if team.worker:
            progress.data = batches.data()
        has_ended = batches.size_at(progress.index) is None
        if self.between_steps and team.has_joined:
            self.calls = 0
            has_ended = self.between_steps(has_ended)
        if has_ended:
            progress.data_left = progress.data_left | {self.here[2]: batches.data_left()}
            self.passes.guards.watch_unnamed()
            if not team.has_joined:
                team.give_up()
        if team.worker and team.has_joined:
            is_final = (
                self.here[2] == 0 if self._epochs is None else self.here[1] + 1 == self._epochs
            )
            team.pass_boundary(
                is_last=has_ended or batches.is_last(progress.index),
                has_ended=has_ended,
                waits=not is_final and not (self.steps_left and self.steps_left() <= 1),
                simple=self.can_rehearse and not isinstance(batches, Streamed),
            )
        self.calls = 0
        self.passes.seed(loop, _seeds.BOUNDARY)
        return not has_ended

    def _open_step(self, loop: Loop) -> OpenStep:
        self._own_steps += 1
        if self._own_steps == _STEPS_ALWAYS_CHECKED:
            _standby.tell_imports()
        is_checked = self._own_steps <= _STEPS_ALWAYS_CHECKED or _comparison.is_due(self._own_steps)
        self._before_head = None
        if is_checked:
            self.passes.guards.watch_unnamed()
            self.passes.guards.search_schedulers()
            self._before_head = self.keeper.variables.read(all_of_them=True)
        self.open = OpenStep(loop, is_checked)
        return self.open

    def note_head(self) -> None:
        """A newcomer can rehearse only if the state holds all that a step's first lines do."""
        before, self._before_head = self._before_head, None
        for _, _, value in self.keeper.variables.rebound(before) if before else ():
            if any(each.numel() > 1 for each in _values.tensors_in(value)):
                self.can_rehearse = False

    def _close_step(self) -> None:
        self.passes.require_ended("the next step")
        step, self.open = self.open, None
        progress = self.keeper.progress
        if step is None:
            return
        progress.index += 1
        if not self.team.has_joined:
            return
        progress.step += 1
        progress.skipped += step.skipped
        progress.skipped_in_a_row = progress.skipped_in_a_row + 1 if step.skipped else 0
        loss = math.nan if step.loss is None else step.loss
        progress.last = loss, step.samples, step.skipped, step.workers
        if shown := {name: x for name, x in step.metrics.items() if not name.startswith("_")}:
            self.team.log(shown, progress.step, in_step=True)
        self.team.note_step(self._total and max(self._total, progress.step))

    def finish(self) -> None:
        """At the script's end."""
        keeper = self.keeper
        has_broken_off = self._loop is not None or self._epochs is not None
        self._leave_loop()
        if keeper.pending:
            self._go_to(max(self.here, keeper.progress.place))
        elif has_broken_off or keeper.progress.place == AT_JOB:
            keeper.progress.place = AT_END if has_broken_off else AT_JOB
            keeper.snapshot(thorough=True)
