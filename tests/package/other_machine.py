"""The machine that the archive is taken to. Its mounts exist only in isolate.py's namespace."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

DEADLINE_S = 600
NOBODY = 65534
DEVELOPMENT_HEADERS = ("boost", "caf", "CLI", "fmt", "nlohmann", "openssl")
WARNINGS = "-Wall -Wextra -Werror -Wno-missing-field-initializers"

CXX = os.environ.get("CXX", "c++")
WORK = Path(os.environ["PACKAGE_WORK"])
HIDDEN = os.environ["PACKAGE_HIDE"]
FILES = WORK / "files"
BARE_ROOT = WORK / "root"
PREFIX = FILES / "moved here/my troupe"
TORCH = FILES / "site packages/torch"
JOB = FILES / "job/job.ini"

Word = str | Path


def libraries_of(binary: Path, search: str = "") -> dict[str, str]:
    """Where the loader finds each library that a file needs."""
    env = {"PATH": os.defpath, "LD_LIBRARY_PATH": search}
    listed = subprocess.run(["ldd", binary], env=env, capture_output=True, text=True).stdout
    found = dict(re.findall(r"^\t(\S+) => (.*?)(?: \(0x\w+\))?$", listed, re.MULTILINE))
    return found | {Path(path).name: path for path in re.findall(r"^\t(/\S+) \(", listed, re.M)}


def expose(source: Path, place: Path) -> None:
    if not source.exists():
        return
    place.parent.mkdir(parents=True, exist_ok=True)
    if HIDDEN:
        place.mkdir()
        subprocess.run(["mount", "--rbind", source, place], check=True)
    else:
        place.symlink_to(source)


def make_bare_root(runtimes: Mapping[str, str]) -> None:
    """It has only what libtorch needs of a system: no shell, Python, compiler or other library."""
    for library in map(Path, runtimes.values()):
        if not library.is_relative_to(FILES):
            copy = BARE_ROOT / library.relative_to("/")
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(library, copy)
    for folder in (*map(Path, ("/dev", "/proc", "/sys", "/usr/share/datasets")), FILES):
        expose(folder, BARE_ROOT / folder.relative_to("/"))


def hide_what_built_troupe() -> None:
    """The machine with tools keeps other small libraries than CAF, since its tools need them."""
    for folder in (Path(HIDDEN), *(Path("/usr/include", name) for name in DEVELOPMENT_HEADERS)):
        if folder.is_dir():
            subprocess.run(["mount", "-t", "tmpfs", "none", folder], check=True)
    for library in {file.resolve() for file in Path("/usr/lib").glob("*/libcaf_*")}:
        subprocess.run(["mount", "--bind", os.devnull, library], check=True)


def set_up() -> None:
    (archive,) = WORK.glob("*.tar.gz")
    subprocess.run(["tar", "-xf", archive, "-C", FILES], check=True)
    PREFIX.parent.mkdir()
    (FILES / archive.name.removesuffix(".tar.gz")).rename(PREFIX)
    torch = Path(os.environ["PACKAGE_TORCH"])
    expose(torch, TORCH)
    for name in ("nvidia", "torch.libs"):
        expose(torch.parent / name, TORCH.parent / name)
    runtimes = libraries_of(TORCH / "lib/libtorch_cpu.so")
    if "not found" in runtimes.values():
        print(f"SKIPPED: the archive's test, since {torch} does not work in another folder")
        sys.exit(77)
    # Wherever the libtorch of the build is, this machine does not have it there.
    for prefix in (PREFIX, FILES / "by cmake"):
        record_libtorch(prefix, FILES / "gone")
    if HIDDEN:
        make_bare_root(runtimes)
        hide_what_built_troupe()


def record_libtorch(prefix: Path, root: Path) -> None:
    """Changes where an installation believes that it was built."""
    record = prefix / "lib/troupe/libtorch.txt"
    built = record.read_text().splitlines()[2]
    for file in (record, prefix / "lib/cmake/troupe/troupeConfig.cmake"):
        file.write_text(file.read_text().replace(built, str(root)))


def torch_version() -> str:
    return (PREFIX / "lib/troupe/libtorch.txt").read_text().splitlines()[1]


def new_folder() -> Path:
    folder = Path(tempfile.mkdtemp(dir=FILES))
    folder.chmod(0o777)
    return folder


def old_libtorch() -> Path:
    """A libtorch 1.2.3, which is also a Python package that cannot be imported."""
    root = new_folder() / "torch"
    (root / "include/torch/headeronly").mkdir(parents=True)
    (root / "include/torch/headeronly/version.h").write_text(
        "#define TORCH_VERSION_MAJOR 1\n"
        "#define TORCH_VERSION_MINOR 2\n"
        "#define TORCH_VERSION_PATCH 3\n"
    )
    (root / "lib").mkdir()
    (root / "lib/libtorch_cpu.so").touch()
    (root / "__init__.py").write_text("raise SystemExit(1)")
    return root


def python_with(torch: Path | None) -> dict[str, str]:
    """The variables that put a Python on PATH which has this torch, or none."""
    folder = new_folder()
    (folder / "python3").write_text(f'#!/bin/sh\nexec "{sys.executable}" -S -B "$@"\n')
    (folder / "python3").chmod(0o755)
    return {
        "PATH": f"{folder}:{os.environ['PATH']}",
        "PYTHONPATH": str(torch.parent if torch else folder),
    }


class User:
    """Someone with a home of their own, on the bare machine or on one with tools."""

    def __init__(self, variables: Mapping[str, Word], bare: bool = False) -> None:
        self.home = new_folder()
        self.bare = bare and bool(HIDDEN)
        path = "/nowhere" if bare else os.environ["PATH"]
        self.env: dict[str, Word] = {"HOME": self.home, "PATH": path, "CXX": CXX, **variables}

    def _enter(self) -> None:
        os.chroot(BARE_ROOT)
        os.chdir(self.home)
        # In a user namespace, root is the unprivileged user who started the test.
        if Path("/proc/self/uid_map").read_text().split()[2] != "1":
            os.setgroups([])
            os.setgid(NOBODY)
            os.setuid(NOBODY)

    def start(self, *words: Word) -> subprocess.Popen[str]:
        return subprocess.Popen(
            words,
            cwd=self.home,
            env={name: str(value) for name, value in self.env.items()},
            preexec_fn=self._enter if self.bare else None,
            text=True,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )

    def run(self, *words: Word, status: int = 0, typed: str = "") -> str:
        """Returns all that it printed, and fails unless it exits with `status`."""
        with self.start(*words) as process:
            try:
                output, _ = process.communicate(typed, DEADLINE_S)
            finally:
                process.kill()
        if process.returncode != status:
            raise AssertionError(f"{words} exited with {process.returncode}:\n{output}")
        return output

    def configure(self, project: Path, *options: str, status: int = 0) -> str:
        words = ["-G", "Ninja", "-S", str(project), "-B", "build", f"-Dtroupe_ROOT={PREFIX}"]
        return " ".join(self.run("cmake", *words, *options, status=status).split())

    def build(self, project: Path) -> Path:
        self.configure(project, f"-DCMAKE_CXX_FLAGS={WARNINGS}")
        self.run("cmake", "--build", "build", "-j1")
        return self.home / "build"
