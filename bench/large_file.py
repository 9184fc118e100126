"""One epoch over a file that is much larger than the job's memory."""

import os
import random
import struct
from array import array
from pathlib import Path

from bench.contenders import private_home
from bench.events import Events
from bench.job import TROUPE
from bench.memory_cap import memory_cap
from bench.process import BenchmarkError, running
from bench.report import Figure, Sample

ROWS, COLUMNS, BLOCK_ROWS, BATCH = 1 << 18, 4096, 512, 256
FILE_BYTES = ROWS * COLUMNS * 4
CAP_BYTES = 512 << 20
JOB = f"""
[job]
model = mlp
workers = 2
threads = 1
device = cpu
batch = {BATCH}
log-every = 16
[model]
hidden = 32
[data]
train = samples.npy
train-labels = labels.npy
"""

START = Figure("4 GiB of data in 512 MiB: command to first step (s)")
RATE = Figure("Its samples trained on (MB/s)")
LOSS = Figure("Its loss after one epoch, of the first step's (times)", under=0.1)
PEAK = Figure("Its cgroup's peak, with the file cache (MiB)")


def write_npy(path: Path, kind: str, shape: tuple[int, ...], block: bytes) -> None:
    header = repr({"descr": kind, "fortran_order": False, "shape": shape}).ljust(117) + "\n"
    with path.open("wb") as file:
        file.write(b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header.encode())
        for _ in range(ROWS // BLOCK_ROWS):
            file.write(block)
        file.flush()
        # Pages that are cached already would not count against the cap.
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def write_data(folder: Path) -> None:
    """Noise, in which each tenth column is raised: the label says which."""
    draw = random.Random(1)
    labels = [draw.randrange(10) for _ in range(BLOCK_ROWS)]
    values = (
        draw.random() + (column % 10 == label) for label in labels for column in range(COLUMNS)
    )
    write_npy(folder / "samples.npy", "<f4", (ROWS, COLUMNS), array("f", values).tobytes())
    write_npy(folder / "labels.npy", "|u1", (ROWS,), bytes(labels))


def large(folder: Path) -> Sample:
    write_data(folder)
    (folder / "job.ini").write_text(JOB)
    with memory_cap(CAP_BYTES) as cap:
        command = [*cap.wrapper, TROUPE, "run", folder / "job.ini", "--out", folder / "out"]
        with running(command, folder / "troupe.log", private_home(folder)) as process:
            events = Events(process, folder / "out")
            end = process.wait_for("its end", lambda: next(iter(events.all("finished")), None))
        if end["state"] != "completed" or events.all("lost"):
            raise BenchmarkError(f"the job did not fit its memory:\n{process.log.read_text()}")
        first, *_, last = events.all("step")
        sample = {
            START: first["time"] - process.started,
            RATE: FILE_BYTES / 1e6 / (last["time"] - first["time"]),
            LOSS: last["loss"] / first["loss"],
        }
        if cap.cgroup is not None:
            sample[PEAK] = int((cap.cgroup / "memory.max_usage_in_bytes").read_text()) / 2**20
        return sample
