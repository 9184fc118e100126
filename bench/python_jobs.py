"""Python jobs: what a join and a worker cost, and what troupe costs a script that runs alone."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import pairwise
from pathlib import Path
from statistics import median

from bench import speed
from bench.contenders import PEERS, Contender, peer, peer_environment, private_home
from bench.events import Events
from bench.job import JOB_FILE, TROUPE, Job
from bench.process import own_mb, running
from bench.report import Figure, Sample

PAUSE = Figure("Longest pause from a kill until full size, compiled (steps' time)", under=5)
STEP = Figure("Its step (ms)", compared=False)
MEMORY = Figure("Peak memory of a Python worker, 13M parameters (MB)", least_ratio=1)


@contextmanager
def script(name: str, job: Job, folder: Path, *options: str) -> Iterator[Events]:
    out = folder / "out"
    settings = (f"log-every={job.log_every}", "threads=1", "device=cpu")
    command: list[object] = [TROUPE, "run", "--workers", job.workers, "--out", out, *options]
    command += [*(f"--set=job.{each}" for each in settings), PEERS / name, job.write(folder), out]
    variables = peer_environment(folder) | private_home(folder)
    with running([*command, job.workers], folder / "troupe.log", variables) as process:
        yield Events(process, out)


def troupe(job: Job, folder: Path, *options: str) -> AbstractContextManager[Events]:
    return script("troupe_train.py", job, folder, *options)


def rejoin(folder: Path) -> Sample:
    job = Job(2, log_every=1, file=JOB_FILE.with_name("cnn.ini"), changes={"job.batch": 512})
    with script("compiled_train.py", job, folder) as events:
        before = events.first_step("step 60", lambda e: e["step"] >= 60 and e["world_size"] == 2)
        os.kill(events.pids(before["generation"])[1], signal.SIGKILL)
        alone = events.first_step("a step alone", lambda e: e["world_size"] == 1 and e["step"] > 60)
        full = events.first_step(
            "growing again", lambda e: e["step"] > alone["step"] and e["world_size"] == 2
        )
        events.first_step("a few more steps", lambda e: e["step"] > full["step"] + 5)
        times = [each["time"] for each in events.all("step")]
    gaps = [later - earlier for earlier, later in pairwise(times)]
    usual = median(gaps[30:59])
    return {PAUSE: max(gaps[59:]) / usual, STEP: 1000 * usual}


def memory(contender: Contender, folder: Path) -> Sample:
    with contender(Job(2, log_every=1, changes={"model.hidden": 16384}), folder) as events:
        first = events.first_step("a step on 2 workers", lambda e: e["world_size"] == 2)
        pids = events.pids(first["generation"])
        looks: list[float] = []
        while events.all("step")[-1]["step"] < 30:
            looks += map(own_mb, pids)
            time.sleep(0.02)
    return {MEMORY: max(looks)}


def alone(with_troupe: bool, folder: Path) -> Sample:
    name, last = ("troupe_train.py", "alone") if with_troupe else ("lone_train.py", "eager")
    sample = {}
    for work in (speed.WORKLOADS["speed"], speed.WORKLOADS["cnn"]):
        model = work.title.split(",")[0]
        (out := folder / model).mkdir()
        job = speed.lasting(work.job, work.steps).write(out)
        title = f"{model} under plain python, steps/s"
        with peer("alone", out, PEERS / name, job, out, last) as events:
            pace = speed.rate(events, 1, work.steps)
        sample[Figure(title, more_is_better=True, least_ratio=0.97)] = pace
    return sample
