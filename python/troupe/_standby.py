"""`run --standby`: a spare interpreter imports what the job's workers have, and then waits.

They share a file with their agent. Each of its lines is a key and JSON: the imports, which a worker
appends, or the number of a spare and who that is to be, which the agent appends.
"""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import json
import os
import sys
import time

_MAILBOX = os.environ.pop("TROUPE_STANDBY", None)
_IMPORTS = "imports"
_at_start = dict(os.environ)


def _read(key: str) -> str | None:
    with open(_MAILBOX or os.devnull, encoding="utf-8") as lines:
        whole = (line for line in lines if line.endswith("\n"))
        return next((x.partition(" ")[2] for x in whole if x.startswith(key + " ")), None)


def tell_imports() -> None:
    """In a worker that has trained a little. The script's own modules are not for a spare."""
    if not _MAILBOX or _read(_IMPORTS):
        return
    own = os.path.dirname(__file__) + os.sep
    files = {k: getattr(x, "__dict__", {}).get("__file__") for k, x in sys.modules.copy().items()}
    modules = [
        name
        for name, file in files.items()
        if isinstance(file, str) and ("-packages" + os.sep in file or file.startswith(own))
        if name not in ("__main__", "troupe._worker")
    ]
    # Libraries read some of these as they are imported.
    variables = {k: v for k, v in os.environ.items() if v != _at_start.get(k)}
    variables.pop("CUDA_VISIBLE_DEVICES", None)
    with open(_MAILBOX, "ab", buffering=0) as file:
        file.write(f"{_IMPORTS} {json.dumps([variables, sys.path[1:], modules])}\n".encode())


def stand_by() -> None:
    """Returns once this process has an identity."""
    number, has_imported = os.environ.pop("TROUPE_SPARE", None), False
    while number and "TROUPE_WORKER" not in os.environ:
        if not has_imported and (imports := _read(_IMPORTS)):
            _import(*json.loads(imports))
            has_imported = True
        elif identity := _read(number):
            os.environ["TROUPE_WORKER"] = identity
        else:
            time.sleep(0.05)


def _import(variables: dict[str, str], folders: list[str], modules: list[str]) -> None:
    environment, path = dict(os.environ), sys.path.copy()
    # The GPU is not yet known, and CUDA would fix the order of all.
    os.environ |= variables | {"PYTORCH_NVML_BASED_CUDA_CHECK": "1"}
    sys.path[:] = folders
    for name in modules:
        with contextlib.suppress(Exception):  # The script will meet it again.
            importlib.import_module(name)
    os.environ.pop("PYTORCH_NVML_BASED_CUDA_CHECK")
    os.environ |= environment
    sys.path[:] = path + [each for each in sys.path if each not in path + folders]
    if _has_started_cuda():
        sys.exit("an import has started CUDA, so this job's workers start without a standby")


def _has_started_cuda() -> bool:
    try:
        driver = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    except OSError:
        return False
    return bool(driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0)
