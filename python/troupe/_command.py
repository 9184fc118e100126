"""The `troupe` command, which is a program of its own inside this package."""

import os
import sys
from pathlib import Path


def main() -> None:
    program = Path(__file__).parent / "bin" / "troupe"
    # Scripts run in the environment that troupe is installed in, whether or not that is active.
    os.environ.setdefault("PYTHON_EXEC", sys.executable)
    os.environ["TROUPE_PYTHON"] = sys.executable
    os.execv(program, sys.argv)
