"""A troupe job file of the model `mlp`, trained with DistributedDataParallel under torchrun.

Usage: ddp_train.py JOB.ini OUT LOG_EVERY CHECKPOINT_EVERY
"""

import configparser
import gzip
import json
import math
import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist


def read_idx(file: str) -> torch.Tensor:
    """An IDX file of bytes, as [samples, values]."""
    data = bytearray(gzip.decompress(Path(file).read_bytes()))
    samples = int.from_bytes(data[4:8], "big")
    return torch.frombuffer(data, dtype=torch.uint8, offset=4 + 4 * data[3]).view(samples, -1)


def train(job: configparser.ConfigParser, out: Path, log_every: int, checkpoint_every: int) -> None:
    generation = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
    # The store outlives a restart, so each attempt keeps its addresses under a prefix of its own.
    store, rank, world_size = next(dist.rendezvous("env://"))
    store = dist.PrefixStore(f"attempt-{generation}", store)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=world_size)
    events = (out / "events.jsonl").open("a", buffering=1)

    def report(event: str, **fields: object) -> None:
        if rank == 0:
            line = {"time": time.time(), "event": event, "generation": generation, **fields}
            events.write(json.dumps(line) + "\n")

    store.set(f"pid-{rank}", str(os.getpid()))
    pids = [int(store.get(f"pid-{peer}")) for peer in range(world_size)]
    report("ranked", workers=[{"rank": peer, "pid": pid} for peer, pid in enumerate(pids)])

    images = read_idx(job["data"]["train"])
    labels = read_idx(job["data"]["train-labels"]).flatten().long()
    seed, batch = job.getint("job", "seed"), job.getint("job", "batch")
    hidden, peak_rate = job.getint("model", "hidden"), job.getfloat("optimizer", "lr")
    epoch_steps = math.ceil(len(images) / batch)
    steps = job.getint("job", "epochs") * epoch_steps

    torch.manual_seed(seed)
    model = torch.nn.Sequential(
        torch.nn.Linear(images.shape[1], hidden), torch.nn.ReLU(), torch.nn.Linear(hidden, 10)
    )
    optimizer = torch.optim.AdamW(model.parameters(), lr=peak_rate, fused=True)
    checkpoint, first_step = out / "checkpoint.pt", 0
    if checkpoint.exists():
        saved = torch.load(checkpoint)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        first_step = saved["step"]
    parallel = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)

    for step in range(first_step, steps):
        epoch, position = divmod(step, epoch_steps)
        if position == 0 or step == first_step:
            generator = torch.Generator().manual_seed(seed + epoch)
            order = torch.randperm(len(images), generator=generator)
        share = order[position * batch : (position + 1) * batch][rank::world_size]
        optimizer.param_groups[0]["lr"] = peak_rate * (1 + math.cos(math.pi * step / steps)) / 2
        optimizer.zero_grad()
        logits = parallel(images.index_select(0, share) / 255)
        loss = torch.nn.functional.cross_entropy(logits, labels.index_select(0, share))
        loss.backward()
        optimizer.step()

        done = step + 1
        if done % log_every == 0 or step == first_step:
            # Rank 0's own loss, which spares an exchange.
            report("step", step=done, loss=loss.item(), world_size=world_size)
        if rank == 0 and checkpoint_every and done % checkpoint_every == 0:
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": done}
            torch.save(state, out / "checkpoint.partial")
            (out / "checkpoint.partial").replace(checkpoint)
    dist.destroy_process_group()


if __name__ == "__main__":
    settings = configparser.ConfigParser(inline_comment_prefixes=("#", ";"))
    settings.read(sys.argv[1])
    train(settings, Path(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4]))
