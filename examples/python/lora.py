"""Fine-tunes a language model on a text file, with LoRA and Hugging Face's Trainer.

pip install "/path/to/troupe[transformers]" peft
troupe run --workers 2 examples/python/lora.py book.txt
"""

import argparse
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer, TrainingArguments

from troupe.transformers import Trainer  # The one line that differs from a plain script.

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("text", type=Path)
parser.add_argument("--model", default="distilbert/distilgpt2")
parser.add_argument("--steps", type=int, default=200)
parser.add_argument("--context", type=int, default=64)
options = parser.parse_args()

tokenizer = AutoTokenizer.from_pretrained(options.model)
tokens = torch.tensor(tokenizer(options.text.read_text("utf-8-sig"), verbose=False).input_ids)
rows = [{"input_ids": x, "labels": x} for x in tokens.unfold(0, options.context, options.context)]
held_out = min(max(len(rows) // 10, 1), 32)

base = AutoModelForCausalLM.from_pretrained(options.model)
trainer = Trainer(
    get_peft_model(base, LoraConfig(r=8, task_type="CAUSAL_LM")),
    TrainingArguments(
        "lora",
        max_steps=options.steps,
        per_device_train_batch_size=2,
        learning_rate=1e-3,
        logging_steps=10,
        eval_strategy="steps",
        eval_steps=0.25,
        save_strategy="no",
    ),
    train_dataset=rows[:-held_out],
    eval_dataset=rows[-held_out:],
)
trainer.train()
trainer.save_model()
