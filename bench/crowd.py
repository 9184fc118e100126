"""The supervisor under many workers that speak the real protocol and do not train."""

import math
import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path

from bench.cluster import Cluster, cluster
from bench.contenders import troupe
from bench.events import Event, Events
from bench.job import ROOT, Job
from bench.process import resident_mb, running
from bench.report import Figure, Sample

IDLE_WORKER = ROOT / "build/bin/idle_worker"
MOCK_NODES = ROOT / "build/bin/mock_nodes"
GPUS = 8

Crowd = Callable[[int, Path], AbstractContextManager[tuple[Cluster, Events]]]


def resumed(events: Events, size: int, after: float) -> Event | None:
    return next(
        (e for e in events.all("resumed") if e["world_size"] >= size and e["time"] > after), None
    )


def processor_seconds(pid: int) -> float:
    threads = Path(f"/proc/{pid}/task").iterdir()
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9


@contextmanager
def idle_crowd(size: int, folder: Path) -> Iterator[tuple[Cluster, Events]]:
    """A job whose workers have all joined."""
    with cluster(folder) as nodes:
        options = ("--supervisor", nodes.address, "--set", f"job.program={IDLE_WORKER}")
        with troupe(Job(workers=size), folder, *options) as events:
            events.process.wait_for("all workers", partial(resumed, events, size, 0))
            yield nodes, events


@contextmanager
def mock_crowd(size: int, folder: Path) -> Iterator[tuple[Cluster, Events]]:
    """The same, as actors in four processes. Rank 1 has a process and a node of its own."""
    nodes_of_one = size // GPUS // 4
    shapes = [(0, 1, 1), (1, 1, 1)]
    shapes += [(2 + each * nodes_of_one, nodes_of_one, GPUS) for each in range(4)]
    workers = sum(count * gpus for _, count, gpus in shapes)
    with cluster(folder) as nodes, ExitStack() as mocks:
        for shape in shapes:
            command = [MOCK_NODES, nodes.address, *shape]
            mocks.enter_context(running(command, folder / f"mock{shape[0]}.log", nodes.home))
        job = Job(workers, changes={"job.gpus": 1, "job.device": "auto"})
        with troupe(job, folder, "--supervisor", nodes.address) as events:
            events.process.wait_for("all workers", partial(resumed, events, workers, 0))
            yield nodes, events


def regroup(start: Crowd, size: int, folder: Path) -> tuple[float, float, float]:
    """Its time and the supervisor's processor time in ms, and that one's memory in MB."""
    folder.mkdir()
    with start(size, folder) as (nodes, events):
        time.sleep(2)  # `run` has yet to print the ranks.
        before = events.all("resumed")[-1]
        victim = events.pids(before["generation"])[1]
        killed, used = time.time(), processor_seconds(nodes.supervisor_pid)
        os.kill(victim, signal.SIGKILL)
        look = partial(resumed, events, before["world_size"] - 1, killed)
        after = events.process.wait_for("a regroup", look)
        used = processor_seconds(nodes.supervisor_pid) - used
        return 1000 * (after["time"] - killed), 1000 * used, resident_mb(nodes.supervisor_pid)


def crowd_of(size: int, folder: Path) -> Sample:
    figures = (
        Figure(f"SIGKILL to a regroup of {size} workers (ms)", under=300),
        Figure(f"Supervisor of {size} workers, processor time in it (ms)"),
        Figure(f"Supervisor of {size} workers, resident (MB)", under=200),
    )
    return dict(zip(figures, regroup(idle_crowd, size, folder), strict=True))


def multitude(folder: Path) -> Sample:
    _, small, _ = regroup(mock_crowd, 1024, folder / "small")
    took, large, memory = regroup(mock_crowd, 10240, folder / "large")
    n_log_n = 10 * math.log(10240) / math.log(1024)
    return {
        Figure("SIGKILL to a regroup of 10,242 actors (ms)"): took,
        Figure("Their supervisor, processor time in it (ms)", under=1000): large,
        Figure("The same, in times that with 1,026", under=round(n_log_n, 1)): large / small,
        Figure("Their supervisor, resident (MB)"): memory,
    }


def crowd(folder: Path) -> Sample:
    return crowd_of(100, folder / "small") | crowd_of(1000, folder / "large")
