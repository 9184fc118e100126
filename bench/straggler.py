"""Two workers, of which one has a quarter of a core."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from bench import python_jobs
from bench.contenders import Contender, troupe
from bench.events import Events
from bench.job import JOB_FILE, Job
from bench.report import Figure, Sample

JOB = Job(
    2,
    log_every=1,
    file=JOB_FILE.with_name("gpt.ini"),
    changes={"job.steps": 10**9, "job.batch": 80, "job.micro-batch": 16},
)
SETTLING_S = 12
MEASURED_S = 20


def pin(pid: int, core: int) -> None:
    for thread in Path(f"/proc/{pid}/task").iterdir():
        os.sched_setaffinity(int(thread.name), {core})


@contextmanager
def three_rivals_on(core: int) -> Iterator[None]:
    with ExitStack() as stack:
        for _ in range(3):
            rival = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while 1: pass"]))
            stack.callback(rival.kill)
            pin(rival.pid, core)
        yield


def steps_per_second(*jobs: Events) -> float:
    """The sum of theirs, when their two workers are pinned to the two kinds of core."""
    cores = sorted(os.sched_getaffinity(0))[:2]
    firsts = [each.first_step("a first step", lambda _: True) for each in jobs]
    pids = [
        pid
        for job, first in zip(jobs, firsts, strict=True)
        for pid in job.pids(first["generation"])
    ]
    for pid, core in zip(pids, cores, strict=True):
        pin(pid, core)
    with three_rivals_on(cores[1]):
        began = time.time() + SETTLING_S
        time.sleep(SETTLING_S + MEASURED_S)
        timed = [[step for step in job.all("step") if step["time"] > began] for job in jobs]
    return float(sum((len(each) - 1) / (each[-1]["time"] - each[0]["time"]) for each in timed))


def part_of_summed_speeds(contender: Contender, folder: Path) -> float:
    for name in ("together", "fast", "slow"):
        (folder / name).mkdir(parents=True)
    with contender(JOB, folder / "together") as both:
        together = steps_per_second(both)
    alone = replace(JOB, workers=1)
    with contender(alone, folder / "fast") as fast, contender(alone, folder / "slow") as slow:
        return 100 * together / steps_per_second(fast, slow)


def straggler(folder: Path) -> Sample:
    return {
        Figure(
            f"{language}, one of 2 workers 4 times slower, % of their summed speeds", over=85
        ): part_of_summed_speeds(contender, folder / language)
        for language, contender in (("C++", troupe), ("Python", python_jobs.troupe))
    }
