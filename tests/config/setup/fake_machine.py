"""A checkout's scripts on a machine whose compilers and package managers are all fakes."""

import shutil
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[3]
DEADLINE_S = 120
FAKES = "apt-get c++ cmake ctest dpkg id ip nft ninja python3 sudo"
# All of these are in the smallest Debian, so a script that calls any other fails here.
REAL = (
    "bash cat chmod cp cut env find flock grep head ln mkdir mv nproc paste readlink rm sed "
    "sha256sum sleep sort stat tail tee touch true"
)


def wait_until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + DEADLINE_S
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.02)


def make_libtorch(folder: Path, minor: int = 11, cuda: bool = True) -> Path:
    (folder / "include/torch/headeronly").mkdir(parents=True)
    (folder / "include/torch/headeronly/version.h").write_text(
        f"#define TORCH_VERSION_MAJOR 2\n#define TORCH_VERSION_MINOR {minor}\n"
    )
    (folder / "lib").mkdir()
    (folder / "lib/libtorch_cpu.so").touch()
    if cuda:
        (folder / "lib/libc10_cuda.so").write_text("libcudart.so.13")
    return folder


class Machine:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.checkout = folder / "my checkout"
        self.tools = folder / "tools"
        self.data_set = folder / "fashion-mnist"
        self.env = {"PATH": str(self.tools), "MACHINE": str(folder)}
        self._copy_checkout()
        self.tools.mkdir()
        for name in REAL.split():
            (self.tools / name).symlink_to(str(shutil.which(name)))
        for name in FAKES.split():
            self.add_tool(name)
        make_libtorch(folder / "wheel")
        self.write("calls")
        self.write("uid", "0")
        self.write("torch-versions", "2.12.0, 2.11.0, 2.10.0")
        self.write("job.ini", "[job]\nmodel = mlp\n")

    def _copy_checkout(self) -> None:
        shutil.copytree(SOURCE / "bin", self.checkout / "bin")
        for name in (
            "cmake",
            "cli",
            "actors",
            "model",
            "net",
            "config",
            "base",
            "include",
            "python",
        ):
            (self.checkout / name).mkdir()
        for name in ("CMakeLists.txt", "CMakePresets.json", "net/gate.cpp"):
            (self.checkout / name).touch()
        # The scripts name two things by absolute path, which the real machine must not supply.
        for script in (self.checkout / "bin/setup").iterdir():
            text = script.read_text().replace("/usr/share/datasets", str(self.folder))
            script.write_text(text.replace("/usr/bin/python3", "python3"))

    def add_tool(self, name: str) -> None:
        (self.tools / name).symlink_to(Path(__file__).resolve().with_name("fake_tool.sh"))

    def write(self, name: str, text: str = "") -> None:
        (self.folder / name).write_text(text)

    def take_calls(self) -> str:
        """The calls of fake tools since the last time."""
        calls = (self.folder / "calls").read_text()
        self.write("calls")
        return calls

    def start(self, *arguments: str, script: str = "bin/troupe") -> subprocess.Popen[str]:
        return subprocess.Popen(
            [self.checkout / script, *arguments],
            cwd=self.folder,
            env=self.env,
            text=True,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )

    def run(self, *arguments: str, script: str = "bin/troupe") -> subprocess.CompletedProcess[str]:
        process = self.start(*arguments, script=script)
        stdout, stderr = process.communicate("typed", DEADLINE_S)
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)

    def start_and_hold(self, step: str) -> tuple[subprocess.Popen[str], int]:
        """Starts a job's set-up, and returns it with the pid of `step` once that is under way."""
        self.write(f"hold-{step}")
        process = self.start("run", "job.ini")
        wait_until(lambda: (self.folder / f"holding-{step}").exists() or process.poll() is not None)
        return process, int((self.folder / f"holding-{step}").read_text())

    def release(self, step: str) -> None:
        (self.folder / f"hold-{step}").unlink()
