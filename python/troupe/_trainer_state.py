"""What a new worker needs of Hugging Face's `Trainer`, beside the model and the optimizer."""

from __future__ import annotations

from typing import Any

import torch
from transformers.trainer_callback import ExportableState

from troupe import _codec, _values

_COUNTERS = (
    *("_tr_loss", "_total_loss_scalar", "_globalstep_last_logged", "current_flos"),
    *("_initial_global_step", "_initial_num_input_tokens_seen"),
)
_OF_THIS_WORKER = ("is_local_process_zero", "is_world_process_zero")


def is_built_in(callback: object) -> bool:
    return type(callback).__module__.startswith("transformers.")


class TrainerState:
    def __init__(self, trainer: Any, workers: int) -> None:
        self._trainer = trainer
        self.workers = workers
        """How many the job began with, which sets the global batch."""
        self._plain: dict[tuple[str, str, type], bool] = {}

    def _owners(self) -> dict[str, tuple[Any, Any]]:
        """By a name: each object, and which of its attributes count."""
        trainer = self._trainer
        owners = {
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

    def _is_plain(self, owner: str, name: str, value: object) -> bool:
        key = owner, name, type(value)
        if key not in self._plain or (owner != "state" and isinstance(value, list | dict)):
            try:
                _codec.encode(value[:1] if type(value) is list else value, "", {})
                self._plain[key] = True
            except _codec.NotEncodable:
                self._plain[key] = False
        return self._plain[key]

    def state_dict(self) -> dict[str, Any]:
        owners = {
            key: {
                name: vars(owner)[name]
                for name in sorted(names)
                if name in vars(owner) and self._is_plain(key, name, vars(owner)[name])
            }
            for key, (owner, names) in self._owners().items()
        }
        # As a tensor it would change in place, and so keep the last whole step from being saved.
        if "_tr_loss" in owners["trainer"]:
            owners["trainer"]["_tr_loss"] = float(self._trainer._tr_loss)
        return {"workers": self.workers, "owners": owners}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self.workers = saved["workers"]
        for key, (owner, _) in self._owners().items():
            for name, value in saved["owners"].get(key, {}).items():
                if name == "_tr_loss":
                    value = torch.tensor(value, device=self._trainer.args.device)
                elif not self._is_plain(key, name, vars(owner).get(name)):
                    continue
                if not _values.refill(vars(owner).get(name), value):
                    setattr(owner, name, value)
