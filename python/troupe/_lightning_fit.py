"""Lightning's loops over epochs and batches, on a job.

Lightning's batch is that of all the job's first workers together. A step of the job is one update
of the weights, so it has as many such batches as are accumulated. Those are its parts.
"""

from __future__ import annotations

import contextlib
import math
from typing import Any

import torch
from lightning.pytorch.loops import _FitLoop, _TrainingEpochLoop, fit_loop
from lightning.pytorch.loops.loop import _Loop

from troupe import _global_batch, _lightning_batches, _values
from troupe._guards import refuse
from troupe._lightning_batches import Fetcher
from troupe._trainers import refuse_feature, replaced
from troupe.step import Step

_MOST_EPOCHS = 2**31


class FitLoop(_FitLoop):  # type: ignore[misc]
    own_loader: Any = None
    """As the script has made it, for one device."""

    def setup_data(self) -> None:
        strategy, request = self.trainer.strategy, fit_loop._request_dataloader

        def request_joined(source: Any) -> Any:
            with replaced(strategy, "is_making_loaders", True):
                self.own_loader = request(source)
            if not isinstance(self.own_loader, torch.utils.data.DataLoader):
                refuse_feature("training data that is not one DataLoader")
            return _global_batch.joined(self.own_loader, strategy.kept.workers, 1)

        with (
            replaced(fit_loop, "_request_dataloader", request_joined),
            replaced(fit_loop, "_select_data_fetcher", Fetcher),
        ):
            super().setup_data()

    def run(self) -> None:
        course = self.trainer.strategy.job._course
        self.setup_data()
        if self.trainer.ckpt_path and not course.is_catching_up:
            self._go_to_checkpoint()
        if self.skip and not (course.is_catching_up and self.max_batches):
            return
        _Loop.restarting.fset(self, False)
        self.on_iteration_done()
        torch.set_grad_enabled(True)
        self.on_run_start()
        course.steps_left = self._steps_left
        epochs = _MOST_EPOCHS if self.max_epochs == -1 else self.max_epochs
        for _ in course.epochs(epochs, lambda: self.done):
            self.on_advance_start()
            self.advance()
            self.on_advance_end()
        self.on_run_end()

    def _steps_left(self) -> float:
        trainer, repeats = self.trainer, self.trainer.accumulate_grad_batches
        left: float = math.inf if self.max_steps == -1 else self.max_steps - trainer.global_step
        if self.max_epochs == -1 or self.max_batches == math.inf:
            return left
        each = math.ceil(self.max_batches / repeats)
        done = trainer.strategy.job._course.keeper.progress.index
        return min(left, int((self.max_epochs - trainer.current_epoch) * each - done))

    def _go_to_checkpoint(self) -> None:
        """One of Lightning's, which it writes while its counters are in the middle of things."""
        epochs, batches = self.epoch_progress, self.epoch_loop.batch_progress
        index = None
        if epochs.current.started > epochs.current.processed:
            index = math.ceil(batches.current.ready / self.trainer.accumulate_grad_batches)
            self.epoch_loop._batches_that_stepped += batches.total.ready > batches.total.completed
        for each in (epochs.current, epochs.total):
            each.completed = each.processed
        for each in (batches.current, batches.total):
            each.completed = each.ready
        course = self.trainer.strategy.job._course
        course.start_at(epochs.current.processed, index, self.epoch_loop.loader().batch_size)


