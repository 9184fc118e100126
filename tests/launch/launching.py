"""What the tests of `troupe launch` share."""

import json
import os
import subprocess
import sys
import tempfile
import textwrap
import time
import unittest
from collections.abc import Callable
from pathlib import Path
from typing import Any

LAUNCH = [os.environ["LAUNCHER"], "launch"]
DEADLINE_S = 200
PRELUDE = """
import json, os, signal, subprocess, sys, time
rank = int(os.environ["RANK"])
restarts = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
def tell(name, value=None):
    with open(f"{name}.{rank}.part", "w") as file:
        json.dump(value, file)
    os.rename(file.name, f"{name}.{rank}")
def wait_for(name):
    while not os.path.exists(name):
        time.sleep(0.01)
"""


def is_alive(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def children_of(pid: int) -> list[int]:
    return [int(word) for word in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


class LaunchTest(unittest.TestCase):
    def setUp(self) -> None:
        temporary = tempfile.TemporaryDirectory(prefix="troupe-test-")
        self.addCleanup(temporary.cleanup)
        self.folder = Path(temporary.name).resolve()
        (self.folder / "tmp").mkdir()
        self.env = {
            "PATH": os.environ["PATH"],
            "PYTHON_EXEC": sys.executable,
            "TMPDIR": str(self.folder / "tmp"),
            "CUDA_VISIBLE_DEVICES": "",
        }

    def script(self, text: str, name: str = "s.py") -> None:
        (self.folder / name).write_text(PRELUDE + textwrap.dedent(text))

    def start(self, *words: str, launcher: list[str] = LAUNCH) -> subprocess.Popen[str]:
        process = subprocess.Popen(
            [*launcher, *words],
            cwd=self.folder,
            env=self.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.addCleanup(process.__exit__, None, None, None)
        self.addCleanup(process.kill)
        return process

    def end(self, process: subprocess.Popen[str], status: int = 0) -> tuple[str, str]:
        out, err = process.communicate(timeout=DEADLINE_S)
        self.assertEqual(process.returncode, status, err)
        return out, err

    def launch(self, *words: str, status: int = 0) -> tuple[str, str]:
        return self.end(self.start(*words), status)

    def wait_until(self, holds: Callable[[], object]) -> None:
        deadline = time.monotonic() + DEADLINE_S
        while not holds():
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.01)

    def told(self, name: str, rank: int = 0) -> Any:
        file = self.folder / f"{name}.{rank}"
        self.wait_until(file.exists)
        return json.loads(file.read_text())
