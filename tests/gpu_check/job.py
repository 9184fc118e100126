"""A job that a check starts, disturbs and judges."""

import json
import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar

from gpu_check.site import DATA_FILES, ROOT, Failure, Site, require

Event = dict[str, Any]
Settings = Mapping[str, object]
Found = TypeVar("Found")

# For any one thing to happen. A job that makes steps is given more.
PATIENCE_SECONDS = 300


def read_events(out: Path, kind: str) -> list[Event]:
    file = out / "events.jsonl"
    whole_lines = file.read_text().split("\n")[:-1] if file.exists() else []
    events = (json.loads(line) for line in whole_lines if f'"{kind}"' in line)
    return [event for event in events if event["event"] == kind]


def steps_a_second(steps: list[Event]) -> float:
    return float((steps[-1]["step"] - steps[0]["step"]) / (steps[-1]["time"] - steps[0]["time"]))


class Job:
    def __init__(self, site: Site, name: str, file: Path, settings: Settings) -> None:
        self.site, self.name, self.file = site, name, file
        self.arguments: list[str] = []  # Of a script.
        self.out = site.out / name
        self.faults = site.out / f"{name}-faults"
        require(not self.out.exists(), f"{self.out} exists; name a new folder in --out")
        self.faults.mkdir(exist_ok=True)
        self.environment = site.environment | {"TEST_FAULTS": str(self.faults)}
        self.settings = {
            "job.program": site.programs / "bin/check_worker",
            "job.device": site.device,
            "job.workers": site.workers,
            "job.log-every": 1,
            **settings,
        }

    @contextmanager
    def running(self, ends_with: int = 0) -> Iterator[None]:
        """Starts or resumes the job, which must then end with that status and leave no worker."""
        command: list[str | Path] = [self.site.programs / "bin/troupe", "run"]
        command += ["--out", self.out, "--resume"]
        command += [f"--set={key}={value}" for key, value in self.settings.items()]
        command += [self.file, *self.arguments]
        with self._log.open("a") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log, env=self.environment)
        try:
            yield
            self.wait_for("the end", lambda: self._process.poll() is not None)
        finally:
            self._process.kill()
        status = self._process.wait()
        require(status == ends_with, f"{self.name} exited with {status}: {self._last_words()}")
        for pid in {worker["pid"] for ranked in self.all("ranked") for worker in ranked["workers"]}:
            require(not Path(f"/proc/{pid}/exe").exists(), f"worker {pid} outlived {self.name}")

    def run(self) -> "Job":
        with self.running():
            return self

    def all(self, kind: str) -> list[Event]:
        return read_events(self.out, kind)

    def wait_for(self, what: str, find: Callable[[], Found | None]) -> Found:
        deadline, steps = time.monotonic() + PATIENCE_SECONDS, len(self.all("step"))
        while True:
            ended = self._process.poll() is not None
            if found := find():
                return found
            require(not ended, f"{self.name} ended before {what}: {self._last_words()}")
            if time.monotonic() > deadline:
                before, steps = steps, len(self.all("step"))
                if what != "the end" or steps == before:
                    raise Failure(f"{self.name} timed out waiting for {what}: {self._last_words()}")
                deadline += PATIENCE_SECONDS
            time.sleep(0.1)

    def slow_down_at(self, step: int) -> None:
        """Lets the job run up to that step, and from there on crawl until the next call."""
        (self.faults / "slow-from").write_text(str(step))

    def speed_up(self) -> None:
        (self.faults / "slow-from").unlink()

    def trains(self, workers: int | None = None, past: int = 0) -> list[Event]:
        """Waits for a new step of the latest generation, and returns that one's workers by rank."""
        past = max([past] + [step["step"] for step in self.all("step")[-1:]])

        def find() -> list[Event] | None:
            steps, ranked = self.all("step")[-1:], self.all("ranked")[-1:]
            if not steps or steps[0]["step"] <= past:
                return None
            members: list[Event] = ranked[0]["workers"]
            current = steps[0]["generation"] == ranked[0]["generation"]
            return members if current and workers in (None, len(members)) else None

        return self.wait_for(f"a step after {past} on {workers or 'any'} workers", find)

    def order(self, fault: str, worker: Event) -> None:
        """Has a worker misbehave, and waits for the proof that it has."""
        (self.faults / f"{fault}-{worker['pid']}").touch()
        proof = self.faults / f"{fault}-{worker['pid']}.fired"
        self.wait_for(f"the fault {fault}", proof.exists)
        proof.unlink()

    def command(self, *words: str) -> None:
        self.site.run(f"{self.name}-{words[0]}", self.site.programs / "bin/troupe", *words)

    def kill(self, worker: Event) -> float:
        """Returns how many milliseconds the others paused."""
        os.kill(worker["pid"], signal.SIGKILL)
        return self._pause_after_loss(worker, "killed by signal 9")

    def spoil(self, worker: Event) -> float:
        """The same for a kernel that writes to an illegal address. On CPUs it is a kill."""
        if self.site.device == "cpu":
            return self.kill(worker)
        self.order("stray", worker)
        return self._pause_after_loss(worker, "illegal memory access")

    def require_every_step_once(self, lost_workers: int) -> None:
        steps = [0] + [step["step"] for step in self.all("step")]
        breaks = [(one, other) for one, other in pairwise(steps) if other != one + 1]
        require(not breaks, f"{self.name} lost or repeated steps: {breaks[:3]}")
        causes = [lost["cause"] for lost in self.all("lost")]
        require(len(causes) == lost_workers, f"{self.name} lost other workers too: {causes}")
        back_ends = {ranked["backend"] for ranked in self.all("ranked")}
        require((back_ends == {"nccl"}) == (self.site.device == "cuda"), f"it used {back_ends}")

    def score(self, kind: str) -> float:
        return float(self.all("evaluated")[-1][kind])

    def printed(self, label: str) -> list[str]:
        """For each rank of the last generation, the last value that it printed under that label."""
        values = []
        for worker in self.all("ranked")[-1]["workers"]:
            lines = (self.out / f"logs/worker-{worker['worker']}.log").read_text().splitlines()
            values.append([line for line in lines if line.startswith(label)][-1].split()[1])
        return values

    @property
    def _log(self) -> Path:
        return self.site.out / f"{self.name}.log"

    def _last_words(self) -> str:
        return "\n".join(self._log.read_text(errors="replace").splitlines()[-5:])

    def _pause_after_loss(self, worker: Event, cause: str) -> float:
        lost = self.wait_for(
            f"the loss of worker {worker['pid']}",
            lambda: next((e for e in self.all("lost") if e["pid"] == worker["pid"]), None),
        )
        require(cause in lost["cause"], f"worker {worker['pid']} {lost['cause']}")
        resumed = self.wait_for(
            "the others to go on",
            lambda: next((e for e in self.all("resumed") if e["time"] >= lost["time"]), None),
        )
        return float(resumed["pause_ms"])


