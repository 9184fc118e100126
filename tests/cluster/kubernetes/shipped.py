"""The shipped manifests, and waiting for what they bring about."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

FOLDER = Path(__file__).resolve().parents[3] / "config/kubernetes"
DEADLINE_S = 120


def manifest(kind: str) -> Any:
    """The only one of that kind."""
    names = yaml.safe_load((FOLDER / "kustomization.yaml").read_text())["resources"]
    objects = [each for name in names for each in yaml.safe_load_all((FOLDER / name).read_text())]
    (found,) = (each for each in objects if each["kind"] == kind)
    return found


def wait_until(what: str, holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + DEADLINE_S
    while not holds():
        assert time.monotonic() < deadline, f"waited in vain until {what}"
        time.sleep(0.1)
