"""Lightning's validation and test loops, with their batches shared out where that is safe."""

from __future__ import annotations

import functools
from typing import Any

import torch
from lightning.pytorch.loops import _EvaluationLoop, evaluation_loop
from lightning.pytorch.trainer import call
from lightning.pytorch.utilities.data import extract_batch_size
from lightning.pytorch.utilities.signature_utils import is_param_in_hook_signature

from troupe import _bytecode, _codec, _lightning_batches, _sharing
from troupe._lightning_batches import Fetcher
from troupe._lightning_effects import Effects, Recorder
from troupe._trainers import replaced

# What a step could use to reach a run's files, or the batches that other workers have had.
_OUT_OF_REACH = {"trainer", "logger", "loggers", "compute", "global_rank", "local_rank"}


class EvaluationLoop(_EvaluationLoop):  # type: ignore[misc]
    """Either all workers evaluate everything, or each some batches whose effects all replay."""

    _effects: dict[tuple[int, int], Effects] | None = None

    @property
    def _stage_name(self) -> str:
        return "test" if self.trainer.testing else "validation"

    def run(self) -> Any:
        try:
            return super().run()
        except BaseException:
            # The last whole step may yet be saved.
            self._module_mode.restore(self.trainer.lightning_module)
            raise

    def _can_share(self) -> bool:
        trainer, course, stage = self.trainer, self.trainer.strategy._together, self._stage_name
        module, hooks = trainer.lightning_module, _lightning_batches.users_hooks
        return bool(
            course
            and course.team.worker
            and self._is_sequential
            and all(type(x) is torch.utils.data.DataLoader for x in self._combined_loader.flattened)
            and not is_param_in_hook_signature(
                getattr(module, f"{stage}_step"), "dataloader_iter", explicit=True
            )
            and not any(hooks(trainer, f"on_{stage}_batch_start"))
            and not any(hooks(trainer, f"on_{stage}_batch_end"))
            and _bytecode.only_appends(module, f"{stage}_step", _OUT_OF_REACH)
        )

    def reset(self) -> None:
        self._effects = {} if self._can_share() else None
        select = evaluation_loop._select_data_fetcher if self._effects is None else Fetcher
        with replaced(evaluation_loop, "_select_data_fetcher", select):
            super().reset()

    def on_run_start(self) -> None:
        super().on_run_start()
        if self._effects is None:
            return
        course = self.trainer.strategy._together
        for at, loader in enumerate(self._combined_loader.flattened):
            compute = functools.partial(self._record, at)
            results = _sharing.map_batches(course, compute, loader, self.max_batches[at])
            self._effects |= {(index, at): each for index, each in enumerate(results)}
        if None in self._effects.values():
            self._effects = None
            super().reset()
            return
        self._data_fetcher.waiting = [
            (_lightning_batches.placeholder(each["samples"]), *key)
            for key, each in reversed(self._effects.items())
        ]

    def _record(self, loader: int, index: int, batch: Any) -> Effects | None:
        """None if the step has kept what cannot be sent."""
        trainer, name = self.trainer, f"{self._stage_name}_step"
        recorder: Recorder = trainer.strategy.recorder
        with recorder.recording(1) as effects:
            batch = _lightning_batches.to_device(trainer, batch, loader)
            given = self._build_kwargs(batch, index, loader if self.num_dataloaders > 1 else None)
            arguments = self._build_step_args_from_hook_kwargs(given, name)
            call._call_strategy_hook(trainer, name, *arguments)
        logs = (entry for _, _, entry in effects["logs"])
        if any(not isinstance(x, str) and not options.get("batch_size") for x, options in logs):
            effects["samples"] = extract_batch_size(batch)
        try:
            _codec.encode(recorder.close(effects), "", {})
        except _codec.NotEncodable:
            return None
        return effects

    def _evaluation_step(self, batch: Any, index: int, loader: int, iterator: Any) -> None:
        if self._effects is None:
            super()._evaluation_step(batch, index, loader, iterator)
            return
        strategy, effects = self.trainer.strategy, self._effects.pop((index, loader))
        name = f"{self._stage_name}_step"
        with (
            _lightning_batches.sparing_placeholders(self.trainer),
            replaced(strategy, name, lambda *_: strategy.recorder.replay([effects])),
        ):
            super()._evaluation_step(batch, index, loader, iterator)
