"""The workers that run a script together. Under plain `python` there is one."""

from __future__ import annotations

import array
import contextlib
import math
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from troupe import _codec, _core, _files
from troupe._codec import Tensors
from troupe._keeper import Keeper
from troupe.errors import UsageError

Result = TypeVar("Result")
NOTHING = -math.inf
"""In a cell of which the most counts, that this worker has no value."""


class Team:
    """One process alone. `Member` is the same for a worker of a job."""

    worker: _core.Worker | None = None
    shards = 0
    max_skipped = 20
    has_joined = True
    rehearses = False
    shards_optimizer = False

    def __init__(self, keeper: Keeper) -> None:
        self.keeper = keeper
        self.rank = 0
        self.size = 1
        self.speaks = True
        self.leads = True
        self.was_asked = False
        """Whether the script has been told that this worker leads."""
        self.on_speaking: Callable[[], None] = lambda: None
        self.on_leading: list[Callable[[], object]] = []
        self.on_update: Callable[[Any], None] = lambda _: None
        """Is told of an optimizer whose own hooks will see only pieces of its parameters."""
        self.step_header: Any = None
        """That of the latest inner loop, until the step has ended."""
        self.undo: Callable[[], None] | None = None
        """Set during an inner loop: takes back what that has changed."""
        self.keep_gradients: Callable[[], Callable[[], None]] = lambda: lambda: None
        """Copies those that are in use, and returns what puts them back."""

    def notice(self, text: str) -> None:
        print(f"troupe: {text}", file=sys.stderr)

    def pass_boundary(self, *, is_last: bool, has_ended: bool, waits: bool, simple: bool) -> None:
        """Between two steps. It `waits` for newcomers before it leaves the loop."""

    def pass_head(self) -> None:
        """Before a step's first inner loop."""

    def pass_end_of_training(self) -> None: ...

    def join(self, at: _core.JoinPoint) -> None: ...

    def note_step(self, total: int | None) -> None: ...

    def log(self, scalars: dict[str, float], step: int, in_step: bool) -> None: ...

    def give_up(self) -> None:
        """For a newcomer that has missed the job's place in the script."""

    def use_stream(self) -> None: ...

    def keep(self, memory: object) -> None:
        """Until the operation has ended, or its generation has been closed."""

    def commit(self) -> None:
        """Ends an operation once this worker has its result."""

    def roll_call(self) -> None:
        """At the start of an attempt: serves those that want all of a sharded optimizer."""

    @contextlib.contextmanager
    def held_up(self) -> Iterator[None]:
        """Within it, the workers regroup only where troupe's own code has them do so."""
        yield

    def is_trusted(self) -> bool:
        return True

    def operate(self, attempt: Callable[[], Result]) -> Result:
        """Runs `attempt`, which exchanges something, until all have its result."""
        return attempt()

    def meet(self, what: str) -> None:
        """An operation that ends when all have come to the same call."""

    def gather(self, own: bytes) -> list[bytes]:
        return [own]

    def gather_values(self, own: list[Any]) -> list[Any]:
        """Those of all workers, in the order of their ranks."""
        tensors: Tensors = {}
        parts = [(sendable(own, "what the step keeps", tensors), tensors)]
        if self.size > 1:
            parts = [_files.unpack(each) for each in self.gather(_files.pack(*parts[0]))]
        return [value for part in parts for value in _codec.decode(*part)]

    def check(self) -> None:
        """Raises `Interrupted` if the others will not finish the current operation."""

    def recover(self) -> bool:
        """After that. Returns whether the operation has turned out to be complete."""
        return False

    def settle(self, *, trusts: bool = False) -> None:
        """After an operation. It `trusts` a new leader to have missed nothing of the script."""


def memory_of_cells(cells: array.array[float]) -> _core.Memory:
    address, count = cells.buffer_info()
    return address, 8 * count, False


def sendable(value: Any, path: str, tensors: Tensors) -> Any:
    """As `_codec.encode`, with copies of the tensors in the host's memory."""
    own: Tensors = {}
    try:
        tree = _codec.encode(value, path, own)
    except _codec.NotEncodable as error:
        raise UsageError(
            f"{error}, which troupe cannot send without pickle; use tensors, arrays, numbers, "
            "text, and tuples, lists and dicts of those"
        ) from None
    tensors |= {name: each.to("cpu", copy=True) for name, each in own.items()}
    return tree
