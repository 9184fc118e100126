"""Hugging Face's Trainer and Lightning: the same script as a job, and under torchrun."""

import os
import signal
import time
from pathlib import Path

from bench import speed
from bench.contenders import PEERS, peer, peer_environment, private_home
from bench.events import Events
from bench.job import TROUPE
from bench.process import running
from bench.report import Figure, Sample

SCRIPT = PEERS / "trainer_train.py"
STEPS = 250


def pace(kind: str) -> Figure:
    return Figure(f"{kind}, 2 workers, steps/s", more_is_better=True, least_ratio=1)


def torchrun(kind: str, folder: Path) -> Sample:
    launcher = ("-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1")
    with peer("torchrun", folder, *launcher, "--nproc-per-node=2", SCRIPT, kind, folder) as events:
        return {pace(kind): speed.rate(events, 2, STEPS)}


def troupe(kind: str, folder: Path) -> Sample:
    out = folder / "out"
    settings = (f"--set=job.{each}" for each in ("log-every=1", "threads=1", "device=cpu"))
    command = [
        TROUPE,
        "run",
        "--workers=2",
        "--standby",
        "--out",
        out,
        *settings,
        SCRIPT,
        kind,
        out,
    ]
    variables = peer_environment(folder) | private_home(folder)
    with running(command, folder / "troupe.log", variables) as process:
        events = Events(process, out)
        # The standby's imports are over by then.
        warm = events.first_step("warming up", lambda e: e["step"] >= STEPS)
        last = events.first_step("its last step", lambda e: e["step"] >= 1.8 * STEPS)
        step = (last["time"] - warm["time"]) / (last["step"] - warm["step"])
        killed = time.time()
        os.kill(events.pids(last["generation"])[0], signal.SIGKILL)
        alone = events.first_step("a step alone", lambda e: e["generation"] > last["generation"])
        full = events.first_step(
            "growing again", lambda e: e["step"] > alone["step"] and e["world_size"] == 2
        )
    pause = alone["time"] - killed
    allowed = Figure(f"{kind}, that as % of two steps and 0.2 s", compared=False, under=100)
    return {
        pace(kind): 1 / step,
        Figure(f"{kind}, SIGKILL to the next step (ms)", compared=False): 1000 * pause,
        allowed: 100 * pause / (2 * step + 0.2),
        Figure(f"{kind}, until full size with --standby (s)", compared=False): full["time"]
        - killed,
    }
