"""Trains with torchft, each worker a replica group: torchft_train.py JOB.ini OUT WORKERS"""

import os
import subprocess
import sys
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
import torchft
from torchft.coordination import LighthouseServer

from bench.peers.training import Training

# Five heartbeats. A survivor may wait this long for the lighthouse or for Gloo, so the defaults
# would be most of a recovery.
SILENCE_MS = 500


def average(
    manager: torchft.Manager, bucket: dist.GradBucket
) -> torch.futures.Future[torch.Tensor]:
    manager.allreduce(bucket.buffer()).wait()
    done: torch.futures.Future[torch.Tensor] = torch.futures.Future()
    done.set_result(bucket.buffer())
    return done


def replica(job_file: str, out: str, workers: str, rank: str, lighthouse: str) -> None:
    Path(out, f"pid-{rank}").write_text(str(os.getpid()))
    training = Training(job_file, Path(out), int(rank), int(workers))
    store = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    manager = torchft.Manager(
        torchft.ProcessGroupGloo(timeout=timedelta(milliseconds=SILENCE_MS)),
        load_state_dict=training.restore,
        state_dict=training.state,
        min_replica_size=1,
        rank=0,
        world_size=1,
        store_addr="127.0.0.1",
        store_port=store.port,
        lighthouse_addr=lighthouse,
        replica_id=rank,
        hostname="127.0.0.1",
    )
    # Its own hook waits in the same way, but then fails an assertion if the exchange has failed.
    torchft.DistributedDataParallel._comm_hook = staticmethod(average)
    parallel = torchft.DistributedDataParallel(manager, training.model)
    size = 0
    while manager.current_step() < training.steps:
        manager.start_quorum()
        loss = training.find_gradients(parallel, manager.current_step())
        if not manager.should_commit():
            continue
        training.optimizer.step()
        done, changed = manager.current_step(), manager.num_participants() != size
        if changed:
            size = manager.num_participants()
            pids = [int(file.read_text() or 0) for file in sorted(Path(out).glob("pid-*"))]
            training.begin_generation(training.generation + 1, pids)
        if changed or done % training.log_every == 0:
            training.report("step", step=done, loss=loss.item(), world_size=size)
    training.evaluate()


def supervise(job_file: str, out: str, workers: str) -> None:
    """Starts a replica again when it dies, as a scheduler would."""
    lighthouse = LighthouseServer(
        bind="127.0.0.1:0",
        min_replicas=max(int(workers) - 1, 2),
        join_timeout_ms=100,
        quorum_tick_ms=10,
        heartbeat_timeout_ms=SILENCE_MS,
    )
    address = f"http://127.0.0.1:{lighthouse.address().rsplit(':', 1)[1]}"

    def start(rank: int) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [sys.executable, __file__, job_file, out, workers, str(rank), address]
        )

    replicas = [start(rank) for rank in range(int(workers))]
    try:
        while replicas[0].poll() is None:
            time.sleep(0.05)
            for rank, each in enumerate(replicas[1:], 1):
                if each.poll():
                    replicas[rank] = start(rank)
    finally:
        for each in replicas:
            each.kill()


if __name__ == "__main__":
    if len(sys.argv) == 4:
        supervise(*sys.argv[1:])
    else:
        replica(*sys.argv[1:])
