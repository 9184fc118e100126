"""The time and memory that reading a CSV file takes, at two sizes."""

import json
import random
import subprocess
from pathlib import Path

from bench.job import ROOT
from bench.process import DEADLINE_S
from bench.report import Figure, Sample

READ_DATA = ROOT / "build/bin/read_data"
SMALL_MB, LARGE_MB = 10, 100
TIME = {size: Figure(f"Reading {size} MB of CSV (s)") for size in (SMALL_MB, LARGE_MB)}
MEMORY = {size: Figure(f"Reading {size} MB of CSV (MB of memory)") for size in (SMALL_MB, LARGE_MB)}
TIME_GROWTH = Figure("Time for 10 times the CSV (times)", under=12)
MEMORY_GROWTH = Figure("Memory for 10 times the CSV (times)", under=12)


def write_table(path: Path, megabytes: int) -> None:
    """Twenty columns of real numbers and one of text labels."""
    draw = random.Random(1)
    rows = "".join(
        "".join(f"{draw.gauss(0, 10 ** (column % 5)):.4f}," for column in range(20))
        + draw.choice(["ash\n", "beech\n", "cedar\n"])
        for _ in range(500)
    )
    with path.open("w") as table:
        table.write("".join(f"x{column}," for column in range(20)) + "label\n")
        for _ in range(round(megabytes * 1e6 / len(rows))):
            table.write(rows)


def csv(folder: Path) -> Sample:
    sample: Sample = {}
    for size in (SMALL_MB, LARGE_MB):
        write_table(folder / "table.csv", size)
        command = [str(READ_DATA), "job.model=mlp", f"data.train={folder / 'table.csv'}"]
        cost = json.loads(subprocess.check_output(command, timeout=DEADLINE_S))
        sample[TIME[size]] = cost["seconds"]
        # The decoded copy is in memory too, though in no process's resident set yet.
        sample[MEMORY[size]] = (cost["peak_resident_bytes"] + cost["decoded_bytes"]) / 1e6
    sample[TIME_GROWTH] = sample[TIME[LARGE_MB]] / sample[TIME[SMALL_MB]]
    sample[MEMORY_GROWTH] = sample[MEMORY[LARGE_MB]] / sample[MEMORY[SMALL_MB]]
    return sample
