"""Trains with DistributedDataParallel under torchrun: ddp_train.py JOB.ini OUT CHECKPOINT_EVERY"""

import os
import sys
from pathlib import Path

import torch.distributed as dist

from bench.peers.training import train_with_ddp


def main(job_file: str, out: str, checkpoint_every: str) -> None:
    generation = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
    # The store outlives a restart, so each attempt keeps its addresses under a prefix of its own.
    store, rank, world_size = next(dist.rendezvous("env://"))
    store = dist.PrefixStore(f"attempt-{generation}", store)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=world_size)
    train_with_ddp(job_file, Path(out), generation, int(checkpoint_every))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
