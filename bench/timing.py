"""The measures that every contender takes part in."""

import os
import signal
import time
from pathlib import Path

from bench.contenders import Contender
from bench.job import Job
from bench.report import Figure, Sample

SPEED = Figure("Steps/s, 2 workers", more_is_better=True, least_ratio=2.5)
RECOVERY = Figure("SIGKILL to the next step, 4 workers (ms)", least_ratio=30)
REPEATED = Figure("Steps repeated after it", compared=False, under=1)
FULL_SIZE = Figure("SIGKILL to a step on 4 workers again (ms)")
START = Figure("Command to first step, 4 workers (s)", least_ratio=3)


def speed(contender: Contender, folder: Path) -> Sample:
    with contender(Job(workers=2), folder) as events:
        full = events.first_step("a step on 2 workers", lambda e: e["world_size"] == 2)
        warm = events.first_step("warming up", lambda e: e["step"] >= full["step"] + 199)
        last = events.first_step("3000 steps", lambda e: e["step"] >= warm["step"] + 3000)
    return {SPEED: (last["step"] - warm["step"]) / (last["time"] - warm["time"])}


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


def start(contender: Contender, folder: Path) -> Sample:
    with contender(Job(workers=4), folder) as events:
        first = events.first_step("a step on 4 workers", lambda e: e["world_size"] == 4)
    return {START: first["time"] - events.process.started}
