"""Keeps what only the leader has put into variables, such as a best score, for the next leader."""

from __future__ import annotations

import dataclasses
import json
import time
from typing import Any

from troupe import _files, _values
from troupe._codec import Tensors
from troupe._team import Team

Key = tuple[str, str]

_TIMES_ITS_COST = 100


@dataclasses.dataclass
class _Copy:
    entry: list[Any]
    tensors: Tensors
    digest: int
    own_digest: int | None  # Of this worker's variable, when the copy was made.


class Succession:
    def __init__(self, team: Team) -> None:
        self._team = team
        self._variables = team.keeper.variables
        self._copies: dict[Key, _Copy] = {}
        self._not_before = 0.0

    def is_due(self) -> bool:
        """On the leader, once the script has asked whether it leads."""
        team = self._team
        return team.was_asked and team.size > 1 and time.monotonic() > self._not_before

    def _digests(self) -> dict[Key, int]:
        return {
            (key, name): _values.digest(value)
            for key, name, value in self._variables.each()
            if (key, name) not in self._variables.set_in_inner_loops
        }

    def share(self) -> None:
        """All workers call it. Only what differs between them is sent."""
        team, began = self._team, time.monotonic()
        own = self._digests()
        known = own | {
            key: each.digest
            for key, each in self._copies.items()
            if each.own_digest == own.get(key)
        }
        listing = json.dumps([[*key, digest] for key, digest in known.items()]).encode()

        def attempt() -> bytes:
            listings = team.gather(listing)
            return b"".join(team.gather(self._pack(own, listings) if team.speaks else b""))

        entries, tensors = _files.unpack(team.operate(attempt))
        for entry, digest, names in () if team.speaks else entries:
            key = entry[0], entry[1]
            self._copies[key] = _Copy(entry, {x: tensors[x] for x in names}, digest, own.get(key))
        team.was_asked = False
        self._not_before = began + _TIMES_ITS_COST * (time.monotonic() - began)

    def _pack(self, own: dict[Key, int], listings: list[bytes]) -> bytes:
        others = [{(key, name): x for key, name, x in json.loads(each)} for each in listings]
        entries, values = [], self._variables.read()
        tensors: Tensors = {}
        for (key, name), digest in own.items():
            if any(each.get((key, name)) != digest for each in others):
                its: Tensors = {}
                kept = self._variables.encode({key: {name: values[key][name]}}, its)
                entries += [[entry, digest, list(its)] for entry in kept]
                tensors |= its
        return _files.pack(entries, tensors)

    def inherit(self) -> None:
        """As this worker begins to act for all. What it has changed itself since then stays."""
        copies, self._copies = self._copies, {}
        own = self._digests() if copies else {}
        for key, each in copies.items():
            if each.own_digest == own.get(key):
                self._variables.apply([each.entry], each.tensors)
