"""What starts every operation. It has one size, so workers that have parted ways find out."""

from __future__ import annotations

import array
import zlib

from troupe import _core
from troupe._keeper import Keeper
from troupe._team import NOTHING, memory_of_cells
from troupe.errors import UsageError

PARTED = (
    "the workers have parted ways: they are at different places in the script. Let all decide by "
    "the same numbers, such as step.loss, step.metrics or what job.map returns, and put what only "
    "the leader does into job.once"
)
_COMPLAINTS = (
    PARTED,
    "the workers have parted ways: their learning rates differ. Step every scheduler on all "
    "workers, by numbers that all have, such as step.metrics or what job.map or job.once returns",
    "the workers draw different batches: their data sets differ in length or content, or the "
    "sampler has a state that troupe cannot see; give it a generator, or name it in troupe.Job()",
    "the workers have different data; every node needs the same files",
)


class Header:
    """Cells of which the most over all workers counts. A number and its negative show equality."""

    def __init__(
        self,
        worker: _core.Worker,
        keeper: Keeper,
        what: str,
        *,
        rates: int = 0,
        batch: int = 0,
        probe: int | None = None,
        flag: bool = False,
        bequeaths: bool = False,
    ) -> None:
        progress = keeper.progress
        place = hash((zlib.crc32(what.encode()), progress.place, progress.step)) & 0xFFFF_FFFF
        probed = (NOTHING, NOTHING) if probe is None else (probe, -probe)
        self._worker = worker
        self._keeper = keeper
        equal = place, -place, rates, -rates, batch, -batch, *probed
        self._cells: array.array[float] = array.array(
            "d", (*equal, bequeaths, *worker.newcomers, flag)
        )

    @property
    def bequeaths(self) -> bool:
        """Once the operation is committed: whether the leader has variables for its successor."""
        return self._cells[-4] > 0

    def start(self) -> None:
        self._worker.start_reduce(memory_of_cells(self._cells), True)

    def require_agreement(self) -> None:
        for index, complaint in enumerate(_COMPLAINTS):
            if self._cells[2 * index] > -self._cells[2 * index + 1]:
                raise UsageError(complaint)

    def take_news(self) -> bool:
        """Once the operation is committed. Returns whether any worker has raised its flag."""
        asking, coming, flag = self._cells[-3:]
        self._keeper.progress.asking = int(asking)
        self._keeper.progress.coming = coming > 0
        return flag > 0
