"""A worker group's start and an empty call, against Ray."""

import json
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from bench.contenders import PEERS, peer_environment, private_home
from bench.job import ROOT
from bench.process import running
from bench.report import Figure, Sample

CALL = Figure("Empty call on 4 workers, round trip (us)", least_ratio=3)
START = Figure("Start of a group of 4 (s)", least_ratio=5)
CONNECTED_START = Figure("Start of 4 with a process group over TCP (s)", least_ratio=5)


def printed_by(driver: Sequence[object], log: Path, env: Mapping[str, str], key: str) -> Any:
    """The line of JSON that has `key`."""
    with running(driver, log, env) as process:
        found = process.wait_for(
            "its figures", lambda: re.search(rf'\{{.*"{key}".*\}}(?=\n)', log.read_text())
        )
    return json.loads(found[0])


def ray_command(script: str, folder: Path, *more: str) -> tuple[list[object], dict[str, str]]:
    return [sys.executable, PEERS / script, folder, *more], peer_environment(folder)


def timed_by(driver: Sequence[object], env: Mapping[str, str], log: Path) -> Sample:
    seconds = printed_by(driver, log, env, "connected_start")
    return {
        CALL: 1e6 * seconds["call"],
        START: seconds["start"],
        CONNECTED_START: seconds["connected_start"],
    }


def troupe(folder: Path) -> Sample:
    return timed_by([ROOT / "build/bin/group_driver"], private_home(folder), folder / "troupe.log")


def ray(folder: Path) -> Sample:
    return timed_by(*ray_command("ray_driver.py", folder), folder / "ray.log")
