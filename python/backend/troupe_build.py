"""scikit-build-core, after a look at what the system and the environment lack."""

import json
import os
import re
import subprocess
import sys
from typing import Any

from scikit_build_core import build
from scikit_build_core.build import (
    build_sdist,
    get_requires_for_build_sdist,
    prepare_metadata_for_build_wheel,
)

__all__ = [
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_wheel",
]

_FIND_TORCH = """
import importlib.metadata as m, json
found = m.distributions(name="torch")
print(json.dumps([(str(each.locate_file("torch")), each.requires) for each in found]))
"""


def _users_torch() -> tuple[str, list[str]] | None:
    """Its folder and requirements. pip hides the environment from a build, through variables."""
    found = json.loads(subprocess.check_output([sys.executable, "-I", "-c", _FIND_TORCH]))
    return (found[0][0], found[0][1] or []) if found else None


def _cuda_headers(requirements: list[str]) -> list[str]:
    """torch brings CUDA's headers, but not all that those include."""
    for each in requirements:
        if toolkit := re.match(r"cuda-toolkit(?:\[.*?\])?(==[^;]+)", each):
            return [f"cuda-toolkit[crt,cccl]{toolkit[1]}"]
        if each.startswith("nvidia-cuda-runtime-cu12"):
            return ["nvidia-cuda-nvcc-cu12", "nvidia-cuda-cccl-cu12"]
    return []


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:
    if subprocess.call(["bash", "bin/setup/check.sh", sys.executable]) != 0:
        sys.exit("troupe cannot be built until these are installed")
    torch = _users_torch()
    more = _cuda_headers(torch[1]) if torch else ["torch", "cuda-toolkit[crt,cccl]"]
    return [*build.get_requires_for_build_wheel(config_settings), *more]


def build_wheel(
    wheel_directory: str, config_settings: Any = None, metadata_directory: str | None = None
) -> str:
    if torch := _users_torch():
        os.environ.setdefault("TORCH_ROOT", torch[0])
    return str(build.build_wheel(wheel_directory, config_settings, metadata_directory))
