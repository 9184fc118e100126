"""A troupe job file, trained with PyTorch. It writes `events.jsonl` as troupe does."""

import json
import math
import os
import time
from configparser import ConfigParser
from functools import cached_property
from pathlib import Path
from typing import TextIO

import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks

from bench.peers.models import MODELS
from bench.peers.samples import Batch, Images, Text


class Training:
    def __init__(self, job_file: str, out: Path, rank: int = 0, size: int = 1) -> None:
        self.job = job = ConfigParser(inline_comment_prefixes=("#", ";"))
        job.read(job_file)
        self.out, self.rank, self.size, self.generation = out, rank, size, 0
        self.log_every = job.getint("job", "log-every")
        self.device = torch.device(job["job"]["device"])
        self.narrow = job["job"].get("precision") == "bfloat16"
        self.samples = Text(job) if job["job"]["model"] == "gpt" else Images(job)
        whole_epochs = job.getint("job", "epochs", fallback=1) * self.samples.epoch_steps
        self.steps = job.getint("job", "steps", fallback=whole_epochs)

        torch.manual_seed(job.getint("job", "seed"))
        self.model = MODELS[job["job"]["model"]](job["model"]).to(self.device)
        keys = {key: float(text) for key, text in job["optimizer"].items() if text[0].isdigit()}
        self.peak, self.floor = keys["lr"], keys.get("min-lr", 0)
        self.warm_up, self.clip = keys.get("warmup-steps", 0), keys.get("clip", 0)
        self.optimizer = torch.optim.AdamW(
            self.model.parameters(),
            betas=(0.9, keys.get("beta2", 0.999)),
            weight_decay=keys.get("weight-decay", 0.01),
            fused=True,
        )
        # Moments that decay to denormal numbers are slow, so troupe does this too.
        torch.set_flush_denormal(True)

    @cached_property
    def events(self) -> TextIO:
        return (self.out / "events.jsonl").open("a", buffering=1)

    def report(self, event: str, **fields: object) -> None:
        if self.rank == 0:
            line = {"time": time.time(), "event": event, "generation": self.generation, **fields}
            self.events.write(json.dumps(line) + "\n")

    def begin_generation(self, number: int, pids: list[int]) -> None:
        self.generation = number
        self.report("ranked", workers=[{"rank": rank, "pid": pid} for rank, pid in enumerate(pids)])

    def state(self) -> dict[str, object]:
        return {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}

    def restore(self, state: dict[str, object]) -> None:
        self.model.load_state_dict(state["model"])
        self.optimizer.load_state_dict(state["optimizer"])

    def rate(self, step: int) -> float:
        if step < self.warm_up:
            return self.peak * (step + 1) / self.warm_up
        angle = math.pi * (step - self.warm_up) / (self.steps - self.warm_up)
        return self.floor + (self.peak - self.floor) * (1 + math.cos(angle)) / 2

    def loss(self, forward: torch.nn.Module, batch: Batch) -> torch.Tensor:
        if self.device.type == "cpu" and not self.narrow:
            return torch.nn.functional.cross_entropy(forward(batch[0]), batch[1])
        inputs, targets = (each.to(self.device, non_blocking=True) for each in batch)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.narrow):
            return torch.nn.functional.cross_entropy(forward(inputs), targets)

    def find_gradients(self, forward: torch.nn.Module, step: int) -> torch.Tensor:
        """Returns this rank's own loss, which spares an exchange."""
        self.optimizer.param_groups[0]["lr"] = self.rate(step)
        self.optimizer.zero_grad()
        loss = self.loss(forward, self.samples.share(step, self.rank, self.size))
        loss.backward()
        if self.clip:
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.clip)
        return loss

    def evaluate(self) -> None:
        if self.rank != 0:
            return
        self.model.eval()
        with torch.no_grad():
            parts = [
                (self.loss(self.model, each), len(each[1])) for each in self.samples.held_out()
            ]
        total = sum(loss.item() * count for loss, count in parts)
        self.report("evaluated", loss=total / sum(count for _, count in parts))

    def run(self, forward: torch.nn.Module, checkpoint_every: int = 0) -> None:
        """Trains from the checkpoint, if there is one, to the end."""
        checkpoint, first = self.out / "checkpoint.pt", 0
        if checkpoint.exists():
            saved = torch.load(checkpoint)
            self.restore(saved)
            first = saved["step"]
        for step in range(first, self.steps):
            loss = self.find_gradients(forward, step)
            self.optimizer.step()
            done = step + 1
            if done % self.log_every == 0 or step == first:
                self.report("step", step=done, loss=loss.item(), world_size=self.size)
            if self.rank == 0 and checkpoint_every and done % checkpoint_every == 0:
                torch.save({**self.state(), "step": done}, self.out / "checkpoint.partial")
                (self.out / "checkpoint.partial").replace(checkpoint)
        self.evaluate()


def train_with_ddp(job_file: str, out: Path, generation: int, checkpoint_every: int) -> None:
    """On every rank of a process group."""
    training = Training(job_file, out, dist.get_rank(), dist.get_world_size())
    pids = torch.zeros(training.size, dtype=torch.int64)
    pids[training.rank] = os.getpid()
    dist.all_reduce(pids)
    training.begin_generation(generation, pids.tolist())
    parallel = torch.nn.parallel.DistributedDataParallel(
        training.model,
        gradient_as_bucket_view=True,
        bucket_cap_mb=int(os.environ.get("DDP_BUCKET_MB", 25)),
        static_graph=True,
    )
    if os.environ.get("DDP_BFLOAT16"):
        parallel.register_comm_hook(None, default_hooks.bf16_compress_hook)
    training.run(parallel, checkpoint_every)
