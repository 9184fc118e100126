"""What a new worker needs of Lightning's `Trainer`, beside the module and the optimizers."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import torch
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.loops.loop import _Loop
from lightning.pytorch.loops.progress import _BaseProgress
from torchmetrics import Metric

from troupe._trainers import KeptAttributes, Owners

_OF_LOOPS = (
    *("_batches_that_stepped", "_seen_batches_per_dataloader", "owes_end"),
    *("_last_train_dl_reload_epoch", "_last_val_dl_reload_epoch"),
)
_OF_CONNECTOR = (
    *("_progress_bar_metrics", "_logged_metrics", "_callback_metrics"),
    *("_current_fx", "_first_loop_iter"),
)
_OF_THIS_WORKER = ("_last_time_checked", "_start_time", "_end_time")
_LOG_OPTIONS = ("prog_bar", "logger", "on_step", "on_epoch", "metric_attribute")
_OF_RESULTS = ("value", "cumulated_batch_size", "_forward_cache", "has_reset", "_update_count")


def _loops_and_counters(owner: Any, path: str) -> Iterator[tuple[str, tuple[Any, Any]]]:
    yield path, (owner, _OF_LOOPS if isinstance(owner, _Loop) else tuple(vars(owner)))
    for name, each in vars(owner).items():
        if isinstance(each, _Loop | _BaseProgress):
            yield from _loops_and_counters(each, f"{path}.{name}")


class LightningState(KeptAttributes):
    def __init__(self, trainer: Any) -> None:
        super().__init__(trainer)
        self.is_in_step = False
        self._of_callbacks: dict[str, Any] = {}

    @functools.cached_property
    def _fixed_owners(self) -> Owners:
        trainer = self._trainer
        return {
            "trainer": (trainer, ("should_stop", "accumulate_grad_batches")),
            "connector": (trainer._logger_connector, _OF_CONNECTOR),
            **dict(_loops_and_counters(trainer.fit_loop, "fit_loop")),
        }

    def _callbacks(self) -> dict[str, Any]:
        callbacks = [each for each in self._trainer.callbacks if not isinstance(each, ProgressBar)]
        return {f"{type(each).__name__} {index}": each for index, each in enumerate(callbacks)}

    def _modules(self) -> dict[str, Any]:
        """Those that callbacks have, such as an average of the weights."""
        return {
            f"{key}.{name}": value
            for key, callback in self._callbacks().items()
            for name, value in vars(callback).items()
            if isinstance(value, torch.nn.Module) and value is not self._trainer.lightning_module
        }

    def _owners(self) -> Owners:
        owners = dict(self._fixed_owners)
        for index, logger in enumerate(self._trainer.loggers):
            owners[f"logger {index}"] = logger, ("_version",)
        for key, callback in self._callbacks().items():
            owners[key] = callback, vars(callback).keys() - _OF_THIS_WORKER
        for key, module in self._modules().items():
            for path, part in module.named_modules(prefix=key):
                if isinstance(part, Metric):
                    owners[path] = part, (*part._defaults, "_update_count", "_computed")
        return owners

    def state_dict(self) -> dict[str, Any]:
        # A timer's changes all the time, which inside an inner loop would be taken for a fault.
        if not self.is_in_step:
            contents = {key: each.state_dict() for key, each in self._callbacks().items()}
            self._of_callbacks = {
                key: each
                for key, each in contents.items()
                if self._is_plain(key, "", each) and each
            } | {key: each.state_dict() for key, each in self._modules().items()}
        module = self._trainer.lightning_module
        # They may add up over steps.
        parameters = () if module.automatic_optimization else module.named_parameters()
        return super().state_dict() | {
            "callbacks": self._of_callbacks,
            "results": [_result_state(each) for each in self._results.values()],
            "gradients": {name: each.grad for name, each in parameters if each.grad is not None},
        }

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        super().load_state_dict(saved)
        for key, each in (self._callbacks() | self._modules()).items():
            if key in saved["callbacks"]:
                each.load_state_dict(saved["callbacks"][key])
        self._results.clear()
        for each in saved["results"]:
            self._restore_result(*each)
        for name, each in self._trainer.lightning_module.named_parameters():
            each.grad = saved["gradients"].get(name)

    @property
    def _results(self) -> Any:
        """What training has logged in this epoch."""
        return self._trainer.fit_loop.epoch_loop._results

    def _restore_result(self, options: dict[str, Any], attributes: dict[str, Any]) -> None:
        trainer, path = self._trainer, options["metric_attribute"]
        value = trainer.lightning_module.get_submodule(path) if path else torch.zeros(())
        self._results.log(value=value, sync_dist_fn=trainer.strategy.reduce, **options)
        vars(self._results[f"{options['fx']}.{options['name']}"]).update(attributes)


def _result_state(result: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    meta = result.meta
    names = ("fx", "name", "enable_graph", "add_dataloader_idx", *_LOG_OPTIONS)
    options = {name: getattr(meta, name) for name in names}
    options |= {"reduce_fx": meta.reduce_fx.__name__, "rank_zero_only": meta.sync.rank_zero_only}
    own = vars(result)
    return options, {x: own[x] for x in _OF_RESULTS if x in own and not isinstance(own[x], Metric)}
