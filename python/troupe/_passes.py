"""Runs inner loops: it deals micro-batches, and exchanges what they give until all have that."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch.nn.modules.batchnorm import _BatchNorm

from troupe import _comparison, _core, _files, _guards, _seeds
from troupe._batches import Batches
from troupe._buffers import Buffers
from troupe._core import Activity, JoinPoint
from troupe._cuts import Cut, Piece
from troupe._gradients import Gradients
from troupe._guards import Guards, refuse, refuse_inside
from troupe._header import PARTED, Header
from troupe._keeper import Keeper
from troupe._succession import Succession
from troupe._tally import Tally
from troupe._team import Team, memory_of_cells
from troupe._variables import Values, is_scaler
from troupe.errors import TrainingError, UsageError


@dataclasses.dataclass
class Loop:
    """One call of `job.steps`."""

    batches: Batches
    seed: int
    micro_batch: int | None
    generators: dict[int, Any]
    needs_pairs: bool = False
    buffers: Buffers | None = None
    cut: Cut | None = None


@dataclasses.dataclass
class OpenStep:
    """A step that the script is in."""

    loop: Loop
    is_checked: bool
    inner_loops: int = 0
    loaded: dict[Piece, Any] = dataclasses.field(default_factory=dict)
    loss: float | None = None
    metrics: dict[str, float] = dataclasses.field(default_factory=dict)
    samples: int = 0
    count: float = 0  # The sum of those that `backward` was given.
    piece: Piece = (0, 0)  # The latest that was yielded.
    skipped: bool = False
    workers: int = 1
    has_passed_head: bool = False
    notes: list[Any] | None = None
    """What this worker's micro-batches leave for all. After an inner loop, it has everyone's."""


class _Share(NamedTuple):
    """This worker's part of a batch."""

    pieces: list[Piece]
    first_rank: int = 0  # The one that has the first micro-batch.
    units: tuple[int, int] | None = None  # Its own and all, if shares may follow speed.


@dataclasses.dataclass
class _Pass:
    """A micro-batch that the script is in."""

    tally: Tally
    samples: int
    whole: float  # What its count is a share of.
    is_last: bool
    first_node: int
    variables: Values | None  # As they were before it, if it is checked.
    has_gone_back: bool = False
    inputs: int | None = None


