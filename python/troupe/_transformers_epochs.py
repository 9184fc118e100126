"""The epochs and steps of Hugging Face's `Trainer`, on a job."""

from __future__ import annotations

import math
from typing import Any

import torch
from transformers.optimization import GreedyLR

from troupe import _global_batch
from troupe._trainers import replaced
from troupe.job import Job
from troupe.step import Step


class Epochs:
    """The trainer sees what one process would that has the batches of `workers` devices in one."""

    def __init__(self, trainer: Any, job: Job, workers: int, given: dict[str, Any]) -> None:
        """`given` are the arguments of the trainer's `_run_epoch`."""
        self._trainer = trainer
        self._job = job
        self._given = given
        self._repeats = trainer.args.gradient_accumulation_steps
        own = getattr(given["train_dataloader"], "base_dataloader", given["train_dataloader"])
        self._per_device = _global_batch.batch_size_of(own)
        self._batch = self._per_device * workers
        self._loader = _global_batch.joined(own, workers, self._repeats)
        self._grad_norm = self._rate = None

    def run(self) -> None:
        trainer, course, given = self._trainer, self._job._course, self._given
        if given["resume_from_checkpoint"] and not course.is_catching_up:
            epoch, index = divmod(trainer.state.global_step, given["num_update_steps_per_epoch"])
            course.start_at(epoch, index, self._loader.batch_size)
        course.steps_left = lambda: trainer.state.max_steps - trainer.state.global_step
        epochs = course.epochs(
            min(trainer.state.num_train_epochs, 2**31), lambda: trainer.control.should_training_stop
        )
        for count, epoch in enumerate(epochs):
            if count > 0:
                self._tell("on_epoch_begin")
            self._run_epoch(epoch)
        trainer.control.should_training_stop = True

    def _tell(self, event: str) -> None:
        trainer = self._trainer
        hook = getattr(trainer.callback_handler, event)
        trainer.control = hook(trainer.args, trainer.state, trainer.control)

    def _run_epoch(self, epoch: int) -> None:
        trainer, loader = self._trainer, self._loader
        batches = getattr(loader.batch_sampler, "batches", None)
        for owner in (batches, getattr(batches, "sampler", None), loader.dataset):
            if hasattr(owner, "set_epoch"):
                owner.set_epoch(epoch)  # type: ignore[union-attr]
        for step in self._job.steps(loader, self._per_device if self._repeats > 1 else None):
            self._run_step(step, epoch)
            if trainer.control.should_epoch_stop or trainer.control.should_training_stop:
                break
        if self._job._course.keeper.progress.index == 0:
            trainer.control.should_training_stop = True  # There is no data.
        self._tell("on_epoch_end")
        self._log_save_evaluate(epoch)

    def _run_step(self, step: Step, epoch: int) -> None:
        trainer, model = self._trainer, self._given["model"]
        self._tell("on_step_begin")
        trainer.accelerator.gradient_state._set_sync_gradients(True)
        parts = self._find_gradients(step)
        for _ in range(parts - 1):
            self._tell("on_substep_end")
        norm = trainer._clip_grad_norm(model) if trainer.args.max_grad_norm > 0 else None
        self._grad_norm = trainer._get_grad_norm(model, grad_norm=norm)
        self._tell("on_pre_optimizer_step")
        trainer.optimizer.step()
        self._tell("on_optimizer_step")
        self._rate = trainer._get_learning_rate()
        by_metric = (torch.optim.lr_scheduler.ReduceLROnPlateau, GreedyLR)
        if not (
            trainer.accelerator.optimizer_step_was_skipped
            or isinstance(trainer.lr_scheduler, by_metric)
        ):
            trainer.lr_scheduler.step()
        model.zero_grad()
        done = self._job._course.keeper.progress.index * self._repeats + parts
        trainer.state.global_step += 1
        trainer.state.epoch = epoch + done / self._given["steps_in_epoch"]
        self._tell("on_step_end")
        self._log_save_evaluate(epoch)

    def _find_gradients(self, step: Step) -> int:
        """Returns how many batches the one process would have accumulated."""
        trainer, opened = self._trainer, step._step
        for inputs in step:
            self._run_micro_batch(step, inputs)
        loss = step.loss
        if trainer.args.logging_nan_inf_filter and not math.isfinite(loss):
            since = trainer.state.global_step - trainer._globalstep_last_logged
            loss = trainer._tr_loss / (1 + since)
        trainer._tr_loss += loss
        trainer.current_flos += step.metrics.get("_flos", 0) * opened.count
        trainer.state.num_input_tokens_seen += round(step.metrics.get("_tokens", 0) * opened.count)
        return -(-opened.samples // self._batch)

    def _run_micro_batch(self, step: Step, inputs: Any) -> None:
        trainer, opened = self._trainer, step._step
        size = opened.loop.batches.size_at(self._job._course.keeper.progress.index) or 0
        parts = trainer.current_gradient_accumulation_steps = -(-size // self._batch)
        items = trainer._get_num_items_in_batch([inputs], trainer.args.device)
        if items is None:
            # Accumulated batches weigh the same, also a last one that is smaller.
            start, stop = opened.piece
            count = (stop - start) / min(self._batch, size - start + start % self._batch)
        else:
            count = float(items)
        seen = trainer.state.num_input_tokens_seen
        trainer._track_num_input_tokens(inputs)
        tokens, trainer.state.num_input_tokens_seen = (
            trainer.state.num_input_tokens_seen - seen,
            seen,
        )
        sums = {"_flos": float(trainer.floating_point_ops(inputs)), "_tokens": tokens}

        # However a subclass scales its loss, it gives one of `parts` equal terms of the step's.
        def backward(loss: torch.Tensor, **_options: object) -> None:
            means = {name: total / (count or 1) for name, total in sums.items()}
            step.backward(loss * parts, count, trainer.accelerator.scaler, **means)

        with replaced(trainer.accelerator, "backward", backward):
            model = self._given["model"]
            trainer.training_step(model, inputs, None if items is None else items * parts)

    def _log_save_evaluate(self, epoch: int) -> None:
        trainer, given = self._trainer, self._given
        trainer._maybe_log_save_evaluate(
            trainer._tr_loss,
            self._grad_norm,
            given["model"],
            given["trial"],
            epoch,
            given["ignore_keys_for_eval"],
            given["start_time"],
            learning_rate=self._rate,
        )
