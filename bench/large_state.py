"""A model of 100M parameters on 4 workers: its memory, and the time of its checkpoints."""

import subprocess
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from itertools import pairwise
from pathlib import Path
from statistics import median

from bench import python_jobs
from bench.capped_links import LINK_BITS_PER_SECOND, capped_store
from bench.cluster import Cluster, cluster
from bench.contenders import PEERS, peer, troupe
from bench.events import Events
from bench.job import JOB_FILE, Job
from bench.process import DEADLINE_S, descendants, own_mb
from bench.report import Figure, Sample

WORKERS = 4
PARAMETERS = 100_000_000
SAVED_BYTES = 12 * PARAMETERS  # The weights, and AdamW's two moments.

Start = Callable[..., AbstractContextManager[Events]]
LANGUAGES: dict[str, Start] = {"C++": troupe, "Python": python_jobs.troupe}

Costs = dict[str, float]


def job_of(parameters: int, workers: int = WORKERS) -> Job:
    layers, heads = 8, 4
    width = heads * round((parameters / (12 * layers)) ** 0.5 / heads)
    model = {"layers": layers, "heads": heads, "width": width, "context": 4}
    changes = {f"model.{key}": value for key, value in model.items()}
    changes |= {"job.batch": 12, "job.steps": 10**9}
    return Job(workers, log_every=1, file=JOB_FILE.with_name("gpt.ini"), changes=changes)