class Passes:
    def __init__(self, team: Team, keeper: Keeper) -> None:
        self._team = team
        self._keeper = keeper
        self.guards = Guards(keeper.state, keeper.variables, self._on_sums)
        self._gradients = Gradients(keeper.state, team.shards > 0, self._on_foreign_backward)
        team.keep_gradients = self._gradients.keep
        self.succession = Succession(team)
        team.on_update = self.on_update
        team.on_speaking = self.succession.inherit
        self.line: tuple[str, int] | None = None
        """Of the inner loop that has begun and not ended."""
        self.in_one_pass = False
        """Whether a worker's share is one micro-batch, however large."""
        self._is_running = False
        self._pass: _Pass | None = None
        self._scalers: list[Any] = []
        self._updated: set[int] = set()  # The optimizers that have stepped since the last one.
        self._owes_update = False
        self._has_foreign = False
        self._versions: list[int] = []
        self._exchanges = (0, 0)  # The communicator's epoch, and how many it has carried.

    def begin_loop(self, loop: Loop) -> None:
        state = self._keeper.state
        state.refresh()
        parts = [part for module in state.modules.values() for part in module.modules()]
        loop.needs_pairs = any(isinstance(part, _BatchNorm) for part in parts)
        loop.buffers = Buffers(state) or None
        named = [each for each in state.others.values() if is_scaler(each)]
        found = [value for _, _, value in self._keeper.variables.each() if is_scaler(value)]
        self._scalers = named + found
        # It sets itself up at its first use, which a worker without a micro-batch never comes to.
        for scaler in self._scalers:
            scaler.scale(torch.zeros((), device=next(iter(state.parameters.values())).device))

    def pieces(self, loop: Loop, size: int) -> list[Piece]:
        return self._deal(loop, size).pieces

    def _deal(self, loop: Loop, size: int) -> _Share:
        team = self._team
        if self.in_one_pass:
            cut = Cut(None, 0, 1, None, loop.needs_pairs, False, team.rank, team.size)
            return _Share(cut.own(size))
        cut = self._cut(loop)
        if not team.worker or not team.has_joined or team.size == 1:
            return _Share(cut.own(size))
        units = cut.units(size)
        dealt = team.worker.share_of(units)
        pieces = cut.own(size, dealt and dealt[:2])
        return _Share(pieces, dealt[2] if dealt else 0, (cut.units_in(pieces), units))

    def _cut(self, loop: Loop) -> Cut:
        team, progress, cut = self._team, self._keeper.progress, loop.cut
        if not cut or (cut.rank, cut.size, cut.compiled) != (
            team.rank,
            team.size,
            progress.compiled,
        ):
            cut = loop.cut = Cut(
                loop.micro_batch,
                team.shards,
                progress.first_size,
                loop.batches.batch_size,
                loop.needs_pairs,
                progress.compiled,
                team.rank,
                team.size if team.has_joined else progress.first_size,
            )
        return cut

    # What the script does.

    def require_ended(self, what: str) -> None:
        if self.line and self._is_running:
            refuse_inside(what)
        if self.line:
            refuse(
                "the script has left an inner loop early, so the gradient lacks micro-batches; to "
                "pass one over, `continue` without step.backward",
                _guards.line_text(self.line),
            )

    def on_update(self, optimizer: torch.optim.Optimizer) -> None:
        state = self._keeper.state
        if any(
            state.has(group["params"][0]) for group in optimizer.param_groups if group["params"]
        ):
            self.require_ended("optimizer.step()")
            self.guards.require_named(optimizer)
            self._updated.add(id(optimizer))
            self._keeper.note_update()

    def _on_sums(self, names: list[str]) -> None:
        if names and self._team.size > 1 and self._team.speaks:
            self._team.notice(
                f"if the inner loop adds up {', '.join(names[:3])}, each worker has only its own "
                "micro-batches there; for the whole batch, add up step.loss or step.metrics"
            )

    def _on_foreign_backward(self) -> None:
        if self.line and self._is_running:
            refuse("loss.backward() cannot weigh a micro-batch; write step.backward(loss)")
        self._has_foreign = self._has_foreign or not self._gradients.in_use

    def backward(
        self, loss: torch.Tensor, count: Any, scaler: Any, metrics: dict[str, Any]
    ) -> None:
        current = self._pass
        if current is None:
            refuse("step.backward belongs inside the inner loop, `for batch in step:`")
        if current.has_gone_back:
            refuse("step.backward is called twice for one batch; add the losses, and call it once")
        if not isinstance(loss, torch.Tensor) or loss.numel() != 1:
            refuse("step.backward takes the batch's mean loss, as a tensor with one element")
        current.has_gone_back = True
        current.tally.counted = current.tally.counted or count is not None
        count = current.samples if count is None else float(count)
        if not 0 <= count < math.inf:
            refuse(f"step.backward was given count={count}, which is not a number from 0")
        if current.variables is not None:
            self.guards.check_graph(loss, current.first_node)
            current.inputs = self.guards.inputs_digest(current.variables)
        if count == 0:
            return
        values = {name: _detached(value) for name, value in metrics.items()}
        current.tally.add(loss.detach(), count, values)
        if scaler is not None:
            if not any(scaler is each for each in self._scalers):
                refuse(
                    "troupe cannot find this scaler; name it, as in troupe.Job(..., scaler=scaler)"
                )
            loss = scaler.scale(loss)
        if loss.requires_grad:
            self._gradients.backward(loss, count / current.whole, current.is_last)

    # An inner loop.

    def pass_head(self, step: OpenStep) -> Iterator[Any]:
        """Where newcomers that have rehearsed join. Such a one gets a batch to rehearse on."""
        is_first, step.has_passed_head = not step.has_passed_head, True
        if not self._team.has_joined:
            self.line, self._is_running = _guards.current_line(), True
            try:
                yield from self._rehearse(step)
            finally:
                self._is_running = False
            self.line = None
        elif is_first:
            self._team.pass_head()

    def run(self, step: OpenStep) -> Iterator[Any]:
        self.require_ended("another inner loop")
        self._require_gradients_used(step)
        team = self._team
        yield from self.pass_head(step)
        self.line = _guards.current_line()
        self._is_running = True
        try:
            with contextlib.ExitStack() as stack:
                variables = None
                if step.is_checked:
                    line = _guards.line_text(self.line)
                    variables = stack.enter_context(self.guards.around_inner_loop(line))
                yield from self._run_until_committed(step, variables)
        finally:
            self._is_running = False
            self._pass = None
        self.line = None
        step.inner_loops += 1
        team.settle(trusts=True)
        self.seed(step.loop, _seeds.AFTER_LOOP, step.inner_loops)

    def seed(self, loop: Loop, *purpose: int) -> None:
        seed = _seeds.mix(loop.seed, self._keeper.progress.index, *purpose)
        _seeds.seed_all(seed, loop.generators)

    def _require_gradients_used(self, step: OpenStep) -> None:
        state = self._keeper.state
        unused: list[torch.Tensor] = []
        if self._has_foreign or (
            self._owes_update and not self._updated and state.versions() == self._versions
        ):
            unused = self._gradients.slots if state.optimizers or self._has_foreign else []
        elif self._owes_update and step.inner_loops > 0:
            idle = [each for each in state.optimizers.values() if id(each) not in self._updated]
            unused = [p for each in idle for group in each.param_groups for p in group["params"]]
        if any(each.grad is not None and each.grad.to_dense().any() for each in unused):
            refuse(
                "this inner loop would erase gradients that no update has used. For a larger "
                "batch, raise the loader's batch size and give job.steps a micro_batch; if they "
                "are not needed, call zero_grad() before this loop"
            )
        self._has_foreign = False

    def _rehearse(self, step: OpenStep) -> Iterator[Any]:
        """A newcomer compiles, and starts its loader, on a batch whose gradient is dropped."""
        team, loop = self._team, step.loop
        size = loop.batches.size_at(self._keeper.progress.index) or 0
        team.undo = lambda: None
        self._gradients.begin(None)
        tally = Tally((), False)
        for piece in self.pieces(loop, size)[:1]:
            self._pass = _Pass(tally, piece[1] - piece[0], size, True, 0, None)
            yield self.load(step, piece)
        self._pass = team.undo = loop.cut = None
        step.loaded.clear()
        self._gradients.drop()  # The state needs the room.
        team.join(JoinPoint.INNER_LOOP)
        progress = self._keeper.progress
        loop.batches.start(progress.index, lambda _, size: self.pieces(loop, size), progress.data)

    def _run_until_committed(self, step: OpenStep, variables: Values | None) -> Iterator[Any]:
        team, loop, progress = self._team, step.loop, self._keeper.progress
        size = loop.batches.size_at(progress.index) or 0
        buffers = loop.buffers if team.worker or len(self.pieces(loop, size)) > 1 else None
        if buffers:
            buffers.save()
        team.undo = buffers.restore if buffers else lambda: None
        self._versions = self._keeper.state.versions()
        totals = progress.totals[step.inner_loops : step.inner_loops + 1]
        whole = totals[0] if totals and totals[0] > 0 else size
        while True:
            attempt = _Attempt(self, step, buffers)
            try:
                share = self._deal(loop, size)
                pieces = share.pieces
                attempt.begin()
                for index, piece in enumerate(pieces):
                    batch = self.load(step, piece)
                    current = self._pass = _Pass(
                        attempt.tally,
                        piece[1] - piece[0],
                        whole,
                        index + 1 == len(pieces),
                        torch.autograd._get_sequence_nr(),
                        variables,
                    )
                    yield batch
                    self._pass = None
                    self._audit()
                    attempt.end_pass(index, current.inputs, current.is_last)
                attempt.exchange(size, share)
                break
            except _core.Interrupted:
                if team.recover():
                    break
                team.undo()
                step.loaded.clear()
            except _core.Mismatch:
                raise UsageError(PARTED) from None
        self._conclude(step, attempt, whole, size)

    def load(self, step: OpenStep, piece: Piece) -> Any:
        loop, worker, step.piece = step.loop, self._team.worker, piece
        is_fresh = piece not in step.loaded
        if is_fresh:
            if not loop.batches.seeds_itself:
                self.seed(loop, _seeds.PIECE, piece[0], 0)
            if worker:
                worker.note_activity(Activity.DATA)
            step.loaded[piece] = loop.batches.load(self._keeper.progress.index, piece)
            if worker:
                worker.note_activity(Activity.COMPUTE)
        if not is_fresh or loop.batches.seeds_itself or step.inner_loops > 0:
            self.seed(loop, _seeds.PIECE, piece[0], step.inner_loops)
        return step.loaded[piece]

    def _audit(self) -> None:
        state = self._keeper.state
        versions = state.versions()
        if versions != self._versions and self.line:
            pairs = zip(state.parameters, versions, self._versions, strict=True)
            name = next(name for name, now, before in pairs if now != before)
            refuse(
                f"{name} changes inside an inner loop, whose body may run any number of times; "
                "change it behind that loop, or keep it in a module's buffer",
                _guards.line_text(self.line),
            )
        if self._gradients.was_cleared():
            refuse_inside("zero_grad()")

    def _conclude(self, step: OpenStep, attempt: _Attempt, whole: float, size: int) -> None:
        team, progress, tally = self._team, self._keeper.progress, attempt.tally
        if attempt.header:
            progress.compiled = attempt.header.take_news() or progress.compiled
            team.step_header = attempt.header
        if attempt.buffers:
            attempt.buffers.take_kept()
        team.undo = None
        if attempt.header and attempt.header.bequeaths:
            self.succession.share()
        is_finite = not tally.total or (math.isfinite(tally.loss) and not tally.overflowed)
        self._gradients.give(tally.used, whole / (tally.total or whole), tally.overflowed)
        has_scaler = any(each.is_enabled() for each in self._scalers)
        if not is_finite and not has_scaler:
            self._gradients.drop()
            if attempt.buffers:
                attempt.buffers.restore()
        at = step.inner_loops
        known = tally.total if tally.counted else 0.0
        if progress.totals[at : at + 1] != (known,):
            progress.totals = (*progress.totals[:at], known, *progress.totals[at + 1 :])
        progress.metrics = tally.names
        step.loss, step.metrics, step.workers = tally.loss, tally.metrics, attempt.size
        step.count = tally.total
        step.samples = size if step.loop.batches.has_samples else round(known)
        step.skipped = step.skipped or not (is_finite or (math.isfinite(tally.loss) and has_scaler))
        self._updated.clear()
        self._owes_update = is_finite and not has_scaler
        if not self._keeper.state.optimizers:
            self._keeper.note_update()
        if step.skipped and progress.skipped_in_a_row + 1 >= team.max_skipped:
            raise TrainingError(
                f"the loss was not finite for {team.max_skipped} steps in a row; lower the "
                "learning rate, check the data, or raise job.max-skipped"
            )

    def count_exchange(self, worker: _core.Worker) -> int:
        """How many the holders have made together, this one included."""
        epoch, count = self._exchanges
        self._exchanges = worker.epoch, count + 1 if epoch == worker.epoch else 1
        return self._exchanges[1]


