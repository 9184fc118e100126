"""What starts every operation. It has one size, so workers that have parted ways find out."""

from __future__ import annotations

import array
import zlib

from troupe import _core
from troupe._batches import Batches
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
        batches: Batches | None = None,
        flag: bool = False,
        bequeaths: bool = False,
        cannot_save: bool | None = None,
    ) -> None:
        """With the `batches` of a step, it also compares the rates and the data.

        By default a worker cannot save while its part of an earlier checkpoint is on its way.
        """
        self.epoch = worker.epoch
        saving = worker.wants_checkpoint, worker.is_saving if cannot_save is None else cannot_save
        progress = keeper.progress
        rates, batch, probe = 0, 0, None
        if batches:
            rates = hash(keeper.state.rates()) & 0xFFFF_FFFF
            batch, probe = batches.digest(progress.index), batches.probe
        place = hash((zlib.crc32(what.encode()), progress.place, progress.step)) & 0xFFFF_FFFF
        probed = (NOTHING, NOTHING) if probe is None else (probe, -probe)
        self._worker = worker
        self._keeper = keeper
        equal = place, -place, rates, -rates, batch, -batch, *probed
        self._cells: array.array[float] = array.array(
            "d", (*equal, *saving, bequeaths, *worker.newcomers, flag)
        )

    @property
    def bequeaths(self) -> bool:
        """Once the operation is committed: whether the leader has variables for its successor."""
        return self._cells[-4] > 0

    @property
    def any_wants_checkpoint(self) -> bool:
        return self._cells[-6] > 0

    @property
    def any_cannot_save(self) -> bool:
        return self._cells[-5] > 0

    def start(self) -> None:
        self._worker.start_reduce(memory_of_cells(self._cells), True)

    def wait(self) -> None:
        """For all that has been started. Then it requires agreement."""
        self._worker.note_activity(_core.Activity.WAITING)
        self._worker.wait()
        self._worker.note_activity(_core.Activity.COMPUTE)
        self.require_agreement()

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
