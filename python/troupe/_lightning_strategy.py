"""Lightning's strategy for one device, on a job: who leads, saves and decides."""

from __future__ import annotations

import collections
import csv
import os
from typing import Any
from unittest import mock

from lightning.fabric.loggers.csv_logs import _ExperimentWriter
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger
from lightning.pytorch.strategies import SingleDeviceStrategy
from lightning.pytorch.utilities import rank_zero_only
from torchmetrics import Metric

from troupe import _membership, _sharing
from troupe._lightning_effects import Recorder
from troupe._lightning_state import LightningState
from troupe._trainers import refuse_feature
from troupe.job import Job

# A worker has one, also if its script makes another Trainer to test with.
_workers_job: Job | None = None


class Strategy(SingleDeviceStrategy):  # type: ignore[misc]
    job: Job | None = None
    kept: LightningState
    recorder: Recorder
    is_making_loaders = False
    has_new_leader = False
    checkpoint: tuple[Any, ...] = (None, None)
    """What `fit` was given to resume from: a path, and `weights_only`."""

    def model_to_device(self) -> None:
        """The first point at which the module is complete."""
        global _workers_job
        super().model_to_device()
        module = self.lightning_module
        self.recorder = Recorder(module)
        # As a dict, these addresses would be sent to new workers.
        paths = {id(each): x for x, each in module.named_modules() if isinstance(each, Metric)}
        module._metric_attributes = collections.ChainMap(paths)
        trainer, is_fitting = module.trainer, module.trainer.state.fn == "fit"
        if _workers_job is None:
            self.job = self._make_job(trainer)
            _workers_job = self.job if _membership.host else None
        elif is_fitting and (self.job is not _workers_job or self.optimizers):
            refuse_feature("a second call of fit in one job")
        self.job = _workers_job or self.job
        self._follow_leader()
        if trainer.progress_bar_callback and not self.is_global_zero:
            trainer.progress_bar_callback.disable()

    def _make_job(self, trainer: Any) -> Job:
        guessed = self.kept.workers
        for logger in trainer.loggers:
            if isinstance(logger, CSVLogger | TensorBoardLogger):
                _ = logger.version  # It is chosen now, so that all get the leader's.
        job = Job(model=self.lightning_module, trainer=self.kept)
        job._course.keeper.variables.find()
        job._course.team.on_leading.append(self._begin_to_lead)
        if guessed != self.kept.workers:
            trainer.fit_loop._combined_loader = None
        return job

    def setup(self, trainer: Any) -> None:
        super().setup(trainer)
        if self.job is None or trainer.state.fn != "fit":
            return
        course = self.job._course
        parts = {f"optimizer {at}": each for at, each in enumerate(self.optimizers)}
        parts |= {f"scheduler {at}": x.scheduler for at, x in enumerate(self.lr_scheduler_configs)}
        if scaler := getattr(self.precision_plugin, "scaler", None):
            parts["scaler"] = scaler
        for name, each in parts.items():
            course.keeper.state.add(name, each)
        course.keeper.apply()
        # The file may be long gone when a new worker starts.
        if self.checkpoint[0] and not course.is_catching_up:
            trainer._checkpoint_connector._restore_modules_and_callbacks(*self.checkpoint)

    # The leader.

    @property
    def is_global_zero(self) -> bool:
        return self.job is None or bool(self.job.leader)

    @property
    def global_rank(self) -> int:
        """Every worker must make the same loaders."""
        return 0 if self.is_making_loaders or self.is_global_zero else 1

    local_rank = global_rank

    def _begin_to_lead(self) -> None:
        self.has_new_leader = True
        self._follow_leader()

    def _follow_leader(self) -> None:
        rank_zero_only.rank = self.global_rank
        carries_on = self.job is not None and self.job._course.keeper.progress.step > 0
        for logger in self.lightning_module.trainer.loggers if self.is_global_zero else ():
            if isinstance(logger, CSVLogger | TensorBoardLogger) and carries_on:
                _reopen(logger)

    # What all must agree on.

    @property
    def _together(self) -> Any:
        """The job's course, unless this worker is on its own."""
        course = self.job._course if self.job else None
        is_alone = not course or course.is_catching_up or self.lightning_module.trainer.interrupted
        return None if is_alone else course

    def broadcast(self, obj: Any, src: int = 0) -> Any:
        course = self._together
        return _sharing.run_once(course, lambda: obj, remembers=False) if course else obj

    def reduce_boolean_decision(self, decision: bool, all: bool = True) -> bool:
        course = self._together
        decisions = _sharing.collect(course, bool(decision)) if course else [decision]
        return False not in decisions if all else True in decisions

    def save_checkpoint(self, checkpoint: Any, filepath: Any, storage_options: Any = None) -> None:
        def save() -> None:
            self.checkpoint_io.save_checkpoint(checkpoint, filepath, storage_options)

        if course := self._together:
            _sharing.run_once(course, save, remembers=False)
        elif self.is_global_zero:
            save()


def _reopen(logger: Any) -> None:
    """In the folder of the job's run, with what earlier leaders have written there."""
    logger._experiment = None
    file = os.path.join(logger.log_dir, _ExperimentWriter.NAME_METRICS_FILE)
    if isinstance(logger, CSVLogger) and os.path.exists(file):
        deleting = mock.patch.object(_ExperimentWriter, "_check_log_dir_exists")
        with deleting, open(file, newline="") as lines:
            logger.experiment.metrics_keys = next(csv.reader(lines), [])
