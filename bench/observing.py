"""What looking at a job costs: `watch` and metrics, `status` of a crowd, and a flood of steps."""

import http.client
import json
import os
import re
import select
import subprocess
import time
from bisect import bisect
from pathlib import Path
from statistics import median

from bench.cluster import cluster
from bench.contenders import private_home, troupe
from bench.crowd import IDLE_WORKER, idle_crowd, processor_seconds
from bench.events import Event
from bench.faults import FOR_EVER
from bench.job import ROOT, TROUPE, Job
from bench.process import DEADLINE_S, BenchmarkError, resident_mb
from bench.report import Figure, Sample

WATCHED = Figure("Steps/s under `watch` and a scrape a second, of those without (%)", over=98)
WATCH_LOAD = Figure("What `watch` itself uses of one core (%)")
STATUS = Figure("`status` with 1,000 workers (ms)", under=100)
STATUS_SCRIPT = Figure("The same through `bin/troupe` (ms)", under=100)
FLOOD_MEMORY = Figure("Supervisor after a million step events, resident (MB)")
FLOOD_GROWTH = Figure("Its growth over them (MB)", under=1)

SPELL_S = 3
Span = tuple[float, float]


def ask(folder: Path, *words: str, program: Path = TROUPE) -> bytes:
    env = os.environ | private_home(folder)
    return subprocess.check_output([program, *words], env=env, timeout=DEADLINE_S)


def scrape(address: str) -> None:
    connection = http.client.HTTPConnection(address, timeout=DEADLINE_S)
    connection.request("GET", "/metrics")
    if b"troupe_rank_step_seconds" not in connection.getresponse().read():
        raise BenchmarkError("the metrics have no rank")
    connection.close()


def observe(folder: Path, metrics: str) -> tuple[Span, float]:
    """Opens `watch` and scrapes. Returns when that was, and the processor time of `watch`."""
    screen, device = os.openpty()
    env = os.environ | private_home(folder) | {"TERM": "xterm"}
    watch = subprocess.Popen([TROUPE, "watch"], env=env, stdin=device, stdout=device)
    try:
        drawn = b""
        while b"q leaves" not in drawn:
            if not select.select([screen], [], [], DEADLINE_S)[0]:
                raise BenchmarkError("watch drew nothing")
            drawn += os.read(screen, 65536)
        began, used = time.time(), processor_seconds(watch.pid)
        for second in range(1, SPELL_S + 1):
            scrape(metrics)
            while (left := began + second - time.time()) > 0:
                if select.select([screen], [], [], left)[0]:
                    os.read(screen, 65536)
        return (began, time.time()), processor_seconds(watch.pid) - used
    finally:
        watch.terminate()
        watch.wait()
        os.close(screen)
        os.close(device)


def rate_within(spans: list[Span], steps: list[Event]) -> float:
    times = [each["time"] for each in steps]
    ends = [
        (steps[bisect(times, began)], steps[bisect(times, ended) - 1]) for began, ended in spans
    ]
    done = sum(last["step"] - first["step"] for first, last in ends)
    return float(done / sum(last["time"] - first["time"] for first, last in ends))


def watched(folder: Path) -> Sample:
    observed: list[Span] = []
    alone: list[Span] = []
    load = 0.0
    with troupe(Job(workers=2, log_every=10), folder, *FOR_EVER, "--metrics", "0") as events:
        events.first_step("warming up", lambda e: e["step"] >= 2000 and e["world_size"] == 2)
        metrics = json.loads(ask(folder, "status", "--json"))["metrics"]
        # Short spells of one job take turns, since a machine drifts by more than is looked for.
        for looks in (True, False, False, True) * 5:
            if looks:
                span, seconds = observe(folder, metrics)
                observed.append(span)
                load += seconds
            else:
                time.sleep(SPELL_S)
                alone.append((time.time() - SPELL_S, time.time()))
        steps = events.all("step")
    return {
        WATCHED: 100 * rate_within(observed, steps) / rate_within(alone, steps),
        WATCH_LOAD: 100 * load / (SPELL_S * len(observed)),
    }


def status_ms(folder: Path, program: Path) -> float:
    times = []
    for _ in range(21):
        began = time.perf_counter()
        text = ask(folder, "status", program=program)
        times.append(1000 * (time.perf_counter() - began))
        if not re.search(rb"^999 .* training", text, re.M):
            raise BenchmarkError(f"status lacks the last rank:\n{text.decode()[:3000]}")
        time.sleep(0.1)
    return median(times)


def status(folder: Path) -> Sample:
    with idle_crowd(1000, folder):
        return {
            STATUS: status_ms(folder, ROOT / "build/bin/troupe"),
            STATUS_SCRIPT: status_ms(folder, TROUPE),
        }


def flood(folder: Path) -> Sample:
    warm, more = 100_000, 1_000_000
    options = ("--set", f"job.program={IDLE_WORKER}", "--set", "job.model=counter", *FOR_EVER)
    with (
        cluster(folder) as nodes,
        troupe(Job(1, log_every=1), folder, "--supervisor", nodes.address, *options) as events,
    ):

        def resident_after(step: int) -> tuple[int, float] | None:
            jobs = json.loads(ask(folder, "status", "--json"))["jobs"]
            done = jobs[0]["step"] if jobs else 0
            return (done, resident_mb(nodes.supervisor_pid)) if done >= step else None

        first, before = events.process.wait_for("warming up", lambda: resident_after(warm))
        last, after = events.process.wait_for("all steps", lambda: resident_after(first + more))
    with (folder / "out/events.jsonl").open("rb") as lines:
        if sum(b'"event":"step"' in line for line in lines) < last:
            raise BenchmarkError("some steps were not logged")
    return {FLOOD_MEMORY: after, FLOOD_GROWTH: after - before}
