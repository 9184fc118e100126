"""A worker group's start and an empty call, against Ray."""

import json
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from bench.contenders import private_home
from bench.job import ROOT
from bench.process import running
from bench.report import Figure, Sample

CALL = Figure("Empty call on 4 workers, round trip (us)", least_ratio=3)
START = Figure("Start of a group of 4 (s)", least_ratio=5)
CONNECTED_START = Figure("Start of 4 with a Gloo process group (s)", least_ratio=5)


def timed_by(driver: Sequence[object], log: Path, env: Mapping[str, str]) -> Sample:
    with running(driver, log, env) as process:
        found = process.wait_for(
            "its figures", lambda: re.search(r'\{.*"connected_start".*\}', log.read_text())
        )
    seconds = json.loads(found[0])
    return {
        CALL: 1e6 * seconds["call"],
        START: seconds["start"],
        CONNECTED_START: seconds["connected_start"],
    }


def troupe(folder: Path) -> Sample:
    return timed_by([ROOT / "build/bin/group_driver"], folder / "troupe.log", private_home(folder))


def ray(folder: Path) -> Sample:
    env = {
        "PYTHONPATH": str(ROOT / "build/venv/ray"),
        "RAY_USAGE_STATS_ENABLED": "0",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    return timed_by([sys.executable, ROOT / "bench/ray_driver.py", folder], folder / "ray.log", env)
