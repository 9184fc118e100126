"""Runs scripts under plain `python` and as jobs, and disturbs them."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import textwrap
import time
import unittest
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy
from safetensors.numpy import load_file

TROUPE = os.environ["TROUPE"]
SCRIPTS = Path(__file__).with_name("scripts")
DEADLINE_S = float(os.environ.get("DEADLINE_S", "180"))
FAILED, BAD_INPUT, CANCELLED = 1, 2, 130

Event = dict[str, Any]
Found = TypeVar("Found")


class ScriptTest(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="troupe-test-")).resolve()
        if "KEEP" not in os.environ:
            self.addCleanup(shutil.rmtree, self.folder)
        shutil.copytree(SCRIPTS, self.folder, dirs_exist_ok=True)
        self.out = self.folder / "out"
        self.log = self.folder / "run.log"
        self._inode = self._offset = 0
        self._events: dict[str, list[Event]] = {}
        self.env = {
            "PATH": os.environ["PATH"],
            "PYTHONPATH": os.environ.get("PYTHONPATH", ""),
            "PYTHONDONTWRITEBYTECODE": "1",
            "PYTHON_EXEC": sys.executable,
            "OMP_NUM_THREADS": "1",
            "TROUPE_HOME": str(self.folder / "home"),
            "TMPDIR": str(self.folder),
            "CUDA_VISIBLE_DEVICES": "",
        }

    def script(self, text: str, name: str = "train.py") -> None:
        (self.folder / name).write_text("from toy import *\n" + textwrap.dedent(text))

    def spawn(self, *command: str, log: Path | None = None) -> subprocess.Popen[bytes]:
        with (log or self.log).open("ab") as output:
            process = subprocess.Popen(
                command,
                cwd=self.folder,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        self.addCleanup(process.wait)
        self.addCleanup(process.kill)
        return process

    def alone(self, *words: str) -> dict[str, Any]:
        """The weights that the script keeps under plain `python`, where no fault fires."""
        log = self.folder / "alone.log"
        process = self.spawn(sys.executable, *(words or ["train.py"]), log=log)
        self.assertEqual(process.wait(DEADLINE_S), 0, log.read_text())
        return dict(load_file(self.folder / "alone.safetensors"))

    def start(self, workers: int, *words: str, **settings: object) -> None:
        """`words` are options, and then perhaps a script and its arguments."""
        given = {"log_every": 1, **settings}
        options = [f"--set=job.{key.replace('_', '-')}={value}" for key, value in given.items()]
        script = [] if any(word.endswith(".py") for word in words) else ["train.py"]
        command = [TROUPE, "run", f"--workers={workers}", "--out", "out"]
        self.process = self.spawn(*command, *options, *words, *script)

    def end(self, status: int = 0) -> str:
        """Returns all that `run` has printed."""
        self.wait_for("the end", lambda: self.process.poll() is not None)
        self.assertEqual(self.process.returncode, status, self.story())
        return self.log.read_text()

    def run_job(self, workers: int, *words: str, status: int = 0, **settings: object) -> str:
        self.start(workers, *words, **settings)
        return self.end(status)

    def command(self, *words: str) -> str:
        log = self.folder / "command.log"
        log.write_text("")
        self.assertEqual(self.spawn(TROUPE, *words, log=log).wait(DEADLINE_S), 0, log.read_text())
        return log.read_text()

    def start_supervisor(self) -> subprocess.Popen[bytes]:
        words = ("supervisor", "--listen", self.env["TROUPE_SUPERVISOR"], "--state", "state")
        return self.spawn(TROUPE, *words, log=self.folder / "cluster.log")

    def start_cluster(self, *nodes: str) -> subprocess.Popen[bytes]:
        """Returns the supervisor."""
        port = socket.socket()
        self.addCleanup(port.close)
        port.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        port.bind(("127.0.0.1", 0))
        self.env["TROUPE_SUPERVISOR"] = f"127.0.0.1:{port.getsockname()[1]}"
        self.process = self.start_supervisor()
        self.wait_for("the key", (self.folder / "home/cluster.key").exists)
        log = self.folder / "cluster.log"
        for name in nodes:
            self.spawn(TROUPE, "agent", "--name", name, "--cpus", "1", log=log)
        self.wait_for("the nodes", lambda: log.read_text().count("joined") >= len(nodes))
        return self.process

    def story(self) -> str:
        logs = [self.log, *sorted(self.out.glob("logs/*"))[-2:]]
        return "".join(f"\n== {log}\n{log.read_text(errors='replace')[-2500:]}" for log in logs)

    def wait_for(self, what: str, find: Callable[[], Found | None]) -> Found:
        deadline = time.monotonic() + DEADLINE_S
        while True:
            has_ended = self.process.poll() is not None
            if found := find():
                return found
            if has_ended or time.monotonic() > deadline:
                self.fail(f"waited in vain for {what}{self.story()}")
            time.sleep(0.05)

    def events(self, kind: str) -> list[Event]:
        """Reads only what is new, since a long run is asked many times a second."""
        file = self.out / "events.jsonl"
        if file.exists():
            with file.open("rb") as stream:
                inode = os.fstat(stream.fileno()).st_ino
                if inode != self._inode:
                    self._inode, self._offset, self._events = inode, 0, {}
                stream.seek(self._offset)
                for line in stream.read().split(b"\n")[:-1]:
                    self._offset += len(line) + 1
                    event = json.loads(line)
                    self._events.setdefault(event["event"], []).append(event)
            return list(self._events.get(kind, []))
        return []

    def trains_on(self, size: int) -> list[int]:
        """Waits for a new step of so many workers, and returns their pids, the oldest first."""
        known = len(self.events("step"))

        def find() -> list[int] | None:
            for step in self.events("step")[known:][-1:]:
                ranked = self.events("ranked")[-1]
                if ranked["generation"] == step["generation"]:
                    workers = sorted(ranked["workers"], key=lambda each: each["worker"])
                    if step["world_size"] == size == len(workers):
                        return [each["pid"] for each in workers]
            return None

        return self.wait_for(f"a step on {size} workers", find)

    def kill(self, pid: int) -> None:
        os.kill(pid, signal.SIGKILL)
        self.wait_for("the loss", lambda: any(each["pid"] == pid for each in self.events("lost")))

    def slow_down(self, seconds: float = 0.15) -> None:
        """From now on `pace` takes that long, so that a short job outlasts a worker's start."""
        (self.folder / "pace.part").write_text(str(seconds))
        (self.folder / "pace.part").replace(self.folder / "pace")

    def speed_up(self) -> None:
        self.slow_down(0)

    def assert_fired(self, *faults: str) -> None:
        for fault in faults:
            self.assertTrue((self.folder / f"{fault}.fired").exists(), fault + self.story())

    def notes(self, name: str) -> list[Any]:
        file = self.folder / f"{name}.notes"
        return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []

    def assert_every_step_once(self, count: int) -> None:
        steps = [each["step"] for each in self.events("step")]
        self.assertEqual(steps, list(range(1, count + 1)), self.story())

    def assert_model(self, expected: dict[str, Any], within: float = 1e-9) -> None:
        model = load_file(self.out / "model.safetensors")
        self.assertEqual(sorted(model), sorted(expected))
        for name, value in expected.items():
            numpy.testing.assert_allclose(model[name], value, within, within, err_msg=name)
