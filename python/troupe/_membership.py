"""A script's side of being a worker: joining, regrouping, saving, and the job's end."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from typing import NoReturn

import torch

from troupe import _core, _files
from troupe._checkpoints import Checkpoints
from troupe._codec import Tensors
from troupe._core import JoinPoint
from troupe._header import PARTED, Header
from troupe._keeper import AT_JOB, Keeper, Saved
from troupe._sharding import Sharding
from troupe._sources import FrozenSources
from troupe._team import Result, Team
from troupe.errors import TrainingError, TroupeError, UsageError

_NO_STEP = -1
_LARGEST_BRIEFING = 4 << 20
_SLICES_KEY = "slices"


@dataclasses.dataclass
class Host:
    """What a worker has before its script makes a `Job`."""

    worker: _core.Worker
    terms: _core.Terms
    sources: FrozenSources
    threads: int = dataclasses.field(default_factory=torch.get_num_threads)
    pid: int = dataclasses.field(default_factory=os.getpid)
    member: Member | None = None
    before_end: Callable[[], None] = lambda: None


host: Host | None = None


class Member(Team):
    worker: _core.Worker

    def __init__(self, keeper: Keeper, given: Host) -> None:
        super().__init__(keeper)
        self.worker = given.worker
        self.shards = given.terms["shards"]
        self.max_skipped = given.terms["max_skipped"]
        self.leads = self.has_joined = False
        self._terms = given.terms
        self._sources = given.sources
        # 0 once the user has chosen a number.
        self._threads = 0 if "OMP_NUM_THREADS" in os.environ else given.threads
        self._fewest_threads = sys.maxsize
        self._in_flight: list[object] = []
        self._busy = True  # Whether troupe's own code is running.
        self._started = False  # Whether `Job()` has returned.
        self._was_promoted = False
        self._trusted = 0  # The leader, if that has run all the code since the last step.
        self._designated = 0
        self._owes_trim = False
        self.shards_optimizer = given.terms["shard_optimizer"]
        self._sharding = Sharding(self, keeper, given.worker) if self.shards_optimizer else None
        self._slices = self._sharding.slices if self._sharding else None
        self._checkpoints = Checkpoints(self, given.worker, self._slices)
        self._scalars: dict[str, tuple[float, int, int]] = {}  # A sum, a count, the last step.

    # Joining.

    def start(self) -> None:
        worker = self.worker
        files = self._checkpoints
        worker.set_hooks(self._closing, self._load, files.save, files.held, self._settle_slices)
        identity = self.keeper.state.describe() + self._sources.describe_others()
        briefing = worker.await_briefing(f"{identity}torch = {torch.__version__}\n")
        if briefing:
            (tree, leader, self.rehearses, threads), tensors = _files.unpack(briefing)
            self.keeper.adopt(Saved(tree, tensors))
            self._use_threads(threads)
            if leader == worker.id:
                worker.take_lead()
        else:
            self.join(JoinPoint.BOUNDARY)
            if self.keeper.progress.place == AT_JOB:
                self.keeper.pending = None
        worker.mark_started()
        self._started = True
        self.leads = worker.leader == worker.id
        self._trusted = worker.leader
        self._busy = False
        signal.signal(_core.HURRY_SIGNAL, self._hurry)
        signal.siginterrupt(_core.HURRY_SIGNAL, False)

    def give_up(self) -> NoReturn:
        print("the job has gone to another place in the script, so a new worker takes over")
        os._exit(1)

    def join(self, at: JoinPoint) -> None:
        tensors: Tensors = {}

        def place(entry: _core.Entry) -> _core.Memory:
            self._in_flight.append(tensor := _files.empty_for(entry))
            tensors[entry[0]] = tensor
            return _files.memory_of(tensor)

        def digest(entry: _core.Entry) -> int:
            own = self.keeper.state.parameters.get(entry[0])
            if own is None:
                return 0
            tensors[entry[0]] = own.detach()
            return _files.digest_of(own.detach())

        self._busy = self._owes_trim = True
        expected, started = self.keeper.progress.place, self._started
        _core.release_free_memory()
        metadata = self.worker.join(at, place, digest)
        self._in_flight.clear()
        if metadata is not None:
            if self._slices:
                self._slices.adopt(metadata[_SLICES_KEY])
            self.keeper.adopt(Saved.parse(metadata, tensors))
            if started and self.keeper.progress.place != expected:
                self.give_up()
            # Rank 0 tells the job of each step, also of one that ended as it waited to join.
            if self.keeper.progress.step > 0:
                self.note_step(None)
        self.has_joined = True
        self.worker.hold(self.keeper.progress.step)
        self._pass(at)
        if started:
            self.keeper.pending = None
            self.settle(trusts=True)

    def _load(self, file: _core.FileSource, share: _core.Share) -> None:
        if self._started:
            self.give_up()
        with contextlib.suppress(_core.Interrupted):  # It has been released.
            self._checkpoints.load(file, share)
            self.worker.hold(self.keeper.progress.step)

    def _parcel(self, saved: Saved) -> _core.Parcel:
        state = self.keeper.state
        ordered, common = _files.in_order(saved.tensors, state.common_in(saved.tree["named"]))
        tensors = [each.contiguous() for each in ordered.values()]
        self._in_flight.append(tensors)
        metadata = saved.metadata()
        if self._slices:
            metadata[_SLICES_KEY] = self._slices.describe()
        # At the start all may have built the same weights, which then need not be sent.
        compares = self.speaks and self.keeper.progress.place == AT_JOB
        digests = [_files.digest_of(each) for each in tensors[: common if compares else 0]]
        entries = [_files.entry_of(*item) for item in ordered.items()]
        return metadata, entries, [_files.memory_of(each) for each in tensors], common, digests

    def _brief(self, simple: bool) -> None:
        if self.worker.leader == _core.VACANT and not self._designated:
            self._designated = self.keeper.progress.asking
        saved = self.keeper.now(whole=False)
        briefing = b""
        if sum(each.nbytes for each in saved.tensors.values()) <= _LARGEST_BRIEFING:
            facts = [saved.tree, self._designated, simple, torch.get_num_threads()]
            briefing = _files.pack(facts, saved.tensors)
        self.worker.brief(briefing if len(briefing) <= _LARGEST_BRIEFING else b"")

    # The points between operations.

    def _pass(self, at: JoinPoint) -> None:
        self._busy = True
        progress = self.keeper.progress
        self.use_stream()
        place = hash((progress.place, progress.index))
        self.worker.pass_point(at, place, lambda: self._parcel(self.keeper.now()))
        self._in_flight.clear()
        self._note_members()

    def pass_head(self) -> None:
        if self.worker.has_business:
            self._pass(JoinPoint.INNER_LOOP)
            self.settle(trusts=True)

    def pass_boundary(self, *, is_last: bool, has_ended: bool, waits: bool, simple: bool) -> None:
        worker, progress = self.worker, self.keeper.progress
        self._busy = True
        self.keeper.snapshot(thorough=has_ended)
        if self._owes_trim:
            self._owes_trim = False
            _core.release_free_memory()
        self._save_if_due()
        if has_ended:
            self._send_scalars()
        deadline = 0.0
        while True:
            if worker.has_business:
                self._pass(JoinPoint.BOUNDARY)
            if progress.asking and (progress.expects or not has_ended):
                progress.expects = True
                if self.speaks:
                    self._brief(simple and not has_ended)
                progress.asking = 0
            if not (is_last and waits and progress.expects and progress.coming):
                break
            if not deadline:
                deadline = time.monotonic() + self._terms["patience"]
                if self.speaks:
                    self.notice("this loop's last step waits for a new worker to get ready")
            time.sleep(0.005)
            if self._exchange_header("wait", lambda: time.monotonic() > deadline).take_news():  # noqa: B023
                progress.expects = False
        if not progress.coming:
            self._designated = 0
        self._share_cores()
        self.settle(trusts=True)

    def _save_if_due(self) -> None:
        progress, files = self.keeper.progress, self._checkpoints
        header, self.step_header = self.step_header, None
        every = self._terms["checkpoint_every"]
        is_due = every and progress.step % every == 0 and progress.step > 0
        if progress.skipped_in_a_row:
            return
        if files.are_joint:
            if header and (is_due or header.any_wants_checkpoint):
                files.save_together(header)
        elif self.worker.wants_checkpoint or (is_due and self.speaks and not files.has_saved_step):
            files.save()

    def pass_end_of_training(self) -> None:
        self._busy = True
        self.keeper.snapshot(thorough=True)
        self._send_scalars()
        files = self._checkpoints
        header = self._exchange_header("trained", saves=True) if files.is_shared else None
        if not self.keeper.progress.skipped_in_a_row:
            files.save_last(header)
        self.settle(trusts=True)

    # Operations.

    def use_stream(self) -> None:
        if torch.cuda.is_initialized():
            self.worker.use_stream(torch.cuda.current_stream().cuda_stream)

    def keep(self, memory: object) -> None:
        self._in_flight.append(memory)

    def commit(self) -> None:
        self.worker.commit()
        self._in_flight.clear()

    def operate(self, attempt: Callable[[], Result]) -> Result:
        while True:
            try:
                result = attempt()
                self._busy = True
                self.commit()
                break
            except _core.Interrupted:
                if self.recover():
                    break
            except _core.Mismatch:
                raise UsageError(PARTED) from None
        return result

    def _exchange_header(
        self, what: str, flag: Callable[[], bool] = lambda: False, *, saves: bool = False
    ) -> Header:
        """One that `saves` is followed by a checkpoint that waits for no earlier one."""

        def attempt() -> Header:
            self._busy = True
            self.roll_call()
            cannot = not self._checkpoints.held()[0] if saves else None
            header = Header(self.worker, self.keeper, what, flag=flag(), cannot_save=cannot)
            self.keep(header)
            header.start()
            header.wait()
            return header

        header = self.operate(attempt)
        header.take_news()
        return header

    def roll_call(self) -> None:
        if self._sharding:
            self._sharding.roll_call()

    def _settle_slices(self) -> bool:
        """Returns whether the generation has lasted."""
        try:
            self.roll_call()
        except _core.Interrupted:
            return False
        return True

    @contextlib.contextmanager
    def held_up(self) -> Iterator[None]:
        was_busy, self._busy = self._busy, True
        yield
        self._busy = was_busy

    def meet(self, what: str) -> None:
        self._exchange_header(what)
        self.settle()
        self._busy = True

    def gather(self, own: bytes) -> list[bytes]:
        return self.worker.gather(own)

    def check(self) -> None:
        if self.worker.fenced:
            raise _core.Interrupted

    def recover(self) -> bool:
        was_busy, self._busy = self._busy, True
        committed = self.worker.regroup(JoinPoint.NONE, 0)
        self._note_members()
        self._busy = was_busy
        return committed

    def _hurry(self, _signal: int, _frame: object) -> None:
        """Regroups in the middle of the script's own code, which may run for a long time yet."""
        if not self._busy and self.undo is None and self.worker.fenced:
            self.recover()

    def _note_members(self) -> None:
        worker = self.worker
        self.rank, self.size = worker.rank, worker.size
        self.speaks = worker.speaker == self.rank
        if self.speaks:
            self.on_speaking()
        self._fewest_threads = min(self._fewest_threads, worker.threads)
        self._share_cores()

    def _share_cores(self) -> None:
        """A newcomer needs its cores to start, and a thread that waits for one holds up all."""
        progress = self.keeper.progress
        # Compiled code would be compiled again for another number.
        if not (progress.compiled and self._started):
            self._use_threads(self._fewest_threads if progress.coming else self.worker.threads)

    def _use_threads(self, count: int) -> None:
        if torch.get_num_threads() != self._threads:
            self._threads = 0
        elif count != self._threads:
            torch.set_num_threads(count)
            self._threads = torch.get_num_threads()

    def is_trusted(self) -> bool:
        return self._trusted == self.worker.leader != _core.VACANT

    def settle(self, *, trusts: bool = False) -> None:
        self._busy = False
        leader = self.worker.leader
        if trusts:
            self._trusted = leader
        if self.leads != (leader == self.worker.id):
            self.leads = self._was_promoted = not self.leads
            for function in self.on_leading if self.leads else ():
                function()

    def _closing(self, close: Callable[[], None]) -> None:
        put_back = self.keep_gradients()
        close()
        put_back()
        self._in_flight.clear()
        if torch.cuda.is_initialized():
            torch.cuda.empty_cache()  # NCCL takes its memory as the next generation forms.

    # What the job is told.

    def notice(self, text: str) -> None:
        self.worker.notice(text)

    def note_step(self, total: int | None) -> None:
        progress = self.keeper.progress
        loss, samples, skipped, workers = progress.last
        self.worker.note_step(
            progress.step, loss, samples, skipped, progress.skipped, workers, total
        )
        if self._scalars and progress.step % self._terms["log_every"] == 0:
            self._send_scalars()

    def log(self, scalars: dict[str, float], step: int, in_step: bool) -> None:
        for name, value in scalars.items():
            total, count, _ = self._scalars.get(name, (0.0, 0, 0))
            self._scalars[name] = total + value, count + 1, step
        if not in_step:
            self._send_scalars()

    def _send_scalars(self) -> None:
        by_step: dict[int, dict[str, float]] = {}
        for name, (total, count, step) in self._scalars.items():
            by_step.setdefault(step, {})[name] = total / count
        self._scalars = {}
        for step, means in sorted(by_step.items()) if self.speaks else ():
            self.worker.log(step, means)

    # Endings.

    def finish(self) -> None:
        """At the script's end. It ends by raising `Released`."""
        worker, keeper = self.worker, self.keeper
        if not self.has_joined:
            self.give_up()
        sys.stdout.flush()
        self._send_scalars()
        while True:
            header = self._exchange_header("end", lambda: not self.is_trusted(), saves=True)
            if header.take_news():
                break
            # Those that got past it before the regroup come round again.
            if header.epoch != worker.epoch:
                continue
            worker.finish(keeper.progress.step)
            if self.speaks and (name := keeper.state.first_not_finite()):
                raise TrainingError(f"{name} is not finite at the script's end")
            if not self._checkpoints.has_saved_step:
                self._checkpoints.save_last(header)
            if self.speaks:
                model = _files.write(keeper.state.model(), {"format": "pt"})
                worker.export_model(keeper.progress.step, model)
            self.recover()
        self.notice("no leader has run the end of the script, so new workers run it again")
        if not keeper.can_save():
            worker.hold(_NO_STEP)
        worker.make_way()
        while True:
            worker.regroup(JoinPoint.BOUNDARY, 0)
            worker.pass_point(JoinPoint.BOUNDARY, 0, lambda: self._parcel(keeper.at_snapshot()))

    def stop_for(self, error: BaseException) -> None:
        """Before the job hears of an exception."""
        self._busy = True
        can_save = False
        with contextlib.suppress(RuntimeError):  # As from a GPU that is spoilt.
            if self.undo:
                self.undo()
            can_save = self.has_joined and self.keeper.can_save()
        self.worker.hold(self.keeper.saved_step() if can_save else _NO_STEP)
        if self._was_promoted and not isinstance(error, TroupeError):
            self.notice(
                "the leader has failed, and had not led from the script's top; the next will. "
                "Open loggers and the like in job.on_leader, which every new leader runs"
            )
