"""What the shuffle costs a job, on one worker and on many."""

import subprocess
from pathlib import Path

from bench.job import ROOT
from bench.process import DEADLINE_S
from bench.report import Figure, Sample

ONE = Figure("Shuffling 10 million samples on 1 worker (s)")
MANY = Figure("The same on 256 workers, added up (s)")
GROWTH = Figure("Its cost on 256 workers (times)", under=1.2)


def seconds_on(workers: int) -> float:
    command = [str(ROOT / "build/bin/draw_epoch"), str(workers)]
    return float(subprocess.check_output(command, timeout=DEADLINE_S))


def shuffle(_folder: Path) -> Sample:
    one, many = seconds_on(1), seconds_on(256)
    return {ONE: one, MANY: many, GROWTH: many / one}
