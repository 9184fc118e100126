"""Runs clang-tidy on every target of a build: tidy.py BUILD_FOLDER [TARGET...].

Most of the time goes into parsing the libraries' headers, so the sources of a target are checked as
one file. They are pasted together, not included, because some checks look only at the main file.
Versions before 22 also run every check on those headers, only to drop what they find there.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FOLDERS = "actors|base|bench|bin|cli|config|examples|include|model|net|python|tests"


@dataclass
class Target:
    """The sources of one CMake target, and the union of their flags."""

    name: str
    sources: list[Path] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)


def portable_flags(command: str) -> list[str]:
    """Keeps what shapes the language. That drops GCC's warnings and precompiled headers."""
    joined = re.sub(r"(?<= )-isystem ", "-isystem", command)
    return [w for w in shlex.split(joined) if w.startswith(("-D", "-I", "-isystem", "-std=", "-m"))]


def own_sources(file: Path, build: Path) -> list[Path]:
    """The project's files behind an entry of compile_commands.json."""
    if file.parent.name == "Unity":
        listed = re.findall(r'^#include "(.*)"', file.read_text(), re.MULTILINE)
        return [source for name in listed for source in own_sources(Path(name), build)]
    return [file] if file.is_relative_to(ROOT) and not file.is_relative_to(build) else []


def read_targets(build: Path) -> list[Target]:
    targets: dict[str, Target] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        name = re.findall(r"CMakeFiles/([^/]+)\.dir/", entry["command"])[-1]
        # The kernel's headers clash with the C library's, which the other sources include.
        if "#include <linux/tcp.h>" in Path(entry["file"]).read_text():
            name += "_" + Path(entry["file"]).stem
        target = targets.setdefault(name, Target(name))
        target.sources += own_sources(Path(entry["file"]), build)
        target.flags += [f for f in portable_flags(entry["command"]) if f not in target.flags]
    # A file that several targets compile is checked once.
    seen: set[Path] = set()
    for target in targets.values():
        target.sources = [source for source in target.sources if source not in seen]
        seen.update(target.sources)
    return [target for target in targets.values() if target.sources]


def covers_all_sources(targets: list[Target]) -> bool:
    """Names the files that would go unchecked. Only CI, which builds everything, fails for them."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", "*.cpp"]
    names = subprocess.check_output(listing, cwd=ROOT, text=True).split("\0")
    checked = {source for target in targets for source in target.sources}
    left = [name for name in names if (ROOT / name).is_file() and ROOT / name not in checked]
    for name in left:
        print(f"{name}: not checked, since no target of this build compiles it")
    return not left or os.environ.get("TROUPE_CUDA") != "ON"


def paste(sources: list[Path], unity: Path) -> list[str]:
    """Writes the sources as one file, and returns where each of its lines came from."""
    lines, origins = [], []
    for source in sources:
        for number, line in enumerate(source.read_bytes().splitlines(), 1):
            lines.append(line + b"\n")
            origins.append(f"{os.path.relpath(source, ROOT)}:{number}")
    unity.parent.mkdir(exist_ok=True)
    unity.write_bytes(b"".join(lines))
    return origins


def check(target: Target, build: Path) -> bool:
    unity = build / "tidy" / f"{target.name}.cpp"
    origins = paste(target.sources, unity)
    root_pattern = re.sub(r"[^\w/ -]", r"\\\g<0>", str(ROOT))
    started = time.monotonic()
    result = subprocess.run(
        [
            *("clang-tidy-22", "--quiet", f"--config-file={ROOT / '.clang-tidy'}"),
            *(f"--header-filter=^{root_pattern}/({FOLDERS})/", str(unity), "--", *target.flags),
            *sorted({f"-iquote{source.parent}" for source in target.sources}),
        ],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    report = f"{target.name}: {time.monotonic() - started:.0f} s"
    if result.returncode != 0:
        place = re.escape(str(unity)) + r":(\d+)"
        report += ", FAILED\n" + re.sub(place, lambda m: origins[int(m[1]) - 1], result.stdout)
    print(report, flush=True)
    return result.returncode == 0


def main() -> int:
    build, names = Path(sys.argv[1]).resolve(), sys.argv[2:]
    if not (build / "compile_commands.json").exists():
        sys.exit(f"{build} has no compile_commands.json; run bin/test first")
    targets = [target for target in read_targets(build) if not names or target.name in names]
    if unknown := set(names) - {target.name for target in targets}:
        sys.exit(f"no such target: {', '.join(sorted(unknown))}")
    # The slow ones start first, so that none is left to run alone at the end.
    targets.sort(key=lambda target: not any("torch/csrc" in flag for flag in target.flags))
    with ThreadPoolExecutor(int(os.environ.get("TROUPE_TIDY_JOBS", "2"))) as pool:
        passed = list(pool.map(lambda target: check(target, build), targets))
    if not names:
        passed.append(covers_all_sources(targets))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