class EpochLoop(_TrainingEpochLoop):  # type: ignore[misc]
    owes_end = False
    """Whether the last batch's validation is still to come."""
    step: Step
    part = 0
    parts = 1
    batch_size = 1
    """Of a whole part."""
    _made: tuple[Any, int, Any] | None = None

    def loader(self) -> Any:
        """Its batches are steps."""
        trainer, own = self.trainer, self.trainer.fit_loop.own_loader
        repeats, workers = trainer.accumulate_grad_batches, trainer.strategy.kept.workers
        if not self._made or self._made[:2] != (own, repeats):
            joined = _global_batch.joined(own, workers, repeats, trainer.num_training_batches)
            self._made = own, repeats, joined
        self.batch_size = _global_batch.batch_size_of(own) * workers
        return self._made[2]

    def run(self, data_fetcher: Any) -> None:
        trainer, job = self.trainer, self.trainer.strategy.job
        self.reset()
        loader, is_read = self.loader(), _lightning_batches.is_read
        self._needs_batch = is_read(trainer, "on_train_batch_start", 0) or is_read(
            trainer, "on_train_batch_end", 1
        )
        self.needs_outputs = is_read(trainer, "on_train_batch_end", 0)
        accumulates = trainer.accumulate_grad_batches > 1
        micro_batch = self.batch_size // trainer.strategy.kept.workers if accumulates else None
        job._course.between_steps = lambda has_ended: self._end_step(data_fetcher, has_ended)
        for step in job.steps(loader, micro_batch):
            self.step = step
            with contextlib.suppress(StopIteration):  # A hook has ended the epoch.
                self._run_step(data_fetcher)
        job._course.between_steps = None

    def samples_of(self, part: int) -> tuple[int, int]:
        """Its positions in the step."""
        course = self.step._course
        size = self.step._step.loop.batches.size_at(course.keeper.progress.index) or 0
        return part * self.batch_size, min((part + 1) * self.batch_size, size)

    def _run_step(self, fetcher: Any) -> None:
        trainer, course, opened = self.trainer, self.step._course, self.step._step
        self.part, self.parts = 0, 1
        for batch in course.passes.pass_head(opened):
            self.automatic_optimization.run_micro_batch(batch, self.batch_idx + 1)
        self._show_progress()
        size = self.samples_of(trainer.accumulate_grad_batches - 1)[1]
        left = trainer.num_training_batches - self.batch_progress.current.ready
        self.parts = min(math.ceil(size / self.batch_size), left)
        for part in range(self.parts):
            if part > 0:
                self.on_advance_end(fetcher)
            self.part, fetcher.is_last = part, part + 1 == left
            self._advance(fetcher, self.samples_of(part))
        self.owes_end = True

    def _advance(self, fetcher: Any, samples: tuple[int, int]) -> None:
        trainer, course, opened = self.trainer, self.step._course, self.step._step
        batch = _lightning_batches.placeholder(samples[1] - samples[0])
        if self._needs_batch:
            batch = _lightning_batches.to_device(trainer, course.passes.load(opened, samples))
            del opened.loaded[samples]
        self._watched = (batch, _values.digest(batch)) if opened.is_checked else None
        fetcher.waiting = [(batch, 0, 0)]
        with _lightning_batches.sparing_placeholders(trainer):
            self.advance(fetcher)

    def require_same_batch(self) -> None:
        if self._watched and _values.digest(self._watched[0]) != self._watched[1]:
            refuse(
                "on_train_batch_start changes the batch, of which each worker loads its own part; "
                "change it in on_after_batch_transfer or in training_step"
            )

    def _end_step(self, fetcher: Any, has_ended: bool) -> bool:
        """Returns whether the epoch has ended."""
        if has_ended and not self._num_ready_batches_reached():
            self.batch_progress.is_last_batch = True  # A stream tells only now.
            self.update_lr_schedulers("epoch", update_plateau_schedulers=False)
        if self.owes_end:
            self.part = self.parts = 0
            self.on_advance_end(fetcher)
            self.owes_end = False
        return has_ended or bool(self.done)

    def _should_accumulate(self) -> bool:
        return self.part + 1 < self.parts

    def _should_check_val_fx(self, fetcher: Any) -> bool:
        trainer, course = self.trainer, self.trainer.strategy.job._course
        is_due = bool(super()._should_check_val_fx(fetcher))
        if trainer._val_check_time_interval is not None:
            is_due = trainer.strategy.broadcast(is_due)
        if is_due and not course.open:
            course.keeper.snapshot(thorough=True)  # So that a bug in validation loses no step.
        return is_due

    def _show_progress(self) -> None:
        trainer, bar = self.trainer, self.trainer.progress_bar_callback
        if trainer.strategy.has_new_leader and bar:
            bar.enable()
            bar.on_train_start(trainer, trainer.lightning_module)
            bar.on_train_epoch_start(trainer, trainer.lightning_module)
        trainer.strategy.has_new_leader = False
