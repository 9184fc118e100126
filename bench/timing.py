"""What a start, a failure and a larger model cost."""

import os
import signal
import time
from dataclasses import replace
from pathlib import Path

from bench.contenders import Contender, troupe
from bench.events import Events
from bench.job import Job
from bench.process import proportional_mb
from bench.report import Figure, Sample

RECOVERY = Figure("SIGKILL to the next step, 4 workers (ms)", least_ratio=400, against="torchrun")
REPEATED = Figure("Steps repeated after it", compared=False, under=1)
FULL_SIZE = Figure("SIGKILL to a step on 4 workers again (ms)")
START = Figure("Command to first step, 4 workers (s)", least_ratio=8, against="torchrun")
FOOTPRINT = Figure("Peak memory of the whole job, PSS (MB)", least_ratio=2, against="torchrun")


def recovery(contender: Contender, folder: Path) -> Sample:
    with contender(Job(workers=4, log_every=1, checkpoint_every=100), folder) as events:
        # Halfway between two checkpoints, where a failure falls on average.
        before = events.first_step("step 250", lambda e: e["step"] >= 250 and e["world_size"] == 4)
        generation = before["generation"]
        victim = events.pids(generation)[1]
        killed = time.time()
        os.kill(victim, signal.SIGKILL)
        after = events.first_step("recovering", lambda e: e["generation"] > generation)
        full = events.first_step(
            "growing again", lambda e: e["generation"] > generation and e["world_size"] == 4
        )
        reached = max(e["step"] for e in events.all("step") if e["generation"] == generation)
    return {
        RECOVERY: 1000 * (after["time"] - killed),
        REPEATED: max(0, reached + 1 - after["step"]),
        FULL_SIZE: 1000 * (full["time"] - killed),
    }


def python_recovery(contender: Contender, folder: Path) -> Sample:
    return {
        replace(
            figure, title=f"Python, {figure.title}", least_ratio=figure.least_ratio and 100
        ): each
        for figure, each in recovery(contender, folder).items()
    }


def start(contender: Contender, folder: Path) -> Sample:
    with contender(Job(workers=4), folder) as events:
        first = events.first_step("a step on 4 workers", lambda e: e["world_size"] == 4)
    return {START: first["time"] - events.process.started}


def peak_mb(events: Events, last_step: int) -> float:
    """The most that the job holds at any look, until it has reached `last_step`."""
    looks = []

    def look() -> bool | None:
        looks.append(proportional_mb(events.process.popen.pid))
        return any(each["step"] >= last_step for each in events.all("step")) or None

    events.process.wait_for(f"step {last_step}", look)
    return max(looks)


def footprint(contender: Contender, folder: Path) -> Sample:
    with contender(Job(workers=4), folder) as events:
        return {FOOTPRINT: peak_mb(events, last_step=500)}


def costs_of(hidden: int, folder: Path) -> dict[str, float]:
    folder.mkdir()
    with troupe(Job(workers=2, log_every=1, changes={"model.hidden": hidden}), folder) as events:
        memory = peak_mb(events, last_step=10)
        warm = events.all("step")[-1]
        last = events.first_step("30 steps", lambda e: e["step"] >= warm["step"] + 30)
        killed = time.time()
        os.kill(events.pids(last["generation"])[1], signal.SIGKILL)
        after = events.first_step("recovering", lambda e: e["generation"] > last["generation"])
    step = (last["time"] - warm["time"]) / (last["step"] - warm["step"])
    return {"step": step, "recovery": after["time"] - killed, "memory": memory}


def growth(folder: Path) -> Sample:
    small, large = (costs_of(hidden, folder / str(hidden)) for hidden in (4096, 40960))
    return {
        Figure(f"A model 10 times larger, times the {cost}", under=10): large[cost] / small[cost]
        for cost in small
    }
