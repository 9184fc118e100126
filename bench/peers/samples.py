"""A job's data, decoded into memory. No DataLoader: it would only add cost."""

import gzip
import math
from collections.abc import Iterator
from configparser import ConfigParser
from pathlib import Path

import torch

Batch = tuple[torch.Tensor, torch.Tensor]


def read_idx(file: str) -> torch.Tensor:
    """An IDX file of bytes, as [samples, values]."""
    data = bytearray(gzip.decompress(Path(file).read_bytes()))
    samples = int.from_bytes(data[4:8], "big")
    return torch.frombuffer(data, dtype=torch.uint8, offset=4 + 4 * data[3]).view(samples, -1)


class Images:
    def __init__(self, job: ConfigParser) -> None:
        self.files = job["data"]
        self.images, self.labels = self.read("train")
        self.seed, self.batch = job.getint("job", "seed"), job.getint("job", "batch")
        self.epoch_steps = math.ceil(len(self.images) / self.batch)
        self.epoch, self.order = -1, torch.zeros(0)

    def read(self, key: str) -> Batch:
        labels = read_idx(self.files[f"{key}-labels"]).flatten().long()
        return read_idx(self.files[key]).view(-1, 1, 28, 28), labels

    def share(self, step: int, rank: int, size: int) -> Batch:
        epoch, position = divmod(step, self.epoch_steps)
        if epoch != self.epoch:
            generator = torch.Generator().manual_seed(self.seed + epoch)
            self.epoch, self.order = epoch, torch.randperm(len(self.images), generator=generator)
        rows = self.order[position * self.batch : (position + 1) * self.batch][rank::size]
        return self.images.index_select(0, rows) / 255, self.labels.index_select(0, rows)

    def held_out(self) -> Iterator[Batch]:
        images, labels = self.read("test")
        return zip((images / 255).split(500), labels.split(500), strict=True)


class Text:
    """Windows of bytes. The last tenth is held out."""

    epoch_steps = 0

    def __init__(self, job: ConfigParser) -> None:
        text = torch.frombuffer(
            bytearray(Path(job["data"]["train"]).read_bytes()), dtype=torch.uint8
        )
        cut, length = len(text) - len(text) // 10, job.getint("model", "context")
        self.train = text[:cut].unfold(0, length + 1, 1)
        self.test = text[cut:].unfold(0, length + 1, length)
        self.batch = job.getint("job", "batch")

    @staticmethod
    def shifted(windows: torch.Tensor) -> Batch:
        return windows[:, :-1].long(), windows[:, 1:].flatten().long()

    def share(self, step: int, rank: int, size: int) -> Batch:
        generator = torch.Generator().manual_seed(step)
        rows = torch.randint(len(self.train), (self.batch,), generator=generator)
        return self.shifted(self.train[rows[rank::size]])

    def held_out(self) -> Iterator[Batch]:
        return map(self.shifted, self.test.split(self.batch))
