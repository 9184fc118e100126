"""Steps a second on each workload, and the loss that they end in."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import mean

from bench.capped_links import Link
from bench.cluster import cluster
from bench.contenders import Contender, troupe
from bench.events import Events
from bench.job import JOB_FILE, Job
from bench.process import BenchmarkError
from bench.report import Figure, Sample

EXCHANGE = {
    2: Figure("mlp 256, 2 workers, % of their steps/s with no exchange", over=85),
    4: Figure("mlp 256, 4 workers, % of their steps/s with no exchange"),
}


@dataclass(frozen=True)
class Workload:
    title: str
    job: Job
    steps: int
    target: float


def mlp(hidden: int, workers: int = 2) -> Job:
    return Job(workers, changes={"model.hidden": hidden})


def shipped(name: str) -> Job:
    return Job(2, file=JOB_FILE.with_name(f"{name}.ini"))


WORKLOADS = {
    "speed": Workload("mlp 256, 2 workers", mlp(256), 2000, 4.5),
    "crowded": Workload("mlp 256, 4 workers", mlp(256, workers=4), 1000, 6),
    "wide": Workload("mlp 4096, 2 workers", mlp(4096), 250, 1.65),
    "gpt": Workload("gpt, 2 workers", shipped("gpt"), 200, 1.2),
    "cnn": Workload("cnn, 2 workers", shipped("cnn"), 300, 1.2),
    "nodes": Workload("mlp 4096, 2 nodes", mlp(4096), 250, 1.0),
    "clear": Workload("mlp 4096, 2 nodes, not encrypted", mlp(4096), 250, 1.25),
}


def lasting(job: Job, steps: int) -> Job:
    return replace(job, log_every=steps // 10, changes={**job.changes, "job.steps": steps})


def rate(events: Events, workers: int, steps: int) -> float:
    """Of the last four fifths of the steps."""
    warm = events.first_step(
        "warming up", lambda e: e["step"] >= steps // 5 and e["world_size"] == workers
    )
    last = events.first_step("its last step", lambda e: e["step"] >= steps)
    if last["generation"] != warm["generation"]:
        raise BenchmarkError(f"the job did not keep its {workers} workers while it was timed")
    return float((last["step"] - warm["step"]) / (last["time"] - warm["time"]))


def speed(work: Workload, contender: Contender, folder: Path) -> Sample:
    with contender(lasting(work.job, work.steps), folder) as events:
        steps_per_second = rate(events, work.job.workers, work.steps)
        score = events.process.wait_for("its test loss", lambda: events.all("evaluated") or None)
    pace = Figure(
        f"{work.title}, steps/s", more_is_better=True, least_ratio=work.target, against="torchrun"
    )
    loss = Figure(f"{work.title}, test loss", compared=False, same_within=0.05)
    return {pace: steps_per_second, loss: score[0]["loss"]}


@contextmanager
def troupe_on_two_nodes(
    job: Job, folder: Path, encrypt: bool = True, link: Link | None = None
) -> Iterator[Events]:
    spread = replace(job, changes={**job.changes, "job.cpus": 1, "job.min-workers": 2})
    with (
        cluster(folder, one_cpu_nodes=[{}, {}], encrypt=encrypt, link=link) as nodes,
        troupe(spread, folder, "--supervisor", nodes.address) as events,
    ):
        yield events


def rate_apart(job: Job, batch: int, steps: int, folder: Path) -> float:
    """Of a job's workers as jobs of their own, each with its share of the batch."""
    # Each goes on after its measured steps, so that no other has the machine to itself.
    changes = {**job.changes, "job.batch": batch // job.workers, "job.steps": 10**9}
    alone = replace(lasting(job, steps), workers=1, changes=changes)
    with ExitStack() as stack:
        jobs = []
        for index in range(job.workers):
            (folder / str(index)).mkdir()
            jobs.append(stack.enter_context(troupe(alone, folder / str(index))))
        return mean(rate(each, 1, steps) for each in jobs)


def share_kept(workers: int, folder: Path) -> float:
    steps = 8000 // workers
    folder.mkdir()
    with troupe(lasting(Job(workers), steps), folder) as events:
        together = rate(events, workers, steps)
    return 100 * together / rate_apart(Job(workers), 128, steps, folder)


def exchange(folder: Path) -> Sample:
    return {figure: share_kept(size, folder / str(size)) for size, figure in EXCHANGE.items()}
