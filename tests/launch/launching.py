"""What the tests of `troupe launch` share."""

import json
import os
import select
import socket
import subprocess
import sys
import tempfile
import textwrap
import time
import unittest
from collections.abc import Callable
from pathlib import Path
from typing import Any

TROUPE = os.environ["LAUNCHER"]
LAUNCH = [TROUPE, "launch"]
DEADLINE_S = 20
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

# Each attempt tells its environment, and then runs until the file `done` is there.
TELLER = """
    attempt = os.environ["TROUPE_ATTEMPT"]
    print("attempt", attempt, "of rank", rank)
    tell(f"env{attempt}", dict(os.environ, pid=os.getpid(), folder=os.getcwd(), argv=sys.argv))
    wait_for("done")
"""


def own_endpoint() -> str:
    """On a loopback address that no other process uses, so that the port can be fixed."""
    _, high, middle, low = os.getpid().to_bytes(4, "big")
    return f"127.{high + 100}.{middle}.{low}:29400"


def isolate(tests: str) -> None:
    """Starts this program anew where there is only loopback; or skips it."""
    if "ISOLATED" in os.environ:
        return
    raise_loopback = 'PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@"'
    for options in ([], ["--map-root-user"]):
        command = [
            "unshare",
            "--net",
            "--uts",
            "--mount",
            *options,
            "sh",
            "-c",
            raise_loopback,
            "sh",
        ]
        if subprocess.run([*command, "true"], capture_output=True).returncode == 0:
            os.environ["ISOLATED"] = "yes"
            os.execvp("unshare", [*command, sys.executable, "-B", *sys.argv])
    sys.exit(print(f"SKIPPED: {tests}, which needs a network namespace"))


def is_alive(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def children_of(pid: int) -> list[int]:
    return [int(word) for word in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


class LaunchTest(unittest.TestCase):
    ending_deadline_s = DEADLINE_S

    def setUp(self) -> None:
        temporary = tempfile.TemporaryDirectory(prefix="troupe-test-")
        self.addCleanup(temporary.cleanup)
        self.folder = Path(temporary.name).resolve()
        (self.folder / "tmp").mkdir()
        self.env = {
            "PATH": os.environ["PATH"],
            "PYTHON_EXEC": sys.executable,
            "TMPDIR": str(self.folder / "tmp"),
            "TROUPE_HOME": str(self.folder / "home"),
            "CUDA_VISIBLE_DEVICES": "",
        }

    def script(self, text: str, name: str = "s.py") -> None:
        (self.folder / name).write_text(PRELUDE + textwrap.dedent(text))

    def start(
        self, *words: str, launcher: list[str] = LAUNCH, env: dict[str, str] | None = None
    ) -> subprocess.Popen[str]:
        process = subprocess.Popen(
            [*launcher, *words],
            cwd=self.folder,
            env=self.env | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.addCleanup(process.__exit__, None, None, None)
        self.addCleanup(process.kill)
        return process

    def end(self, process: subprocess.Popen[str], status: int = 0) -> tuple[str, str]:
        out, err = process.communicate(timeout=self.ending_deadline_s)
        self.assertEqual(process.returncode, status, err)
        return out, err

    def launch(self, *words: str, status: int = 0) -> tuple[str, str]:
        return self.end(self.start(*words), status)

    def troupe(self, *words: str, status: int = 0) -> str:
        """What a command prints; its error, if it is to fail."""
        return self.end(self.start(*words, launcher=[TROUPE]), status)[status != 0]

    def status(self) -> Any:
        return json.loads(self.troupe("status", "--json"))

    def job(self) -> Any:
        return self.status()["jobs"][0]

    def hear(self, process: subprocess.Popen[str], text: str) -> None:
        """Reads standard error up to `text`, and no further."""
        assert process.stderr is not None
        heard = b""
        while not heard.endswith(text.encode()):
            self.assertTrue(select.select([process.stderr], [], [], DEADLINE_S)[0], heard)
            byte = os.read(process.stderr.fileno(), 1)
            self.assertTrue(byte, heard)
            heard += byte

    def seen(self, attempt: int, *names: str) -> list[tuple[Any, ...]]:
        """These variables of each rank of an attempt of TELLER."""
        size = int(self.told(f"env{attempt}")["WORLD_SIZE"])
        ranks = [self.told(f"env{attempt}", rank) for rank in range(size)]
        return [tuple(own.get(name) for name in names) for own in ranks]

    def pids(self, attempt: int) -> list[int]:
        return [pid for (pid,) in self.seen(attempt, "pid")]

    def finish(self, *launchers: subprocess.Popen[str]) -> list[tuple[str, str]]:
        (self.folder / "done").touch()
        return [self.end(each) for each in launchers]

    def second_host(self) -> list[str]:
        """After `isolate`: makes this 10.77.0.1, and returns the words that run on 10.77.0.2.

        As on Debian, each host's own name stands for 127.0.1.1.
        """
        self.addCleanup(socket.sethostname, socket.gethostname())
        socket.sethostname("127.0.1.1")
        anchor = self.start("--net", "sleep", "1000", launcher=["unshare"])
        own = os.readlink("/proc/self/ns/net")
        self.wait_until(lambda: os.readlink(f"/proc/{anchor.pid}/ns/net") != own)
        there = ["nsenter", f"--net=/proc/{anchor.pid}/ns/net"]
        self.env["PATH"] += ":/usr/sbin:/sbin"
        veth = f"ip link add wire type veth peer name wire netns {anchor.pid}"
        subprocess.run(veth.split(), env=self.env, check=True)
        self.addCleanup(subprocess.run, ["ip", "link", "delete", "wire"], env=self.env, check=True)
        for host, address in (([], "10.77.0.1"), (there, "10.77.0.2")):
            lines = f"address add {address}/24 dev wire\nlink set wire up\nlink set lo up\n"
            subprocess.run(
                [*host, "ip", "-batch", "-"], input=lines.encode(), env=self.env, check=True
            )
        return there

    def use_fake_gpus(self) -> None:
        """GPU-aa11, GPU-bb22 and GPU-bb33."""
        (self.folder / "libnvidia-ml.so.1").symlink_to(os.environ["FAKE_NVML"])
        self.env["LD_LIBRARY_PATH"] = str(self.folder)
        del self.env["CUDA_VISIBLE_DEVICES"]

    def wait_until(self, holds: Callable[[], object]) -> None:
        deadline = time.monotonic() + DEADLINE_S
        while not holds():
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.01)

    def told(self, name: str, rank: int = 0) -> Any:
        file = self.folder / f"{name}.{rank}"
        self.wait_until(file.exists)
        return json.loads(file.read_text())
