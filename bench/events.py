"""Follows an events.jsonl. Peers write the same format, so one measure serves them all."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bench.process import Process

Event = dict[str, Any]


class Events:
    def __init__(self, process: Process, out: Path) -> None:
        self.process = process
        self._file = out / "events.jsonl"
        self._offset = 0
        self._seen: list[Event] = []

    def all(self, kind: str) -> list[Event]:
        """The events of one kind so far."""
        if self._file.exists():
            with self._file.open("rb") as stream:
                stream.seek(self._offset)
                whole_lines = [line for line in stream if line.endswith(b"\n")]
            self._offset += sum(map(len, whole_lines))
            self._seen += map(json.loads, whole_lines)
        return [event for event in self._seen if event["event"] == kind]

    def first_step(self, what: str, matches: Callable[[Event], bool]) -> Event:
        """Waits for a step that matches."""
        return self.process.wait_for(what, lambda: next(filter(matches, self.all("step")), None))

    def pids(self, generation: int) -> list[int]:
        """The workers of a generation, by rank."""
        ranked = next(event for event in self.all("ranked") if event["generation"] == generation)
        return [worker["pid"] for worker in sorted(ranked["workers"], key=lambda w: w["rank"])]
