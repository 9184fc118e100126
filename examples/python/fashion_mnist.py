"""Classifies Fashion-MNIST, with augmentation, evaluation, a best model and early stopping.

troupe run --workers 4 --out runs/fashion fashion_mnist.py --epochs 30
"""

import argparse
import gzip
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, pad
from torch.utils.data import DataLoader, TensorDataset, default_collate, random_split

import troupe

parser = argparse.ArgumentParser()
parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
parser.add_argument("--best", type=Path, default=Path("best.pt"))
parser.add_argument("--epochs", type=int, default=30)
parser.add_argument("--patience", type=int, default=3)
parser.add_argument("--samples", type=int, default=60_000)
args = parser.parse_args()


def read(name: str, header: int) -> Tensor:
    data = bytearray(gzip.decompress((args.data / f"train-{name}-ubyte.gz").read_bytes()))
    return torch.frombuffer(data, dtype=torch.uint8, offset=header)


def augment(samples: list[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
    images, labels = default_collate(samples)
    images = torch.where(torch.rand(len(images), 1, 1, 1) < 0.5, images.flip(3), images)
    top, left = torch.randint(3, (2,)).tolist()
    return pad(images, (1, 1, 1, 1))[:, :, top : top + 28, left : left + 28], labels


def block(before: int, after: int) -> list[nn.Module]:
    return [nn.Conv2d(before, after, 3, 1, 1), nn.BatchNorm2d(after), nn.MaxPool2d(2), nn.ReLU()]


@torch.inference_mode()  # type: ignore[misc]
def count_hits(batch: list[Tensor]) -> int:
    images, labels = batch
    return int((model(images.to(device) / 255).argmax(1).cpu() == labels).sum())


images = read("images-idx3", 16).view(-1, 1, 28, 28)[: args.samples]
labels = read("labels-idx1", 8).long()[: args.samples]
train_set, held_out = random_split(TensorDataset(images, labels), [0.9, 0.1])
loader = DataLoader(train_set, batch_size=128, shuffle=True, num_workers=1, collate_fn=augment)

device = "cuda" if torch.cuda.is_available() else "cpu"
head = [nn.Flatten(), nn.Linear(32 * 7 * 7, 128), nn.ReLU(), nn.Dropout(0.2), nn.Linear(128, 10)]
model = nn.Sequential(*block(1, 16), *block(16, 32), *head).to(device)
optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, "max", factor=0.3, patience=1)
job = troupe.Job(model=model, optimizer=optimizer, scheduler=scheduler)

best, best_epoch = 0.0, 0
for epoch in job.epochs(args.epochs):
    model.train()
    for step in job.steps(loader):
        for x, y in step:
            step.backward(cross_entropy(model(x.to(device) / 255), y.to(device)))
        optimizer.step()

    model.eval()
    accuracy = sum(job.map(count_hits, DataLoader(held_out, batch_size=250))) / len(held_out)
    scheduler.step(accuracy)
    job.log(accuracy=accuracy)
    if job.leader:
        print(f"epoch {epoch}: accuracy {accuracy:.4f}")
    if accuracy > best:
        best, best_epoch = accuracy, epoch
        job.once(lambda: torch.save(model.state_dict(), args.best))
    elif epoch - best_epoch >= args.patience:
        break

if job.leader:
    print(f"{args.best} has the weights of epoch {best_epoch}, with an accuracy of {best:.4f}")
