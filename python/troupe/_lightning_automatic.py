"""Lightning's automatic optimization, with an inner loop in place of forward and backward."""

from __future__ import annotations

from typing import Any

import torch
from lightning.pytorch.loops.optimization.automatic import ClosureResult, _AutomaticOptimization
from lightning.pytorch.trainer import call

from troupe import _lightning_batches
from troupe._lightning_effects import Effects, Recorder, count_of
from troupe._trainers import replaced


def run_training_step(trainer: Any, batch: Any, index: int) -> Any:
    batch = _lightning_batches.to_device(trainer, batch)
    given = trainer.fit_loop.epoch_loop._build_kwargs({}, batch, index)
    return call._call_strategy_hook(trainer, "training_step", *given.values())


def joined_outputs(outputs: list[Any], weights: list[float]) -> Any:
    """What `training_step` would have returned for the whole batch."""
    first = outputs[0]
    if isinstance(first, dict):
        return {key: joined_outputs([each[key] for each in outputs], weights) for key in first}
    if isinstance(first, torch.Tensor) and first.dim() > 0:
        fit = all(each.shape[1:] == first.shape[1:] for each in outputs)
        return torch.cat(outputs) if fit else first
    if isinstance(first, float) or (isinstance(first, torch.Tensor) and first.is_floating_point()):
        return sum(x * weight for x, weight in zip(outputs, weights, strict=True)) / sum(weights)
    return [item for each in outputs for item in each] if isinstance(first, list) else first


class AutomaticOptimization(_AutomaticOptimization):  # type: ignore[misc]
    def run(self, optimizer: Any, batch_idx: int, kwargs: Any) -> dict[str, Any]:
        trainer, loop = self.trainer, self.trainer.fit_loop.epoch_loop
        state = loop.step._course.keeper.state
        loop.require_same_batch()
        if loop.part == 0:
            self._find_gradients(optimizer, batch_idx)
        versions: list[int] | None = state.versions()
        output: dict[str, Any] = {}

        def closure() -> torch.Tensor | None:
            nonlocal versions
            # An optimizer such as L-BFGS asks again, for other weights.
            if versions != state.versions():
                with torch.enable_grad():
                    self._find_gradients(optimizer, batch_idx - loop.part)
            versions = None
            output.update(self._replay(loop.part))
            return output.get("loss")

        if trainer.fit_loop._should_accumulate():
            closure()
        else:
            self._optimizer_step(batch_idx, closure)
        return output

    def _find_gradients(self, optimizer: Any, first_index: int) -> None:
        """Those of all the step's parts."""
        trainer, loop = self.trainer, self.trainer.fit_loop.epoch_loop
        self._on_before_zero_grad(optimizer)
        self._optimizer_zero_grad(first_index, optimizer)
        opened = loop.step._step
        opened.notes = []
        with replaced(trainer.strategy.kept, "is_in_step", True):
            for batch in loop.step:
                part = opened.piece[0] // loop.batch_size
                if part < loop.parts and batch is not None:
                    effects = self.run_micro_batch(batch, first_index + part)
                    opened.notes.append(effects | {"part": part})
        opened.loss *= trainer.accumulate_grad_batches / loop.parts

    def run_micro_batch(self, batch: Any, index: int) -> Effects:
        trainer, loop = self.trainer, self.trainer.fit_loop.epoch_loop
        recorder: Recorder = trainer.strategy.recorder
        start, stop = loop.step._step.piece
        with recorder.recording(stop - start) as effects:
            output = run_training_step(trainer, batch, index)
            result = ClosureResult.from_training_step_output(output)
            if (loss := result.closure_loss) is not None:
                count = count_of(loss)
                effects |= {"loss": loss, "count": stop - start if count is None else count}
                # Accumulated batches weigh the same, also a last one that is smaller.
                first, last = loop.samples_of(start // loop.batch_size)
                loop.step.backward(
                    loss * (loop.parts / trainer.accumulate_grad_batches),
                    effects["count"] * loop.batch_size / (last - first),
                    getattr(trainer.precision_plugin, "scaler", None),
                )
                effects["output"] = result.extra if loop.needs_outputs else {}
        return recorder.close(effects)

    def _replay(self, part: int) -> dict[str, Any]:
        trainer, module = self.trainer, self.trainer.lightning_module
        notes = trainer.fit_loop.epoch_loop.step._step.notes
        own = [each for each in notes if each["part"] == part]
        trainer.strategy.recorder.replay(own)
        counted = [each for each in own if each.get("count")]
        if not counted:
            return {}
        outputs = [each["output"] | {"loss": each["loss"]} for each in counted]
        output: dict[str, Any] = joined_outputs(outputs, [each["count"] for each in counted])
        loss = output["loss"] / trainer.accumulate_grad_batches
        output["loss"] = torch.tensor(loss, dtype=torch.float64, device=module.device)
        plugin = trainer.precision_plugin
        plugin.post_backward(plugin.pre_backward(output["loss"], module), module)
        return output
