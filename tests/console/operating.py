"""What the tests of the console, the live view, the metrics and the doctor share."""

import http.client
import json
import os
import random
import struct
import subprocess
from collections.abc import Callable
from typing import Any

from launching import TROUPE, LaunchTest
from terminal import Terminal

ODD = '\x1b]0;"title"\x07\x1b[41m\\ {x}\n'
"""A name that would steer a terminal, and end a JSON string, a label or a line."""

JOB = f"""
[data]
train = images
train-labels = labels
test = images
test-labels = labels
[model]
type = float32
[job]
program = {os.environ["TEST_WORKER"]}
model = tangled
eval-every = 0
workers = 2
threads = 1
batch = 16
steps = 1000000000
log-every = 10
"""


def fetch(address: str, path: str = "/metrics", method: str = "GET") -> tuple[int, str]:
    connection = http.client.HTTPConnection(address)
    try:
        connection.request(method, path)
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


class OperatorTest(LaunchTest):
    """A folder with `job.ini`, an endless job of tests/integration/test_worker.cpp."""

    def setUp(self) -> None:
        super().setUp()
        noise = random.Random(1)
        (self.folder / "images").write_bytes(
            struct.pack(">4I", 0x803, 64, 4, 4) + noise.randbytes(64 * 16)
        )
        (self.folder / "labels").write_bytes(
            struct.pack(">2I", 0x801, 64) + bytes(noise.choices(range(10), k=64))
        )
        (self.folder / "job.ini").write_text(JOB)
        (self.folder / "faults").mkdir()
        self.env["TEST_FAULTS"] = str(self.folder / "faults")
        self.order("slow")  # so that the workers leave the processor to the test

    def order(self, fault: str, text: str = "") -> None:
        (self.folder / "order").write_text(text)
        (self.folder / "order").rename(self.folder / "faults" / fault)

    def wait_until_fired(self, fault: str) -> None:
        self.wait_until((self.folder / "faults" / f"{fault}.fired").exists)

    def on_terminal(
        self,
        *words: str,
        columns: int = 80,
        rows: int = 24,
        program: str = TROUPE,
        env: dict[str, str] | None = None,
    ) -> Terminal:
        terminal = Terminal([program, *words], self.folder, self.env | (env or {}), columns, rows)
        self.addCleanup(terminal.close)
        return terminal

    def supervisor(self, *flags: str, listen: str = "127.0.0.1:0") -> subprocess.Popen[str]:
        process = self.start("supervisor", f"--listen={listen}", *flags, launcher=[TROUPE])
        assert process.stdout is not None
        self.address = process.stdout.readline().split()[-1]
        self.env["TROUPE_SUPERVISOR"] = self.address
        return process

    def agent(self, name: str, *flags: str, program: list[str] | None = None) -> None:
        process = self.start("agent", f"--name={name}", *flags, launcher=program or [TROUPE])
        assert process.stdout is not None
        self.assertIn("joined", process.stdout.readline())

    def submit(self, *flags: str, workers: int = 2) -> Any:
        """Starts `job.ini`, and returns its status once all its workers train."""
        number = self.troupe("run", "job.ini", "--detach", f"--workers={workers}", *flags)
        return self.job_when(
            lambda job: job["step"] > 0 and job["world_size"] == workers, number.strip()
        )

    def job_when(self, holds: Callable[[Any], object], number: str = "1") -> Any:
        seen = []

        def look() -> object:
            seen.append(json.loads(self.troupe("status", number, "--json")))
            return holds(seen[-1])

        self.wait_until(look)
        return seen[-1]

    def events(self, kind: str, out: str = "out") -> list[Any]:
        lines = (self.folder / out / "events.jsonl").read_bytes().split(b"\n")[:-1]
        return [event for event in map(json.loads, lines) if event["event"] == kind]
