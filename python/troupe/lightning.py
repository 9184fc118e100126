"""Lightning's `Trainer` as a job of troupe: `from troupe.lightning import Trainer`."""

from __future__ import annotations

import os
from typing import Any

import lightning.pytorch
from lightning.fabric.plugins.environments import ClusterEnvironment, LightningEnvironment
from lightning.fabric.utilities.apply_func import convert_tensors_to_scalars
from lightning.pytorch import callbacks, loops, strategies
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.utilities import rank_zero_only
from lightning.pytorch.utilities.model_helpers import is_overridden
from lightning.pytorch.utilities.signature_utils import is_param_in_hook_signature

from troupe import _membership
from troupe._guards import refuse
from troupe._lightning_automatic import AutomaticOptimization
from troupe._lightning_evaluation import EvaluationLoop
from troupe._lightning_fit import EpochLoop, FitLoop
from troupe._lightning_manual import ManualOptimization
from troupe._lightning_state import LightningState
from troupe._lightning_strategy import Strategy
from troupe._trainers import log_numbers, refuse_feature, replaced, require_methods

__all__ = ["Trainer"]

# What is overridden or called here and is not public, with the parameters that are relied on.
_RELIED_ON: dict[Any, dict[str, tuple[str, ...]]] = {
    lightning.pytorch.Trainer: {"_run": ("ckpt_path", "weights_only"), "_run_sanity_check": ()},
    loops.fit_loop: {"_request_dataloader": (), "_select_data_fetcher": ()},
    loops._FitLoop: {"setup_data": (), "on_advance_start": (), "on_advance_end": ()},
    loops._TrainingEpochLoop: {
        **dict.fromkeys(("advance", "on_advance_end", "_should_check_val_fx"), ("data_fetcher",)),
        **dict.fromkeys(("_should_accumulate", "_num_ready_batches_reached", "_build_kwargs"), ()),
    },
    loops._EvaluationLoop: {"_evaluation_step": ("batch_idx", "dataloader_idx", "dataloader_iter")},
    loops._AutomaticOptimization: {"run": ("optimizer", "kwargs"), "_optimizer_step": ()},
    loops._ManualOptimization: {"advance": ("kwargs",)},
}
_NOT_POSSIBLE = (
    *(callbacks.StochasticWeightAveraging, callbacks.ModelPruning),
    *(callbacks.BatchSizeFinder, callbacks.LearningRateFinder),
)


def _require_plain(strategy: Any) -> None:
    if isinstance(strategy, str):
        if strategy not in ("auto", "single_device") and not strategy.startswith("ddp"):
            refuse_feature(f"the strategy {strategy}")
    elif type(strategy) not in (strategies.DDPStrategy, strategies.SingleDeviceStrategy):
        refuse_feature(f"the strategy {type(strategy).__name__}")


class Trainer(lightning.pytorch.Trainer):  # type: ignore[misc]
    """`lightning.Trainer`, whose `fit` goes on in place when workers die or join.

    Each worker has one device, whatever `devices` and `num_nodes` say. The global batch is the
    loader's batch times the job's first number of workers, and it then stays.
    """

    def __init__(self, *, strategy: Any = "auto", plugins: Any = None, **options: Any) -> None:
        for owner, methods in _RELIED_ON.items():
            require_methods(owner, methods, "lightning==2.6.6")
        _require_plain(strategy)
        for name in ("sync_batchnorm", "overfit_batches"):
            if options.get(name):
                refuse_feature(name)
        if "TORCHELASTIC_RUN_ID" in os.environ:
            refuse("troupe's Trainer starts its own workers; use `troupe run`, not torchrun")
        given = plugins if isinstance(plugins, list) else [plugins] if plugins else []
        given = [each for each in given if not isinstance(each, ClusterEnvironment)]
        # Tensors of inference mode have no versions, by which troupe sees what has changed.
        options |= {"devices": 1, "num_nodes": 1, "inference_mode": False}
        super().__init__(plugins=[*given, LightningEnvironment()], **options)
        epoch_loop = self.fit_loop.epoch_loop
        for part, kind in (
            (self.strategy, Strategy),
            (self.fit_loop, FitLoop),
            (epoch_loop, EpochLoop),
            (epoch_loop.automatic_optimization, AutomaticOptimization),
            (epoch_loop.manual_optimization, ManualOptimization),
            (epoch_loop.val_loop, EvaluationLoop),
            (self.validate_loop, EvaluationLoop),
            (self.test_loop, EvaluationLoop),
        ):
            part.__class__ = kind
        self.strategy.kept = LightningState(self)
        self._log_plainly = self._logger_connector.log_metrics
        self._logger_connector.log_metrics = self._log_metrics
        if _membership.host:  # Signals are the job's business.
            self._signal_connector.register_signal_handlers = lambda: None

    def _run(self, model: Any, ckpt_path: Any = None, weights_only: bool | None = None) -> Any:
        # Until the job has a leader, no logger makes a folder.
        rank_zero_only.rank = self.global_rank if self.strategy.job else int(bool(_membership.host))
        if self.state.fn != "fit":
            return super()._run(model, ckpt_path, weights_only)
        for each in self.callbacks:
            if isinstance(each, _NOT_POSSIBLE):
                refuse_feature(type(each).__name__)
        if is_overridden("backward", model):
            refuse_feature("a module's own backward")
        if is_param_in_hook_signature(model.training_step, "dataloader_iter", explicit=True):
            refuse_feature("a training_step that takes dataloader_iter")
        if (
            not model.automatic_optimization
            and _membership.host
            and _membership.host.terms["shards"]
        ):
            refuse("job.exact needs automatic optimization, since it cuts a worker's share")
        self.strategy.checkpoint = ckpt_path, weights_only
        return super()._run(model, None, weights_only)

    def _run_sanity_check(self) -> None:
        if not self.lightning_module.automatic_optimization:
            self.fit_loop.epoch_loop.manual_optimization.prepare()
        if not self.strategy.job._course.is_catching_up:
            super()._run_sanity_check()

    @property
    def log_dir(self) -> Any:
        """The folder of the first logger, which any worker may ask for at any time."""
        with replaced(self.strategy, "broadcast", lambda path: path):
            return super().log_dir

    def _log_metrics(self, metrics: dict[str, Any], step: int | None = None) -> None:
        self._log_plainly(metrics, step)
        if not metrics:
            return
        log_numbers(self.strategy.job, convert_tensors_to_scalars(metrics))
        for logger in self.loggers:
            if isinstance(logger, TensorBoardLogger):
                logger.experiment.flush()  # Or a leader's last two minutes would die with it.