def at_both_sizes(
    costs: Callable[[Start, int, Path], Costs], language: str, folder: Path
) -> tuple[Costs, Sample]:
    """The costs of the large model, and how much they exceed those of one a tenth its size."""
    found = []
    for parameters in (PARAMETERS // 10, PARAMETERS):
        (own := folder / f"{language}-{parameters}").mkdir()
        found.append(costs(LANGUAGES[language], parameters, own))
    small, large = found
    return large, {
        Figure(f"{language}, 10M to 100M parameters, times the {name}", under=12): cost
        / small[name]
        for name, cost in large.items()
    }


def steps_on(
    events: Events, size: int, count: int, meanwhile: Callable[[], object] = lambda: None
) -> float:
    """Waits for so many steps on `size` workers, and returns the median time of one."""
    before = len(events.all("step"))

    def look() -> list[float] | None:
        meanwhile()
        times = [each["time"] for each in events.all("step")[before:] if each["world_size"] == size]
        return times if len(times) > count else None

    times = events.process.wait_for(f"{count} steps on {size} workers", look)
    return median(later - earlier for earlier, later in pairwise(times))


def memory_with(start: Start, parameters: int, folder: Path, sharded: bool) -> Costs:
    looks: list[float] = []

    def look() -> None:
        looks.extend(1e6 * own_mb(each) for each in descendants(nodes.agent_pid))

    def is_saved() -> bool | None:
        look()
        return bool(events.all("checkpoint")) or None

    folder.mkdir()
    job, setting = job_of(parameters, WORKERS - 1), f"--set=job.shard-optimizer={sharded}"
    with (
        cluster(folder) as nodes,
        start(job, folder, "--supervisor", nodes.address, setting) as events,
    ):
        steps_on(events, WORKERS - 1, 2, look)
        nodes.tell("scale", WORKERS).wait()
        steps_on(events, WORKERS, 2, look)
        with nodes.tell("checkpoint"):
            events.process.wait_for("a checkpoint", is_saved)
        peak, step = max(looks), steps_on(events, WORKERS, 20)
        looks.clear()
        steps_on(events, WORKERS, 4, look)
    return {"peak": peak, "step": step, "steady": max(looks)}


def memory_costs(start: Start, parameters: int, folder: Path) -> Costs:
    return {
        f"{kind} {name}": cost
        for kind in ("unsharded", "sharded")
        for name, cost in memory_with(start, parameters, folder / kind, kind == "sharded").items()
    }


def memory(folder: Path) -> Sample:
    sample: Sample = {}
    for language in LANGUAGES:
        costs, growth = at_both_sizes(memory_costs, language, folder)
        limits = {
            "unsharded peak": 21,
            "unsharded steady": None,
            "sharded peak": 21,
            "sharded steady": 14,
        }
        for name, limit in limits.items():
            figure = Figure(f"{language}, a worker's {name} (bytes a parameter)", under=limit)
            sample[figure] = costs[name] / PARAMETERS
        step = Figure(f"{language}, steps/s sharded, of those unsharded (%)", over=100)
        sample |= {step: 100 * costs["unsharded step"] / costs["sharded step"], **growth}
    return sample


def seconds_to_save(start: Start, job: Job, folder: Path, nodes: Cluster, place: object) -> Costs:
    """From the command, or the end of the step under way, until the checkpoint is confirmed."""
    costs: Costs = {}
    options = ("--supervisor", nodes.address, f"--set=job.checkpoints={place}")
    with start(job, folder, *options) as events:
        for command, name in (
            ("checkpoint", "time while training"),
            ("cancel", "time at a cancel"),
        ):
            steps_on(events, WORKERS, 3)
            asked = time.time()
            nodes.tell(command).wait(DEADLINE_S)
            saved = events.all("checkpoint")[len(costs)]
            [ended] = (each["time"] for each in events.all("step") if each["step"] == saved["step"])
            costs[name] = saved["time"] - max(asked, ended)
    return costs


def folder_costs(start: Start, parameters: int, folder: Path) -> Costs:
    with cluster(folder) as nodes:
        return seconds_to_save(start, job_of(parameters), folder, nodes, folder / "store")


def seconds_of_dd(folder: Path) -> float:
    started = time.time()
    command = ["dd", "if=/dev/zero", f"of={folder / 'dd'}", "bs=16M", f"count={SAVED_BYTES}"]
    subprocess.run([*command, "iflag=count_bytes", "conv=fsync", "status=none"], check=True)
    return time.time() - started


def at_a_stop(language: str) -> Figure:
    return Figure(f"{language}, 1.2 GB to a folder, with training stopped (s)", least_ratio=1)


def to_folder(folder: Path) -> Sample:
    sample: Sample = {}
    for language in LANGUAGES:
        costs, growth = at_both_sizes(folder_costs, language, folder)
        stopped = costs["time at a cancel"]
        sample[at_a_stop(language)] = stopped
        sample[Figure(f"{language}, the same in times of dd", under=1.5)] = stopped / seconds_of_dd(
            folder
        )
        sample[Figure(f"{language}, while training (s)")] = costs["time while training"]
        sample |= growth
    return sample


def torch_to_folder(folder: Path) -> Sample:
    with peer(
        "checkpoint",
        folder,
        *("-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"),
        *(f"--nproc-per-node={WORKERS}", PEERS / "distributed_checkpoint.py"),
        *(job_of(PARAMETERS).write(folder), folder),
    ) as events:
        [saved] = events.process.wait_for("a checkpoint", lambda: events.all("checkpoint") or None)
    return {at_a_stop(language): saved["seconds"] for language in LANGUAGES}


def s3_costs(start: Start, parameters: int, folder: Path) -> Costs:
    with capped_store(folder, WORKERS) as links, cluster(folder, links) as nodes:
        return seconds_to_save(start, job_of(parameters), folder, nodes, "s3://bucket/run")


def to_s3(folder: Path) -> Sample:
    sample: Sample = {}
    for language in LANGUAGES:
        costs, growth = at_both_sizes(s3_costs, language, folder)
        for name, seconds in costs.items():
            figure = Figure(
                f"{language}, one link's time for 1.2 GB to S3, over the {name}", over=3
            )
            sample[figure] = 8 * SAVED_BYTES / LINK_BITS_PER_SECOND / seconds
        sample |= growth
    return sample
