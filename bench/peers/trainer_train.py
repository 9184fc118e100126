"""One script for both trainers, under torchrun or `troupe run`: trainer_train.py KIND OUT"""

import json
import os
import sys
import time
from pathlib import Path
from typing import Any

import torch
import transformers

kind, out = sys.argv[1], Path(sys.argv[2])
under_torchrun = "TORCHELASTIC_RUN_ID" in os.environ
BATCH = 8

torch.manual_seed(0)
rows = [{"input_ids": each, "labels": each} for each in torch.randint(256, (50_000, 64))]
model = transformers.GPT2LMHeadModel(
    transformers.GPT2Config(vocab_size=256, n_positions=64, n_embd=128, n_layer=2, n_head=4)
)


def report(step: int) -> None:
    """As troupe does."""
    if under_torchrun and os.environ["RANK"] == "0":
        size = int(os.environ["WORLD_SIZE"])
        event = {"event": "step", "step": step, "world_size": size, "time": time.time()}
        with (out / "events.jsonl").open("a") as events:
            print(json.dumps(event), file=events)


def with_transformers() -> None:
    import troupe.transformers

    class Reporter(transformers.TrainerCallback):  # type: ignore[misc]
        def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            report(state.global_step)

    arguments = transformers.TrainingArguments(
        str(out / "trained"),
        per_device_train_batch_size=BATCH,
        use_cpu=True,
        ddp_find_unused_parameters=False,
        save_strategy="no",
    )
    trainer = transformers.Trainer if under_torchrun else troupe.transformers.Trainer
    trainer(model, arguments, train_dataset=rows, callbacks=[Reporter()]).train()


def with_lightning() -> None:
    import lightning

    import troupe.lightning

    class Module(lightning.LightningModule):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def training_step(self, batch: Any) -> Any:
            loss = self.model(**batch).loss
            self.log("train_loss", loss)
            return loss

        def on_train_batch_end(self, outputs: Any, batch: Any, index: int) -> None:
            report(self.global_step)

        def configure_optimizers(self) -> Any:
            return torch.optim.AdamW(self.parameters(), fused=True)

    trainer = lightning.Trainer if under_torchrun else troupe.lightning.Trainer
    trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=3, default_root_dir=out).fit(
        Module(), torch.utils.data.DataLoader(rows, BATCH, shuffle=True)
    )


{"transformers": with_transformers, "lightning": with_lightning}[kind]()
