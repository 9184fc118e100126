"""A tiny language model for Hugging Face's Trainer: tiny_trainer.py OPTIONS-AS-JSON

Outside a job it takes the plain Trainer, with the batches of `workers` devices in one.
"""

import json
import os
import sys
from collections.abc import Iterator
from typing import Any

import torch
import transformers
from toy import IN_JOB, die, note, pace
from transformers import EarlyStoppingCallback, TrainerCallback, TrainingArguments

import troupe.transformers

Trainer = troupe.transformers.Trainer if IN_JOB else transformers.Trainer


def rows(count: int) -> list[list[int]]:
    generator = torch.Generator().manual_seed(count)
    return [torch.randint(1, 9, (3 + at % 6,), generator=generator).tolist() for at in range(count)]


class Stream(torch.utils.data.IterableDataset):  # type: ignore[misc]
    def __iter__(self) -> Iterator[list[int]]:
        return iter(rows(48))


def collate(batch: list[list[int]]) -> dict[str, torch.Tensor]:
    tokens = torch.tensor([row + [0] * (8 - len(row)) for row in batch])
    return {"input_ids": tokens, "labels": tokens.masked_fill(tokens == 0, -100)}


def score(prediction: Any) -> dict[str, float]:
    hits = prediction.predictions[:, :-1] == prediction.label_ids[:, 1:]
    return {"hits": float(hits.sum()), "rows": len(hits)}


class Watcher(TrainerCallback):  # type: ignore[misc]
    def __init__(self) -> None:
        self.steps = 0

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.steps += 1
        pace()

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        die("leader", state.is_world_process_zero and state.global_step == options.get("dies_at"))


options = json.loads(sys.argv[1])
torch.manual_seed(0)
model = transformers.LlamaForCausalLM(
    transformers.LlamaConfig(
        vocab_size=9, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=2
    )
)
if options.get("lora"):
    import peft

    model = peft.get_peft_model(model, peft.LoraConfig(r=2, task_type="CAUSAL_LM"))
arguments = TrainingArguments(
    "trained" if IN_JOB else "trained-alone",
    per_device_train_batch_size=2 * (1 if IN_JOB else options["workers"]),
    per_device_eval_batch_size=4,
    optim="sgd",
    remove_unused_columns=False,
    load_best_model_at_end=True,
    **options["arguments"],
)
watcher = Watcher()
trainer = Trainer(
    model,
    arguments,
    collate,
    Stream() if options.get("stream") else rows(45),
    rows(13),
    compute_metrics=score,
    preprocess_logits_for_metrics=lambda logits, _: logits.argmax(-1),
    callbacks=[watcher, EarlyStoppingCallback(options.get("patience", 1000), 10)],
)
trainer.train(options.get("checkpoint"))
trainer.save_model()
if trainer.is_world_process_zero():
    history = [
        {key: value for key, value in entry.items() if "time" not in key and "second" not in key}
        for entry in trainer.state.log_history
    ]
    best = os.path.basename(trainer.state.best_model_checkpoint)
    note("end", {"steps": watcher.steps, "history": history, "best": best})
