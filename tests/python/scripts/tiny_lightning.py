"""A tiny classifier for Lightning: tiny_lightning.py OPTIONS-AS-JSON

Outside a job it takes the plain Trainer, with the batches of `workers` devices in one.
"""

import json
import os
import sys
import time
from collections.abc import Iterator
from typing import Any

import lightning
import torch
import torchmetrics
from lightning.pytorch import callbacks, loggers
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader
from toy import IN_JOB, die, fires, keep, make_model, make_samples, note, pace

import troupe.lightning
from troupe import _membership

Trainer = troupe.lightning.Trainer if IN_JOB else lightning.Trainer
options = json.loads(sys.argv[1])


class Stream(torch.utils.data.IterableDataset):  # type: ignore[misc]
    def __iter__(self) -> Iterator[Any]:
        return iter(make_samples(41))


class Data(lightning.LightningDataModule):  # type: ignore[misc]
    def train_dataloader(self) -> Any:
        size = 4 * (1 if IN_JOB else options["workers"])
        if options.get("stream"):
            return DataLoader(Stream(), size)
        order = torch.Generator().manual_seed(3)
        return DataLoader(make_samples(53), size, shuffle=True, generator=order)

    def val_dataloader(self) -> Any:
        return DataLoader(make_samples(23), 5)

    test_dataloader = val_dataloader


class Automatic(lightning.LightningModule):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.net = make_model()
        self.accuracy = torchmetrics.Accuracy("multiclass", num_classes=3)
        self.scores = torchmetrics.MetricCollection(
            [
                kind("multiclass", num_classes=3)
                for kind in (torchmetrics.F1Score, torchmetrics.AUROC)
            ]
        )
        self.correlation = torchmetrics.PearsonCorrCoef()
        self.labels: list[Any] = []
        self.guesses: list[Any] = []
        self.samples = self.batches = 0

    def loss_of(self, batch: Any) -> Any:
        inputs, labels = batch
        logits = self.net(inputs)
        self.accuracy(logits, labels)
        self.log("accuracy", self.accuracy, on_epoch=True)
        self.labels.append(labels)
        self.samples += len(labels)
        self.batches += 1
        self.log("samples", float(self.samples))
        ignored = (inputs[:, 5] > 1) & bool(options.get("tokens"))
        loss = cross_entropy(logits, labels.masked_fill(ignored, -100))
        self.log("train_loss", loss, on_epoch=not options.get("tokens"), prog_bar=True)
        self.log("largest", logits.max(), reduce_fx="max", on_epoch=True)
        return loss

    def training_step(self, batch: Any, index: int) -> Any:
        pace()
        die("leader", self.trainer.is_global_zero and self.global_step == options.get("dies_at"))
        die("second-leader", self.trainer.is_global_zero and os.path.exists("strike"))
        host: Any = _membership.host
        while host and os.path.exists("halt") and not host.worker.fenced:
            fires("halt")
            time.sleep(0.01)
        return {"loss": self.loss_of(batch), "labels": batch[1]}

    def on_train_epoch_end(self) -> None:
        labels = torch.cat(self.labels)
        self.log("order", (labels * torch.arange(len(labels))).sum().double())
        self.labels.clear()

    def validation_step(self, batch: Any, index: int) -> None:
        note("validated", os.getpid())
        logits = self.net(batch[0])
        self.log("val_loss", cross_entropy(logits, batch[1]), sync_dist=True)
        self.scores.update(logits, batch[1])
        self.correlation.update(logits[:, 0].float(), batch[0][:, 0].float())
        self.log("correlation", self.correlation)
        self.guesses.append(logits.argmax(1))

    def on_validation_epoch_end(self) -> None:
        if os.path.exists("bug") and self.current_epoch == 1:
            fires("bug")
            raise ValueError("a bug in validation")
        self.log_dict(self.scores.compute() | {"guessed": float(torch.cat(self.guesses).sum())})
        self.scores.reset()
        self.guesses.clear()

    def test_step(self, batch: Any, index: int) -> None:
        self.tested = getattr(self, "tested", 0) + len(batch[1])  # This cannot be shared out.
        self.log("tested", float(self.tested), reduce_fx="max")

    def configure_optimizers(self) -> Any:
        optimizer = torch.optim.AdamW(self.parameters(), 0.05)
        if options.get("stream"):
            return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.7)]
        steps = self.trainer.estimated_stepping_batches
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.05, steps)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


class Manual(Automatic):
    def __init__(self) -> None:
        super().__init__()
        self.critic = make_model()
        self.automatic_optimization = False

    def training_step(self, batch: Any, index: int) -> None:
        pace()
        first, second = self.optimizers()
        self.toggle_optimizer(first)
        first.zero_grad()
        self.manual_backward(self.loss_of(batch))
        first.step()
        self.untoggle_optimizer(first)
        die("leader", self.trainer.is_global_zero and self.batches == options.get("dies_at"))
        self.toggle_optimizer(second)
        self.manual_backward((self.critic(batch[0]) - self.net(batch[0])).square().mean())
        if index % 4 == 3:
            second.step()
            second.zero_grad()
        self.untoggle_optimizer(second)

    def configure_optimizers(self) -> Any:
        return [torch.optim.Adam(each.parameters(), 0.02) for each in (self.net, self.critic)]


class Watcher(lightning.Callback):  # type: ignore[misc]
    def __init__(self) -> None:
        self.history: list[dict[str, float]] = []
        self.outputs = 0.0

    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, *_: Any) -> None:
        if outputs:
            self.outputs += float(outputs["loss"]) + len(outputs["labels"])

    def on_train_epoch_start(self, trainer: Any, module: Any) -> None:
        self.history.append({name: float(x) for name, x in trainer.callback_metrics.items()})


torch.manual_seed(0)
model = Manual() if options.get("manual") else Automatic()
root = "trained" if IN_JOB else "trained-alone"
watcher, best = Watcher(), callbacks.ModelCheckpoint(monitor="val_loss", save_last=True)
stopper = callbacks.EarlyStopping("val_loss", 10, options.get("patience", 1000))
trainer = Trainer(
    logger=[loggers.TensorBoardLogger(root, "board"), loggers.CSVLogger(root, "table")],
    callbacks=[watcher, best, stopper],
    **{"log_every_n_steps": 2, "precision": "64-true", "max_epochs": 3} | options["arguments"],
)
trainer.fit(model, Data(), ckpt_path=options.get("checkpoint"))
keep(model)
(tested,) = trainer.test(model, Data())
if trainer.is_global_zero:
    counts = [trainer.global_step, trainer.current_epoch, model.samples, model.batches]
    sums = {"outputs": watcher.outputs, **tested}
    name = os.path.basename(best.best_model_path)
    note("end", {"counts": counts, "history": [*watcher.history, sums], "best": name})
