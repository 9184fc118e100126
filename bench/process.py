"""Processes that a benchmark starts, watches and ends."""

import os
import re
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

DEADLINE_S = 300
# Rare enough to take no core from the contenders. Times come from their events, not from polling.
POLL_S = 0.05

Found = TypeVar("Found")


class BenchmarkError(Exception):
    """A contender failed, so there is no figure to report."""


@dataclass(frozen=True)
class Process:
    popen: subprocess.Popen[bytes]
    log: Path
    started: float
    """When the command was given, in Unix seconds."""

    def wait_for(self, what: str, look: Callable[[], Found | None]) -> Found:
        """Returns what `look` finds, unless the process ends or the deadline passes first."""
        deadline = time.monotonic() + DEADLINE_S
        while True:
            ended = self.popen.poll() is not None
            if (found := look()) is not None:
                return found
            if ended or time.monotonic() > deadline:
                cause = "ended" if ended else f"took over {DEADLINE_S} s"
                output = self.log.read_text(errors="replace")[-3000:]
                raise BenchmarkError(f"{self.log.stem} {cause} before {what}:\n{output}")
            time.sleep(POLL_S)


@contextmanager
def running(command: Sequence[object], log: Path, env: Mapping[str, str]) -> Iterator[Process]:
    """Runs a command for the length of a block, then ends it as Ctrl-C would."""
    with log.open("wb") as output:
        started = time.time()
        popen = subprocess.Popen(
            [str(word) for word in command],
            env={**os.environ, **env},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        yield Process(popen, log, started)
    finally:
        popen.send_signal(signal.SIGINT)
        try:
            popen.wait(60)
        except subprocess.TimeoutExpired:
            os.killpg(popen.pid, signal.SIGKILL)
            popen.wait()


def resident_mb(pid: int) -> float:
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6


def _read_proc(file: Path) -> str:
    try:
        return file.read_text()
    except (FileNotFoundError, ProcessLookupError):
        return ""


def descendants(pid: int) -> list[int]:
    lists = map(_read_proc, Path(f"/proc/{pid}/task").glob("*/children"))
    children = list(map(int, " ".join(lists).split()))
    return children + [each for child in children for each in descendants(child)]


def _rolled_up_mb(pid: int, fields: str) -> float:
    text = _read_proc(Path(f"/proc/{pid}/smaps_rollup"))
    return sum(map(int, re.findall(rf"^(?:{fields}): +(\d+)", text, re.M))) * 1024 / 1e6


def proportional_mb(pid: int) -> float:
    """The PSS of a process and its descendants, in which a shared page counts once."""
    return sum(_rolled_up_mb(each, "Pss") for each in [pid, *descendants(pid)])


def own_mb(pid: int) -> float:
    """PSS without mapped files, since torchrun itself shares the libraries of its workers."""
    return _rolled_up_mb(pid, "Pss_Anon|Pss_Shmem")
