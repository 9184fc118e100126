"""Lightning's manual optimization, in which `training_step` itself changes the weights.

Each worker runs it once, on its whole share, and every `manual_backward` is an exchange. The whole
step is one operation, so a failure takes it back to a copy of the state.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from lightning.pytorch.loops.optimization.manual import ManualResult, _ManualOptimization

from troupe import _comparison, _files, _seeds
from troupe._codec import Tensors
from troupe._course import Course
from troupe._gradients import Gradients
from troupe._guards import refuse
from troupe._header import Header
from troupe._keeper import Keeper
from troupe._lightning_automatic import joined_outputs, run_training_step
from troupe._lightning_effects import count_of
from troupe._state import NamedState
from troupe._tally import Tally
from troupe._team import memory_of_cells
from troupe._trainers import replaced


def _undoing(keeper: Keeper) -> Callable[[], None]:
    """Returns what puts the state back as it is now."""
    state, could_save = keeper.state, keeper.can_save()
    live: Tensors = {}
    tree = state.encode(state.light(), live)
    copies = {name: each.clone() for name, each in live.items()}
    # The snapshot refers to the gradients, which must then stay as they are.
    for each in state.parameters.values():
        each.grad = None if each.grad is None else each.grad.clone()

    def undo() -> None:
        state.apply(tree, {name: each.clone() for name, each in copies.items()})
        if could_save:
            keeper.note_undone()

    return undo


class ManualOptimization(_ManualOptimization):  # type: ignore[misc]
    def prepare(self) -> None:
        self._course: Course = self.trainer.strategy.job._course
        course = self._course
        course.passes.in_one_pass, course.can_rehearse = True, False
        self._gradients: dict[tuple[str, ...], Gradients] = {}
        self._is_in_step = self._is_in_backward = False
        for each in course.keeper.state.parameters.values():
            if each.requires_grad:
                each.register_post_accumulate_grad_hook(self._require_manual_backward)

    def _require_manual_backward(self, _parameter: torch.Tensor) -> None:
        if self._is_in_step and not self._is_in_backward:
            refuse("loss.backward() reaches no other worker; write self.manual_backward(loss)")

    def advance(self, kwargs: Any) -> None:
        loop, course = self.trainer.fit_loop.epoch_loop, self._course
        team, opened = course.team, loop.step._step
        loop.require_same_batch()
        if team.shards_optimizer:
            refuse("job.shard-optimizer cannot apply to manual optimization; leave the setting out")
        self._size = loop.samples_of(0)[1]
        self._attempts = 0
        team.undo = _undoing(course.keeper) if team.worker else None
        notes = team.operate(self._attempt)
        team.undo = None
        if self._header:
            self._header.take_news()
            team.step_header = self._header
            if self._header.bequeaths:
                course.passes.succession.share()
        if team.worker and opened.loop.buffers:
            opened.loop.buffers.take_kept()
        team.settle(trusts=True)
        course.passes.seed(opened.loop, _seeds.AFTER_LOOP, 1)
        opened.samples = self._size
        self.trainer.strategy.recorder.replay(notes)
        weights = [each["samples"] for each in notes]
        self._output = joined_outputs([each["output"] for each in notes], weights)

    def _attempt(self) -> list[Any]:
        trainer, course = self.trainer, self._course
        loop, team = trainer.fit_loop.epoch_loop, course.team
        opened, recorder = loop.step._step, trainer.strategy.recorder
        if self._attempts > 0 and team.undo:
            team.undo()
            opened.loaded.clear()
        self._attempts += 1
        self._backwards = 0
        opened.workers, opened.loss = team.size, None
        if team.worker:
            team.worker.note_inner_loop(True)
        # One that has no share must make the same updates, so it runs a batch that weighs nothing.
        pieces = course.passes.pieces(opened.loop, self._size)
        self._samples = sum(stop - start for start, stop in pieces)
        batch = course.passes.load(opened, pieces[0] if pieces else (0, min(self._size, 2)))
        with (
            replaced(self, "_is_in_step", True),
            replaced(trainer.lightning_module, "backward", self._backward),
            recorder.recording(self._samples) as effects,
        ):
            output = run_training_step(trainer, batch, loop.batch_idx)
        effects["output"] = (
            ManualResult.from_training_step_output(output).extra if loop.needs_outputs else {}
        )
        return self._finish([recorder.close(effects)] if pieces else [])

    def _start_header(self, what: str, bequeaths: bool = False) -> Header | None:
        course, opened = self._course, self.trainer.fit_loop.epoch_loop.step._step
        team, keeper, batches = course.team, course.keeper, opened.loop.batches
        if not team.worker:
            return None
        team.use_stream()
        header = Header(
            team.worker,
            keeper,
            f"{what} after {self._backwards} and {self.optim_step_progress.total.completed}",
            batches=batches,
            bequeaths=bequeaths,
        )
        team.keep(header)
        header.start()
        return header

    def _backward(self, loss: torch.Tensor, **options: Any) -> None:
        """Adds the whole batch's gradient to those that there are."""
        team, opened = self._course.team, self.trainer.fit_loop.epoch_loop.step._step
        parameters = self._course.keeper.state.parameters
        trainable = {name: each for name, each in parameters.items() if each.requires_grad}
        if (key := tuple(trainable)) not in self._gradients:
            self._gradients[key] = Gradients(NamedState(trainable), False, lambda: None)
        gradients, earlier = self._gradients[key], [each.grad for each in trainable.values()]
        tokens = count_of(loss)
        count = self._samples if tokens is None or not self._samples else tokens
        header = self._start_header("backward")
        gradients.begin(team.worker if team.size > 1 else None)
        tally = Tally((), False)
        if count:
            tally.add(loss.detach(), count, {})
            with replaced(self, "_is_in_backward", True):
                gradients.backward(loss, count / self._size, True, **options)
        tally.close(gradients.filled, False)
        gradients.start_rest()
        if header and team.worker:
            team.keep(tally)
            team.worker.start_reduce(memory_of_cells(tally.cells), False)
            header.wait()
        tally.read(team, together=False)
        gradients.give(tally.used, self._size / (tally.total or self._size), False)
        for each, before in zip(trainable.values(), earlier, strict=True):
            if each.grad is not None:
                before = each.grad.clone() if before is None else before.add_(each.grad)
            each.grad = before
        self._backwards += 1
        opened.loss = tally.loss if opened.loss is None else opened.loss

    def _finish(self, notes: list[Any]) -> list[Any]:
        course, buffers = self._course, self.trainer.fit_loop.epoch_loop.step._step.loop.buffers
        team, worker = course.team, course.team.worker
        self._header = self._start_header("end", course.passes.succession.is_due())
        if self._header and worker:
            comparison = None
            if team.size > 1 and _comparison.is_due(course.passes.count_exchange(worker)):
                team.keep(comparison := _comparison.Comparison(course.keeper.state, True, None))
                worker.start_reduce(memory_of_cells(comparison.cells), True)
            if buffers:
                buffers.save()
                buffers.keep()
                for row in buffers.rows:
                    worker.start_broadcast(_files.memory_of(row), 0)
            self._header.wait()
            if comparison:
                comparison.require_sound(False, "")
            worker.note_inner_loop(False)
        return team.gather_values(notes)
