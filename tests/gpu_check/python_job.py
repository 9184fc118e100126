"""The script of the check `python`: python_job.py DATA DEVICE EPOCHS"""

import gzip
import os
import sys
import time
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import troupe


def read(name: str, header: int) -> torch.Tensor:
    data = bytearray(gzip.decompress(Path(sys.argv[1], f"t10k-{name}-ubyte.gz").read_bytes()))
    return torch.frombuffer(data, dtype=torch.uint8, offset=header)


def count_hits(batch: list[torch.Tensor]) -> torch.Tensor:
    return (model(batch[0].to(device)).argmax(1) == batch[1].to(device)).sum()


device = sys.argv[2]
if device == "sim":
    torch._register_device_module("sim", object())
slow = Path(os.environ["TEST_FAULTS"], "slow-from")
samples = TensorDataset(read("images-idx3", 16).view(-1, 784) / 255, read("labels-idx1", 8).long())
loader = DataLoader(samples, batch_size=200, shuffle=True, pin_memory=device == "cuda")
# On a GPU it fills two buckets, so that one leaves during backward.
width = 4096 if device == "cuda" else 32
layers = [nn.Linear(784, width), nn.BatchNorm1d(width), nn.ReLU(), nn.Linear(width, width)]
model = nn.Sequential(*layers, nn.ReLU(), nn.Linear(width, 10)).to(device)
optimizer = torch.optim.AdamW(model.parameters())
scaler = torch.amp.GradScaler(enabled=device == "cuda")
job = troupe.Job(model=model, optimizer=optimizer)

for _ in job.epochs(int(sys.argv[3])):
    for step in job.steps(loader):
        for x, y in step:
            with torch.autocast("cuda", enabled=device == "cuda"):
                loss = nn.functional.cross_entropy(model(x.to(device)), y.to(device))
            step.backward(loss, scaler=scaler)
        scaler.step(optimizer)
        scaler.update()
        time.sleep(0.2 if slow.exists() else 0)
model.eval()
job.log(accuracy=sum(job.map(count_hits, loader)) / len(samples))
