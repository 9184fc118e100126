"""How each tool is started. A new peer is one more function, and an entry in CONTENDERS."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from bench.events import Events
from bench.job import JOB_FILE, ROOT, TROUPE, Job
from bench.process import running

Contender = Callable[[Job, Path], AbstractContextManager[Events]]
"""Trains for the length of a block, and keeps its files in the given folder."""


def private_home(folder: Path) -> dict[str, str]:
    return {"TROUPE_HOME": str(folder / "home")}


@contextmanager
def troupe(job: Job, folder: Path, *options: str) -> Iterator[Events]:
    command = [
        *(TROUPE, "run", JOB_FILE, "--workers", job.workers, "--out", folder / "out"),
        *("--set", "job.device=cpu", "--set", "job.threads=1"),
        *("--set", f"job.log-every={job.log_every}", *options),
    ]
    with running(command, folder / "troupe.log", private_home(folder)) as process:
        yield Events(process, folder / "out")


@contextmanager
def torchrun(job: Job, folder: Path) -> Iterator[Events]:
    command = [
        *(sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"),
        *(f"--nproc-per-node={job.workers}", f"--max-restarts={3 if job.checkpoint_every else 0}"),
        *(ROOT / "bench/ddp_train.py", JOB_FILE, folder, job.log_every, job.checkpoint_every),
    ]
    env = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", "TMPDIR": str(folder)}
    with running(command, folder / "torchrun.log", env) as process:
        yield Events(process, folder)


CONTENDERS: dict[str, Contender] = {"troupe": troupe, "torchrun": torchrun}