class _Attempt:
    """One try at an inner loop, with one set of workers."""

    def __init__(self, passes: Passes, step: OpenStep, buffers: Buffers | None) -> None:
        self._passes = passes
        self._team = passes._team
        self._keeper = passes._keeper
        self._gradients = passes._gradients
        self._step = step
        self._overlaps = False
        self._inputs: int | None = None
        self.size = self._team.size
        self.buffers = buffers
        self.tally = Tally(self._keeper.progress.metrics, self._team.shards > 0)
        self.header: Header | None = None

    def begin(self) -> None:
        team, worker, batches = self._team, self._team.worker, self._step.loop.batches
        if self._step.notes is not None:
            self._step.notes = []
        if worker:
            worker.note_inner_loop(True)
            team.use_stream()
            team.roll_call()
            self.header = Header(
                worker,
                self._keeper,
                f"inner loop {self._step.inner_loops}",
                batches=batches,
                flag=self._step.is_checked and _has_compiled(),
                bequeaths=self._passes.succession.is_due(),
            )
            team.keep(self)
            worker.begin_passes()
        self._overlaps = self._gradients.begin(worker if self.size > 1 else None)
        if self.header and self._overlaps:
            self.header.start()

    def end_pass(self, index: int, inputs: int | None, is_last: bool) -> None:
        if index == 0:
            self._inputs = -1 - self._team.rank if inputs is None else inputs
        if self.buffers:
            if index == 0:
                self.buffers.keep()
            if not is_last:
                self.buffers.restore()
        if self.size > 1:
            self._team.check()

    def exchange(self, size: int, share: _Share) -> None:
        team, worker, gradients = self._team, self._team.worker, self._gradients
        self.tally.close(gradients.filled, gradients.overflowed)
        if not worker or not self.header:
            gradients.start_rest()
            self.tally.read(team, together=False)
            self._gather_notes()
            return
        count = self._passes.count_exchange(worker)
        comparison = None
        if self.size > 1 and _comparison.is_due(count):
            comparison = _comparison.Comparison(self._keeper.state, count > 1, self._inputs)
            team.keep(comparison)
        worker.note_activity(Activity.WAITING)
        if not self._overlaps:
            self.header.start()
        gradients.start_rest()
        worker.start_reduce(memory_of_cells(self.tally.cells), False)
        for row in self.buffers.rows if self.buffers else ():
            worker.start_broadcast(_files.memory_of(row), share.first_rank)
        if comparison:
            worker.start_reduce(memory_of_cells(comparison.cells), True)
        worker.wait()
        self.header.require_agreement()
        if comparison and self._passes.line:
            draws = not self._step.loop.batches.has_samples and size > 1
            several = draws and self._keeper.progress.step < 2
            comparison.require_sound(several, _guards.line_text(self._passes.line))
        self.tally.read(team, together=True)
        self._gather_notes()
        if share.units:
            worker.end_passes(*share.units)
        gradients.in_use = True
        team.commit()
        worker.note_activity(Activity.COMPUTE)
        worker.note_inner_loop(False)

    def _gather_notes(self) -> None:
        if self._step.notes is not None:
            self._step.notes = self._team.gather_values(self._step.notes)


def _detached(value: Any) -> Any:
    return value.detach() if isinstance(value, torch.Tensor) else value


def _has_compiled() -> bool:
    dynamo = sys.modules.get("torch._dynamo.utils")
    return dynamo is not None and dynamo.counters["stats"]["unique_graphs"] > 0
