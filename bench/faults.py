"""What faults, exact mode and checkpoints cost, each against troupe without them."""

import os
import signal
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from statistics import median

from bench.contenders import troupe
from bench.events import Events
from bench.job import Job
from bench.report import Figure, Sample

USEFUL = Figure("Steps with a kill every 3 s, of those with none (%)", over=75)
FROZEN = Figure("SIGSTOP to the next step, past the timeout (ms)", under=500)
EXACT = Figure("Steps/s in exact mode, of ordinary ones (%)", over=75)
PAUSE = Figure("Pause for a checkpoint of 39 MB (ms)")
PAUSE_COPIES = Figure("The same, in copies of that size to new memory", under=2)

FOR_EVER = ("--set", "job.steps=1e9")
KILL_INTERVAL_S = 3
HEARTBEAT_TIMEOUT_S = 2


def rate(events: Events, seconds: float, meanwhile: Callable[[], object]) -> float:
    """Steps a second, after warming up, with `meanwhile` called again and again."""
    first = events.first_step("warming up", lambda e: e["step"] >= 300)
    while time.time() < first["time"] + seconds:
        meanwhile()
    ended = time.time()
    last = events.first_step("a last step", lambda e: e["time"] >= ended)
    return float((last["step"] - first["step"]) / (last["time"] - first["time"]))


def calm_rate(workers: int, folder: Path, *options: str) -> float:
    folder.mkdir()
    with troupe(Job(workers), folder, *FOR_EVER, *options) as events:
        return rate(events, 6, lambda: time.sleep(1))


def churn(folder: Path) -> Sample:
    with troupe(Job(workers=4), folder, *FOR_EVER) as events:

        def kill_one() -> None:
            generation = events.all("ranked")[-1]["generation"]
            pids = events.pids(generation)
            os.kill(pids[len(events.all("lost")) % len(pids)], signal.SIGKILL)
            time.sleep(KILL_INTERVAL_S)

        struck = rate(events, 5 * KILL_INTERVAL_S, kill_one)
    return {USEFUL: 100 * struck / calm_rate(4, folder / "calm")}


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
