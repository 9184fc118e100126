"""Trains a GPT on the bytes of a text, with its own get_batch, autocast and torch.compile.

troupe run --workers 4 --out runs/gpt gpt.py my.txt
"""

import argparse
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

import troupe

parser = argparse.ArgumentParser()
parser.add_argument("text", type=Path)
parser.add_argument("--steps", type=int, default=2000)
parser.add_argument("--micro-batch", type=int, default=8)
parser.add_argument("--micro-batches", type=int, default=4)
parser.add_argument("--context", type=int, default=64)
parser.add_argument("--width", type=int, default=128)
parser.add_argument("--layers", type=int, default=4)
parser.add_argument("--no-compile", action="store_true")
args = parser.parse_args()
device = "cuda" if torch.cuda.is_available() else "cpu"


class Gpt(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(256, width)
        self.positions = nn.Parameter(torch.zeros(args.context, width))
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(
                width, width // 32, 4 * width, 0.1, "gelu", batch_first=True, norm_first=True
            )
            for _ in range(args.layers)
        )
        self.norm = nn.LayerNorm(width)
        nn.init.normal_(self.tokens.weight, std=0.02)

    def forward(self, tokens: Tensor) -> Tensor:
        length = tokens.shape[1]
        mask = nn.Transformer.generate_square_subsequent_mask(length, tokens.device)
        states = self.tokens(tokens) + self.positions[:length]
        for block in self.blocks:
            states = block(states, mask, is_causal=True)
        return self.norm(states) @ self.tokens.weight.T


def get_batch(text: Tensor) -> Tensor:
    windows = text.unfold(0, args.context + 1, 1)
    return windows[torch.randint(len(windows), (args.micro_batch,))].to(device, torch.long)


def loss_of(forward: nn.Module, rows: Tensor) -> Tensor:
    with torch.autocast(device, torch.bfloat16):
        return cross_entropy(forward(rows[:, :-1]).flatten(0, 1), rows[:, 1:].flatten())


text = torch.frombuffer(bytearray(args.text.read_bytes()), dtype=torch.uint8)
train, held_out = text.tensor_split([len(text) * 9 // 10])
model = Gpt(args.width).to(device)
compiled = torch.compile(model, disable=args.no_compile)
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, args.steps, pct_start=0.1)
job = troupe.Job(model=model, optimizer=optimizer, scheduler=scheduler)

for step in job.steps(args.steps, micro_batches=args.micro_batches):
    for _ in step:
        step.backward(loss_of(compiled, get_batch(train)))
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    scheduler.step()

    if (step.number + 1) % 250 == 0 or step.number + 1 == args.steps:
        model.eval()
        with torch.no_grad():
            losses = job.map(lambda _: loss_of(model, get_batch(held_out)).item(), range(20))
        model.train()
        job.log(held_out_loss=sum(losses) / 20)
        if job.leader:
            print(f"step {step.number + 1}: held-out loss {sum(losses) / 20:.4f}")
