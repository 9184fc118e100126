"""Times torch.distributed.checkpoint under torchrun: distributed_checkpoint.py JOB.ini OUT"""

import sys
import time
from pathlib import Path

import torch.distributed as dist
from torch.distributed import checkpoint
from torch.distributed.checkpoint.state_dict import get_state_dict

from bench.peers.training import Training


def main(job_file: str, out: str) -> None:
    dist.init_process_group("gloo")
    training = Training(job_file, Path(out), dist.get_rank(), dist.get_world_size())
    training.find_gradients(training.model, 0)
    training.optimizer.step()
    for number in range(2):  # The first warms up.
        dist.barrier()
        started = time.time()
        model, optimizer = get_state_dict(training.model, training.optimizer)
        checkpoint.save({"model": model, "optimizer": optimizer}, checkpoint_id=f"{out}/{number}")
    training.report("checkpoint", seconds=time.time() - started)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
