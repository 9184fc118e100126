"""Copies what the checks need into a folder, for a machine that has only Python's torch."""

import gzip
import re
import shutil
import subprocess
from pathlib import Path

from gpu_check.site import DATA_FILES, ROOT, SYSTEM_DATA, require

PROGRAMS = (
    *("troupe", "troupe-worker", "check_worker", "group_check"),
    *("comm_conformance_test", "comm_rank"),
)
SOURCES = (
    *("bin/gpu-check", "tests/gpu_check/*.py", "bench/peers/*.py", "python/troupe/*.py"),
    *("config/fashion-mnist.ini", "config/two-tower.ini"),
)
# The other machine has its own C and C++ runtimes, libtorch and CUDA.
LEFT_OUT = re.compile(
    r"lib(c|m|dl|rt|util|pthread|gcc_s|stdc\+\+|gomp|torch\w*|c10\w*|shm|(cu|nv|nccl)\w*)[-.]"
)
MOST_MEBIBYTES = 64


def pack(build: Path, target: Path) -> None:
    require(not target.exists(), f"{target} exists; name a new folder")
    binaries = [*(f"bin/{name}" for name in PROGRAMS), "lib/libtroupe_cuda.so"]
    binaries += [str(each.relative_to(build)) for each in build.glob("python/troupe/**/*.so")]
    for name in binaries:
        require((build / name).exists(), f"{build / name} is missing; run bin/test first")
    for folder in ("bin", "lib", "data", "python/troupe/lib"):
        (target / folder).mkdir(parents=True)

    libraries: dict[str, str] = {}
    for name in binaries:
        subprocess.run(["strip", "-o", target / name, build / name], check=True)
        listing = subprocess.check_output(["ldd", build / name], text=True)
        libraries.update(re.findall(r"^\s*(\S+) => (/.*) \(0x", listing, re.MULTILINE))
    for name, path in libraries.items():
        if not LEFT_OUT.match(name):
            (target / f"lib/{name}.gz").write_bytes(gzip.compress(Path(path).read_bytes(), 6))
    for name in DATA_FILES.values():
        shutil.copy(SYSTEM_DATA / name, target / "data")
    for source in (file for pattern in SOURCES for file in ROOT.glob(pattern)):
        copy = target / source.relative_to(ROOT)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, copy)

    size = sum(file.stat().st_size for file in target.rglob("*")) / (1 << 20)
    require(size < MOST_MEBIBYTES, f"{target} takes {size:.0f} MiB; pack a Release build")
    print(f"packed {size:.0f} MiB; on the GPU machine, run {target}/bin/gpu-check run")
