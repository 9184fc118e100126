"""Hugging Face's `Trainer` as a job of troupe: `from troupe.transformers import Trainer`."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import transformers
from transformers.integrations.integration_utils import TensorBoardCallback, default_logdir
from transformers.trainer_utils import get_last_checkpoint

from troupe import _global_batch, _sharing
from troupe._guards import refuse
from troupe._trainers import log_numbers, refuse_feature, replaced, require_methods
from troupe._transformers_epochs import Epochs
from troupe._transformers_state import TrainerState, is_built_in
from troupe.job import Job

__all__ = ["Trainer"]

# What is overridden or called here and is not public, with the parameters that are relied on.
_RELIED_ON = {
    "_inner_training_loop": ("resume_from_checkpoint",),
    "_prepare_for_training": (),
    "_run_epoch": (
        *("model", "train_dataloader", "steps_in_epoch", "num_update_steps_per_epoch", "trial"),
        *("ignore_keys_for_eval", "start_time", "resume_from_checkpoint"),
    ),
    "_get_num_items_in_batch": ("batch_samples", "device"),
    "_track_num_input_tokens": ("inputs",),
    "_clip_grad_norm": ("model",),
    "_get_grad_norm": ("model", "grad_norm"),
    "_maybe_log_save_evaluate": ("tr_loss", "grad_norm", "start_time", "learning_rate"),
    "_save_checkpoint": (),
    "_load_best_model": (),
    "_load_from_checkpoint": (),
    "_finalize_training": (),
    "_evaluate": (),
}
_NOT_POSSIBLE = {
    "deepspeed": "DeepSpeed",
    "fsdp": "FSDP",
    "parallelism_config": "parallelism_config",
    "auto_find_batch_size": "auto_find_batch_size",
    "enable_jit_checkpoint": "enable_jit_checkpoint",
}


class Trainer(transformers.Trainer):  # type: ignore[misc]
    """`transformers.Trainer`, whose `train` goes on in place when workers die or join.

    The global batch is what the same arguments give under torchrun with the job's first number of
    workers, and it then stays.
    """

    _job: Job | None = None

    def __init__(self, model: Any = None, args: Any = None, *more: Any, **options: Any) -> None:
        require_methods(transformers.Trainer, _RELIED_ON, "transformers==5.27.1")
        args = args or transformers.TrainingArguments("tmp_trainer")
        for name, what in _NOT_POSSIBLE.items():
            if getattr(args, name, None):
                refuse_feature(what)
        if "lomo" in str(args.optim).lower() or "layerwise" in str(args.optim).lower():
            refuse_feature("an optimizer that updates during backward")
        if args.world_size > 1:
            refuse("troupe's Trainer starts its own workers; use `troupe run`, not torchrun")
        args._n_gpu = min(args.n_gpu, 1)  # The other workers' are in sight too.
        super().__init__(model, args, *more, **options)

    # Training.

    def train(self, resume_from_checkpoint: Any = None, *more: Any, **options: Any) -> Any:
        """As `transformers.Trainer.train`. The job's own state wins over a checkpoint's."""
        # The folder may be long gone when a new worker starts.
        self._resumes_from = resume_from_checkpoint
        return super().train(None, *more, **options)

    def _load_first_checkpoint(self) -> Any:
        folder = self._resumes_from
        if folder is True:
            folder = get_last_checkpoint(self.args.output_dir) or refuse(
                f"resume_from_checkpoint has found no checkpoint in {self.args.output_dir}"
            )
        self._load_from_checkpoint(folder)
        return folder

    def _inner_training_loop(self, **given: Any) -> Any:
        if type(self)._run_epoch is not Trainer._run_epoch or self.is_model_parallel:
            refuse_feature("a model on several devices, or a subclass's own _run_epoch")
        callbacks = self.callback_handler.callbacks
        for each in callbacks:
            if isinstance(each, TensorBoardCallback) and each.logging_dir is None:
                each.logging_dir = os.path.join(self.args.output_dir, default_logdir())
        self._kept = TrainerState(self)
        job = self._job = Job(model=self.model, trainer=self._kept)
        transformers.set_seed(self.args.seed)  # The order of the samples follows from it.
        self._has_begun = False
        job.on_leader(self._begin_to_lead)
        if self._resumes_from and not job._course.is_catching_up:
            given["resume_from_checkpoint"] = self._load_first_checkpoint()
        return super()._inner_training_loop(**given)

    def set_initial_training_values(self, args: Any, dataloader: Any) -> Any:
        own = getattr(dataloader, "base_dataloader", dataloader)
        joined = _global_batch.joined(own, self._kept.workers, 1)
        return super().set_initial_training_values(args, joined)

    def get_total_train_batch_size(self, args: Any) -> int:
        workers = self._kept.workers if self._job else 1
        return int(super().get_total_train_batch_size(args) * workers)

    def _prepare_for_training(self, *given: Any, **options: Any) -> Any:
        prepared = super()._prepare_for_training(*given, **options)
        keeper = self._require_job()._course.keeper
        keeper.state.add("optimizer", getattr(self.optimizer, "optimizer", self.optimizer))
        keeper.state.add("scheduler", self.lr_scheduler)
        if self.accelerator.scaler is not None:
            keeper.state.add("scaler", self.accelerator.scaler)
        keeper.apply()
        return prepared

    def _run_epoch(self, **given: Any) -> None:
        """Runs all epochs, since a new worker starts at the current one."""
        self._has_begun = True
        Epochs(self, self._require_job(), self._kept.workers, given).run()

    def _evaluate(self, *given: Any, **options: Any) -> Any:
        # With eval_on_start, a new worker would log the job's later weights as the first.
        if self._job and self._job._course.is_catching_up:
            return None
        return super()._evaluate(*given, **options)

    def _require_job(self) -> Job:
        return self._job or refuse("this belongs inside Trainer.train")

    # The leader.

    def is_world_process_zero(self) -> bool:
        return self._job is None or bool(self._job.leader)

    def is_local_process_zero(self) -> bool:
        return self.is_world_process_zero()

    def _begin_to_lead(self) -> None:
        state = self.state
        state.is_world_process_zero = state.is_local_process_zero = True
        opens = self._has_begun and self.is_in_train
        for callback in filter(is_built_in, self.callback_handler.callbacks) if opens else ():
            callback.on_train_begin(
                self.args, state, self.control, model=self.model, processing_class=None
            )

    def _once(self, function: Callable[[], Any]) -> Any:
        return _sharing.run_once(self._require_job()._course, function, remembers=False)

    def _save_checkpoint(self, *given: Any, **options: Any) -> None:
        def save() -> tuple[Any, Any]:
            with replaced(self, "is_world_process_zero", lambda: True):
                super(Trainer, self)._save_checkpoint(*given, **options)
            return self.state.best_model_checkpoint, self.state.stateful_callbacks

        self.store_flos()
        self.state.best_model_checkpoint, self.state.stateful_callbacks = self._once(save)

    def _load_best_model(self) -> None:
        def load() -> Any:
            super(Trainer, self)._load_best_model()
            return self._require_job()._course.keeper.state.without_base(self.model)

        # Not every node need have the folder.
        self.model.load_state_dict(self._once(load) or {}, strict=False)

    def _finalize_training(self, *given: Any, **options: Any) -> Any:
        if self.is_world_process_zero():
            return super()._finalize_training(*given, **options)
        with replaced(self.args, "save_total_limit", None):  # Or it would delete checkpoints too.
            return super()._finalize_training(*given, **options)

    def save_model(self, *given: Any, **options: Any) -> None:
        """Saves on the leader, and does nothing on the other workers."""
        if self.is_world_process_zero():
            super().save_model(*given, **options)

    def log(self, logs: dict[str, float], *given: Any, **options: Any) -> None:
        super().log(logs, *given, **options)
        if self._job:
            log_numbers(self._job, logs)

    # Evaluation.

    def evaluation_loop(self, dataloader: Any, *given: Any, **options: Any) -> Any:
        job = self._job
        if job is None:
            return super().evaluation_loop(dataloader, *given, **options)
        # Else memory must be spared, or a step may do more than return its result.
        is_shared = not (self.args.batch_eval_metrics or self.args.eval_accumulation_steps) and (
            type(self).prediction_step is transformers.Trainer.prediction_step
        )
        predict, shrink = self.prediction_step, self.preprocess_logits_for_metrics
        results: list[Any] = []

        def replay(model: Any, _inputs: Any, *given: Any, **options: Any) -> Any:
            def compute(inputs: Any) -> Any:
                loss, logits, labels = predict(model, inputs, *given, **options)
                shrinks = shrink is not None and logits is not None
                return loss, shrink(logits, labels) if shrinks else logits, labels

            if not results:
                own = getattr(dataloader, "base_dataloader", dataloader)
                results.extend(reversed(job.map(compute, own)))
            return results.pop()

        with (
            replaced(self, "prediction_step", replay if is_shared else predict),
            replaced(self, "preprocess_logits_for_metrics", None if is_shared else shrink),
        ):
            output = super().evaluation_loop(dataloader, *given, **options)
        # All must decide by the very same numbers.
        return output._replace(metrics=self._once(lambda: output.metrics) or output.metrics)
