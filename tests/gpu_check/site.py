"""Where the checks run: the programs, the data, the kind of device and the environment."""

import gzip
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SYSTEM_DATA = Path("/usr/share/datasets/fashion-mnist")
DATA_FILES = {
    "train": "train-images-idx3-ubyte.gz",
    "train-labels": "train-labels-idx1-ubyte.gz",
    "test": "t10k-images-idx3-ubyte.gz",
    "test-labels": "t10k-labels-idx1-ubyte.gz",
}
SIMULATED_GPUS = 6


class Failure(Exception):
    """A check has found something wrong, or cannot start."""


class Skip(Exception):
    """A check does not apply here."""


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise Failure(otherwise)


def torch_folder() -> Path:
    """That of this Python. Importing torch would take seconds."""
    spec = find_spec("torch")
    if spec is None or spec.origin is None:
        raise Failure(f"{sys.executable} has no torch; name a Python that has in PYTHON")
    return Path(spec.origin).parent


@dataclass
class Site:
    programs: Path  # A build folder or a pack.
    build: Path  # Has the simulated GPU, which no pack carries.
    out: Path
    mode: str  # gpu, simulated or cpu
    workers: int
    epochs: int | None
    gpus: list[str] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require(
            (self.programs / "bin/check_worker").exists(),
            f"{self.programs} has no programs; run bin/test first, or name a pack",
        )
        self.out.mkdir(parents=True, exist_ok=True)
        unwanted = ("TROUPE_SUPERVISOR", "TROUPE_CUDA_MODULE")
        self.environment = {k: v for k, v in os.environ.items() if k not in unwanted}
        self.environment["TROUPE_HOME"] = str(self.out / "home")
        if self.is_pack:
            self._unpack()
        if self.mode == "simulated":
            self._simulate()
        elif self.mode == "gpu":
            self._find_gpus()

    @property
    def is_pack(self) -> bool:
        return (self.programs / "data" / DATA_FILES["train"]).exists()

    @property
    def data(self) -> Path:
        return self.programs / "data" if self.is_pack else SYSTEM_DATA

    @property
    def device(self) -> str:
        return "cpu" if self.mode == "cpu" else "cuda"

    def describe(self) -> str:
        if self.mode == "gpu":
            return ", ".join(f"{self.gpus.count(name)} x {name}" for name in sorted(set(self.gpus)))
        return f"{'a simulation' if self.mode == 'simulated' else 'the CPU'}; no GPU was used"

    def search_first(self, folder: Path) -> str:
        """LD_LIBRARY_PATH with that folder in front."""
        return ":".join(filter(None, [str(folder), self.environment.get("LD_LIBRARY_PATH")]))

    def run(self, name: str, *command: str | Path, **variables: str) -> str:
        """Runs a command that must succeed. Returns its output, which also goes to NAME.log."""
        log = self.out / f"{name}.log"
        with log.open("w") as stream:
            status = subprocess.call(
                command, stdout=stream, stderr=stream, env=self.environment | variables
            )
        output = log.read_text(errors="replace")
        require(status == 0, f"{name} exited with {status}: {output[-1000:]}")
        return output

    def _unpack(self) -> None:
        for packed in self.programs.glob("lib/*.gz"):
            packed.with_suffix("").write_bytes(gzip.decompress(packed.read_bytes()))
            packed.unlink()
        # NVIDIA's libraries are left for troupe to find, as it must in a checkout.
        for folder in (torch_folder() / "lib", self.programs / "lib"):
            self.environment["LD_LIBRARY_PATH"] = self.search_first(folder)

    def _simulate(self) -> None:
        module = self.build / "lib/libsimulated_gpu.so"
        require(module.exists(), f"{module} is missing; run bin/test first")
        self.gpus = ["simulated"] * SIMULATED_GPUS
        self.environment.pop("CUDA_VISIBLE_DEVICES", None)
        self.environment |= {
            "TROUPE_CUDA_MODULE": str(module),
            "LD_LIBRARY_PATH": self.search_first(self.build / "lib/fake-nvml"),
            "FAKE_NVML_GPUS": str(SIMULATED_GPUS),
            "TMPDIR": str(self.out),
        }

    def _find_gpus(self) -> None:
        query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
        if shutil.which(query[0]):
            listing = subprocess.run(query, capture_output=True, text=True)
            lines = listing.stdout.splitlines() if listing.returncode == 0 else []
            self.gpus = [line.replace(", ", " with driver ") for line in lines]
        require(self.gpus, "nvidia-smi finds no GPU; --simulated or --cpu rehearses without one")
        if visible := os.environ.get("CUDA_VISIBLE_DEVICES"):
            self.gpus = self.gpus[: len(visible.split(","))]