def image_files(site: Site) -> Settings:
    return {f"data.{key}": site.data / name for key, name in DATA_FILES.items()}


def image_job(site: Site, name: str, settings: Settings, file: str = "fashion-mnist") -> Job:
    """A shipped job file, on Fashion-MNIST."""
    return Job(site, name, ROOT / f"config/{file}.ini", {**image_files(site), **settings})


def written_job(site: Site, name: str, settings: Settings) -> Job:
    """A job whose file holds just these settings, and which a peer can read too."""
    sections: dict[str, str] = {}
    for key, value in settings.items():
        section, short_key = key.split(".")
        sections[section] = sections.get(section, f"[{section}]\n") + f"{short_key} = {value}\n"
    file = site.out / f"{name}.ini"
    file.write_text("".join(sections.values()))
    return Job(site, name, file, settings)


def steps_job(site: Site, name: str, settings: Settings) -> Job:
    """On Fashion-MNIST, by default with mlp. The settings give its length."""
    defaults = {"job.model": "mlp", "job.batch": 128, **image_files(site)}
    return written_job(site, name, {**defaults, **settings})


def gpt_job(site: Site, name: str, settings: Settings) -> Job:
    """By default a tiny one, which learns to count."""
    text = site.out / "numbers.txt"
    if not text.exists():
        text.write_text("".join(f"{number}\n" for number in range(30000)))
    defaults = {
        "job.model": "gpt",
        "job.device": site.device,
        "job.steps": 120,
        "job.batch": 8,
        "job.seed": 0,
        "model.layers": 2,
        "model.width": 64,
        "model.heads": 1,
        "model.context": 16,
        "model.vocabulary": 256,
        "optimizer.lr": 3e-3,
        "optimizer.schedule": "cosine",
        "optimizer.warmup-steps": 10,
        "optimizer.clip": 1,
        "data.train": text,
    }
    return written_job(site, name, {**defaults, **settings})
