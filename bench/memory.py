"""The memory of troupe's processes, while a job changes its size again and again."""

from contextlib import ExitStack
from pathlib import Path

from bench.cluster import Cluster, cluster
from bench.contenders import troupe
from bench.events import Events
from bench.job import Job
from bench.process import BenchmarkError, resident_mb
from bench.report import Figure, Sample

SUPERVISOR = Figure("Supervisor, resident (MB)", under=50)
AGENT = Figure("Agent, resident (MB)", under=50)
WORKER = Figure("Worker, resident (MB)")
GROWTH = Figure("Its growth over 100 generations (%)", under=1)


def regroup(events: Events, times: int, nodes: Cluster) -> list[int]:
    """Scales to 3 and 2 workers in turn, and returns the pids of the last generation."""
    for index in range(times):
        size = 2 if index % 2 else 3
        previous = events.all("step")[-1]["generation"]
        nodes.tell("scale", size).wait()
        generation = trained_at(events, size, after=previous)
    return events.pids(generation)


def trained_at(events: Events, size: int, after: int) -> int:
    """Waits for a step of a later generation that has `size` workers, and returns its number."""
    step = events.first_step(
        f"a step on {size} workers", lambda e: e["generation"] > after and e["world_size"] == size
    )
    return int(step["generation"])


def memory(folder: Path) -> Sample:
    with ExitStack() as stack:
        nodes = stack.enter_context(cluster(folder))
        address = nodes.address
        events = stack.enter_context(
            troupe(Job(workers=2), folder, "--supervisor", address, "--set", "job.steps=1e12")
        )
        # A worker's resident set takes in the shared data as it first reads each page of it.
        events.first_step("a whole epoch", lambda e: e["step"] >= 1000 and e["world_size"] == 2)
        before = {pid: resident_mb(pid) for pid in regroup(events, 10, nodes)}
        survivors = [pid for pid in regroup(events, 100, nodes) if pid in before]
        if not survivors:
            raise BenchmarkError("no worker lived through all 100 generations")
        after = resident_mb(survivors[0])
        return {
            SUPERVISOR: resident_mb(nodes.supervisor_pid),
            AGENT: resident_mb(nodes.agent_pid),
            WORKER: after,
            GROWTH: 100 * (after / before[survivors[0]] - 1),
        }
