"""What faults, exact mode and checkpoints cost, each against troupe without them."""

import os
import signal
import time
from collections.abc import Callable
from itertools import cycle, pairwise
from pathlib import Path
from statistics import median

from bench.contenders import Contender, troupe
from bench.events import Events
from bench.job import Job
from bench.report import Figure, Sample

USEFUL = Figure("Steps with a kill every 3 s, of those with none (%)", over=75)
PYTHON_SAMPLES = Figure("Python, samples/s with a kill every 15 s", more_is_better=True)
PYTHON_USEFUL = Figure("The same, of those with none (%)", compared=False, over=85)
FROZEN = Figure("SIGSTOP to the next step, past the timeout (ms)", under=500)
EXACT = Figure("Steps/s in exact mode, of ordinary ones (%)", over=75)
PAUSE = Figure("Pause for a checkpoint of 39 MB (ms)")
PAUSE_COPIES = Figure("The same, in copies of that size to new memory", under=2)

FOR_EVER = ("--set", "job.steps=1e9")
HEARTBEAT_TIMEOUT_S = 2


def rate(events: Events, seconds: float, meanwhile: Callable[[], object]) -> float:
    """Steps a second, after warming up, with `meanwhile` called again and again."""
    events.first_step("warming up", lambda e: e["step"] >= 300)
    first = events.all("step")[-1]
    while time.time() < first["time"] + seconds:
        meanwhile()
    ended = time.time()
    last = events.first_step("a last step", lambda e: e["time"] >= ended)
    return float((last["step"] - first["step"]) / (last["time"] - first["time"]))


def calm_rate(workers: int, folder: Path, *options: str) -> float:
    folder.mkdir()
    with troupe(Job(workers), folder, *FOR_EVER, *options) as events:
        return rate(events, 6, lambda: time.sleep(1))


def rate_with_kills(events: Events, interval_s: float, kills: int) -> float:
    ranks = cycle((1, 2, 3))  # A peer's rank 0 writes its events.

    def kill_one() -> None:
        os.kill(events.pids(events.all("ranked")[-1]["generation"])[next(ranks)], signal.SIGKILL)
        time.sleep(interval_s)

    return rate(events, kills * interval_s, kill_one)


def churn(folder: Path) -> Sample:
    with troupe(Job(workers=4), folder, *FOR_EVER) as events:
        struck = rate_with_kills(events, 3, kills=5)
    return {USEFUL: 100 * struck / calm_rate(4, folder / "calm")}


def python_churn(contender: Contender, folder: Path) -> Sample:
    batch = 128
    changes = {"job.steps": 10**9, "job.batch": batch}
    with contender(Job(4, log_every=10, checkpoint_every=100, changes=changes), folder) as events:
        calm = rate(events, 10, lambda: time.sleep(1))
        struck = rate_with_kills(events, 15, kills=3)
    return {PYTHON_SAMPLES: batch * struck, PYTHON_USEFUL: 100 * struck / calm}


def frozen(folder: Path) -> Sample:
    config = folder / "cluster.ini"
    config.write_text(f"[middleman]\nconnection-timeout = {HEARTBEAT_TIMEOUT_S}s\n")
    with troupe(Job(workers=4), folder, "--config-file", str(config)) as events:
        generation = events.first_step("step 300", lambda e: e["step"] >= 300)["generation"]
        stopped = time.time()
        os.kill(events.pids(generation)[1], signal.SIGSTOP)
        after = events.first_step("recovering", lambda e: e["generation"] > generation)
    return {FROZEN: 1000 * (after["time"] - stopped - HEARTBEAT_TIMEOUT_S)}


def exact(folder: Path) -> Sample:
    options = ("--set", "job.exact=true", "--set", "job.shards=2")
    return {EXACT: 100 * calm_rate(2, folder / "exact", *options) / calm_rate(2, folder / "plain")}


def checkpoint(folder: Path) -> Sample:
    every = 50
    options = ("--set", "model.hidden=4096", "--set", f"job.checkpoint-every={every}")
    with troupe(Job(workers=1, log_every=1), folder, *options) as events:
        events.first_step("some checkpoints", lambda e: e["step"] > 6 * every)
        state = (Path(events.all("checkpoint")[-1]["path"]) / "state.safetensors").read_bytes()
        lengths = {a["step"]: b["time"] - a["time"] for a, b in pairwise(events.all("step"))}
    pause = median(v for k, v in lengths.items() if k % every == 0) - median(lengths.values())
    copies = []
    for _ in range(5):
        started = time.perf_counter()
        bytearray(state)
        copies.append(time.perf_counter() - started)
    return {PAUSE: 1000 * pause, PAUSE_COPIES: pause / median(copies)}
