"""How each tool is started. A new peer is one more function, and an entry in CONTENDERS."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from bench.events import Events
from bench.job import ROOT, TROUPE, Job
from bench.process import running

Contender = Callable[[Job, Path], AbstractContextManager[Events]]
"""Trains for the length of a block, and keeps its files in the given folder."""

PEERS = ROOT / "bench/peers"


def private_home(folder: Path) -> dict[str, str]:
    return {"TROUPE_HOME": str(folder / "home")}


def peer_environment(folder: Path) -> dict[str, str]:
    return {
        "PYTHONPATH": f"{ROOT}:{ROOT}/build/venv/ray:{ROOT}/build/venv/torchft:{ROOT}/build/python",
        "OMP_NUM_THREADS": "1",
        "GLOO_SOCKET_IFNAME": "lo",
        "RAY_USAGE_STATS_ENABLED": "0",
        "TMPDIR": str(folder),
    }


@contextmanager
def troupe(job: Job, folder: Path, *options: str) -> Iterator[Events]:
    command = [TROUPE, "run", job.write(folder), "--workers", job.workers, "--out", folder / "out"]
    with running([*command, *options], folder / "troupe.log", private_home(folder)) as process:
        yield Events(process, folder / "out")


@contextmanager
def peer(name: str, folder: Path, *arguments: object) -> Iterator[Events]:
    command = [sys.executable, *arguments]
    with running(command, folder / f"{name}.log", peer_environment(folder)) as process:
        yield Events(process, folder)


def torchrun(job: Job, folder: Path) -> AbstractContextManager[Events]:
    return peer(
        "torchrun",
        folder,
        *("-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"),
        *(f"--nproc-per-node={job.workers}", f"--max-restarts={9 if job.checkpoint_every else 0}"),
        *(PEERS / "ddp_train.py", job.write(folder), folder, job.checkpoint_every),
    )


def ray_train(job: Job, folder: Path) -> AbstractContextManager[Events]:
    script = PEERS / "ray_train.py"
    return peer("ray", folder, script, job.write(folder), folder, job.checkpoint_every, job.workers)


def torchft(job: Job, folder: Path) -> AbstractContextManager[Events]:
    return peer(
        "torchft", folder, PEERS / "torchft_train.py", job.write(folder), folder, job.workers
    )


CONTENDERS: dict[str, Contender] = {
    "troupe": troupe,
    "torchrun": torchrun,
    "Ray Train": ray_train,
    "torchft": torchft,
}
