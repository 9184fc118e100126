"""The supervisor under many workers that speak the real protocol and do not train."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from bench.cluster import Cluster, cluster
from bench.contenders import troupe
from bench.events import Event, Events
from bench.job import ROOT, Job
from bench.process import resident_mb
from bench.report import Figure, Sample

IDLE_WORKER = ROOT / "build/bin/idle_worker"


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


def crowd_of(size: int, folder: Path) -> Sample:
    folder.mkdir()
    with idle_crowd(size, folder) as (nodes, events):
        victim = events.pids(events.all("resumed")[-1]["generation"])[1]
        killed, used = time.time(), processor_seconds(nodes.supervisor_pid)
        os.kill(victim, signal.SIGKILL)
        after = events.process.wait_for("a regroup", partial(resumed, events, size - 1, killed))
        used = processor_seconds(nodes.supervisor_pid) - used
        memory = resident_mb(nodes.supervisor_pid)
    return {
        Figure(f"SIGKILL to a regroup of {size} workers (ms)", under=1000): 1000
        * (after["time"] - killed),
        Figure(f"Supervisor of {size} workers, processor time in it (ms)"): 1000 * used,
        Figure(f"Supervisor of {size} workers, resident (MB)", under=200): memory,
    }


def crowd(folder: Path) -> Sample:
    return crowd_of(100, folder / "small") | crowd_of(1000, folder / "large")
