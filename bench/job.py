"""The jobs that contenders run."""

from collections.abc import Mapping
from configparser import ConfigParser
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TROUPE = ROOT / "bin/troupe"
JOB_FILE = ROOT / "config/fashion-mnist.ini"

# Enough for a short run, and its held-out tenth is soon scored.
TEXT_BYTES = 400_000


@dataclass(frozen=True)
class Job:
    """A shipped job file, with the few things that a measure changes."""

    workers: int
    log_every: int = 100
    checkpoint_every: int = 0
    """For a contender that needs checkpoints to outlive a worker; 0 writes none."""
    file: Path = JOB_FILE
    changes: Mapping[str, object] = field(default_factory=dict)

    def write(self, folder: Path) -> Path:
        """The one file that troupe and its peers read."""
        job = ConfigParser(inline_comment_prefixes=("#", ";"))
        job.read(self.file)
        usual = {"job.device": "cpu", "job.threads": 1, "job.log-every": self.log_every}
        usual["job.eval-every"] = 0  # The peers evaluate only at the end.
        for name, value in {**usual, **self.changes}.items():
            section, key = name.split(".")
            job[section][key] = str(value)
        if job["job"]["model"] == "gpt":
            text = (self.file.parent / job["data"]["train"]).read_bytes()
            (folder / "text.txt").write_bytes(text[:TEXT_BYTES])
            job["data"]["train"] = str(folder / "text.txt")
        with (folder / "job.ini").open("w") as stream:
            job.write(stream)
        return folder / "job.ini"
