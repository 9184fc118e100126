"""Runs a command with little memory."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class MemoryCap:
    wrapper: list[str]
    """Goes before a command."""
    cgroup: Path | None = None
    """It bounds all processes together, with their file cache. Without it, each has the bound on
    its private memory."""


def make_cgroup() -> Path | None:
    """One inside our own. Version 2 gives none to a cgroup that has processes."""
    own = re.search(r"^\d+:memory:/(.*)$", Path("/proc/self/cgroup").read_text(), re.MULTILINE)
    if own is None:
        return None
    cgroup = Path("/sys/fs/cgroup/memory", own[1], f"troupe-bench-{os.getpid()}")
    try:
        cgroup.mkdir()
    except OSError:
        return None
    return cgroup


@contextmanager
def memory_cap(limit_bytes: int) -> Iterator[MemoryCap]:
    cgroup = make_cgroup()
    if cgroup is None:
        yield MemoryCap(["prlimit", f"--data={limit_bytes}"])
        return
    try:
        (cgroup / "memory.limit_in_bytes").write_text(str(limit_bytes))
        (cgroup / "memory.swappiness").write_text("0")
        enter = ["sh", "-c", 'echo $$ >"$0" && exec "$@"', str(cgroup / "cgroup.procs")]
        yield MemoryCap(enter, cgroup)
    finally:
        cgroup.rmdir()
