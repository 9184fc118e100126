"""A program on a pseudo-terminal, and the screen that a person would see."""

import os
import re
import select
import subprocess
import termios
import time
from collections.abc import Callable
from pathlib import Path

import pyte
from launching import DEADLINE_S

CTRL_A, CTRL_C, CTRL_D, CTRL_R, CTRL_U, CTRL_W = "\x01", "\x03", "\x04", "\x12", "\x15", "\x17"
UP, LEFT = "\x1b[A", "\x1b[D"
OTHER_SCREEN = 1049 << 5  # as pyte keeps private modes


class Terminal:
    def __init__(
        self, command: list[str], folder: Path, env: dict[str, str], columns: int, rows: int
    ) -> None:
        self._keyboard, self._device = os.openpty()
        self.screen = pyte.Screen(columns, rows)
        self._stream = pyte.ByteStream(self.screen)
        self.received = b""
        self.resize(columns, rows)
        self._modes = termios.tcgetattr(self._device)
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *command],
            cwd=folder,
            env={"TERM": "xterm", "LANG": "C.UTF-8"} | env,
            stdin=self._device,
            stdout=self._device,
            stderr=self._device,
        )

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        os.close(self._keyboard)
        os.close(self._device)

    def type(self, keys: str) -> None:
        os.write(self._keyboard, keys.encode())

    def resize(self, columns: int, rows: int) -> None:
        self.screen.resize(rows, columns)
        subprocess.run(["stty", "cols", str(columns), "rows", str(rows)], stdin=self._device)

    def text(self) -> str:
        return "\n".join(row.rstrip() for row in self.screen.display)

    def before_cursor(self) -> str:
        cursor = self.screen.cursor
        return str(self.screen.display[cursor.y][: cursor.x])

    def is_as_it_was(self) -> bool:
        return (
            termios.tcgetattr(self._device) == self._modes
            and not self.screen.cursor.hidden
            and OTHER_SCREEN not in self.screen.mode
            and pyte.modes.DECAWM in self.screen.mode
        )

    def wait_until(self, holds: Callable[[], object], what: str) -> None:
        deadline = time.monotonic() + DEADLINE_S
        while not holds():
            ended = self.process.poll() is not None
            has_more = self._read(0.02)
            if ((ended and not has_more) or time.monotonic() > deadline) and not holds():
                raise AssertionError(f"never saw {what!r} on this screen:\n{self.text()}")

    def see(self, pattern: str) -> re.Match[str]:
        """Waits until the screen matches. `^` and `$` are the ends of a row."""
        self.wait_until(lambda: re.search(pattern, self.text(), re.M), pattern)
        found = re.search(pattern, self.text(), re.M)
        assert found
        return found

    def see_input(self, text: str) -> None:
        """Waits until the cursor's row starts with this, and the cursor stands behind it."""
        self.wait_until(lambda: self.before_cursor() == text, text)

    def end(self) -> int:
        self.wait_until(lambda: self.process.poll() is not None, "the program's end")
        while self._read(0):
            pass
        return self.process.returncode

    def _read(self, patience_s: float) -> bool:
        if not select.select([self._keyboard], [], [], patience_s)[0]:
            return False
        data = os.read(self._keyboard, 65536)
        self.received += data
        self._stream.feed(data)
        return True
