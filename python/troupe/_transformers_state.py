"""What a new worker needs of Hugging Face's `Trainer`, beside the model and the optimizer."""

from __future__ import annotations

from typing import Any

import torch
from transformers.trainer_callback import ExportableState

from troupe._trainers import KeptAttributes, Owners

_COUNTERS = (
    *("_total_loss_scalar", "_globalstep_last_logged", "current_flos"),
    *("_initial_global_step", "_initial_num_input_tokens_seen"),
)
_OF_THIS_WORKER = ("is_local_process_zero", "is_world_process_zero")


def is_built_in(callback: object) -> bool:
    return type(callback).__module__.startswith("transformers.")


class TrainerState(KeptAttributes):
    def _owners(self) -> Owners:
        trainer = self._trainer
        owners: Owners = {
            "trainer": (trainer, _COUNTERS),
            "state": (trainer.state, vars(trainer.state).keys() - _OF_THIS_WORKER),
            "control": (trainer.control, vars(trainer.control)),
        }
        for callback in trainer.callback_handler.callbacks:
            name = type(callback).__name__
            while name in owners:
                name += "'"
            # Those that report have a connection or a file, which each leader opens anew.
            reports = is_built_in(callback) and not isinstance(callback, ExportableState)
            owners[name] = callback, ("logging_dir",) if reports else vars(callback)
        return owners

    def state_dict(self) -> dict[str, Any]:
        # As a tensor it would change in place, and so keep the last whole step from being saved.
        return super().state_dict() | {"loss": float(getattr(self._trainer, "_tr_loss", 0))}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        super().load_state_dict(saved)
        self._trainer._tr_loss = torch.tensor(saved["loss"], device=self._trainer.args.device)
