"""`job.map` and `job.once`: work that is done in one place, and whose result all workers get."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any

from troupe import _codec, _files, _seeds
from troupe._buffers import Buffers
from troupe._codec import Tensors
from troupe._course import Course, batches_of
from troupe._team import sendable


def map_batches(
    course: Course, function: Callable[[int, Any], Any], loader: Any, most: float = math.inf
) -> list[Any]:
    """`function` is given an index and a batch."""
    team, is_alone = course.team, course.is_catching_up or course.team.worker is None
    course.passes.require_ended("job.map")
    course.calls += 1
    seed = course.seed_for(_seeds.MAPPED, course.calls)
    state = course.keeper.state
    changes = any(part.training for module in state.modules.values() for part in module.modules())
    buffers = (Buffers(state) or None) if changes else None
    own: dict[int, Any] = {}
    tensors: Tensors = {}

    def compute(is_mine: Callable[[int], bool]) -> None:
        batches = batches_of(loader, seed, whole=True)
        batches.restore(order_before)
        batches.start(0, lambda index, size: [(0, size)] if is_mine(index) else [])
        try:
            for index in itertools.count():
                if index >= most or (size := batches.size_at(index)) is None:
                    return
                if is_mine(index):
                    _seeds.seed_all(_seeds.mix(seed, index))
                    result = function(index, batches.load(index, (0, size)))
                    own[index] = sendable(result, f"the result for batch {index}", tensors)
                    if buffers:
                        buffers.restore()
                    if not is_alone:
                        team.check()
        finally:
            batches.close()

    def attempt() -> list[bytes]:
        done = {int(each) for text in team.gather(_numbers(own)) for each in text.split()}
        rank, size = team.rank, team.size
        compute(lambda index: index not in done and index % size == rank)
        return team.gather(_files.pack(list(own.items()), tensors))

    order_before = batches_of(loader, seed, whole=True).data_left()
    if buffers:
        buffers.save()
    if is_alone:
        compute(lambda _: True)
        parts = [(list(own.items()), tensors)]
    else:
        team.meet(f"map {course.calls}")
        was_trusted = team.is_trusted()
        parts = [_files.unpack(each) for each in team.operate(attempt)]
        team.settle(trusts=was_trusted)
    results = {
        index: _codec.decode(tree, theirs) for trees, theirs in parts for index, tree in trees
    }
    course.seed(_seeds.CALL, course.calls)
    return [results[index] for index in range(len(results))]


def _numbers(results: dict[int, Any]) -> bytes:
    return " ".join(map(str, results)).encode()


def run_once(course: Course, function: Callable[[], Any], remembers: bool = True) -> Any:
    team, keeper = course.team, course.keeper
    course.passes.require_ended("job.once")
    course.calls += 1
    key = (*course.here, course.calls)
    own: list[Any] = []

    def run() -> tuple[Any, Tensors]:
        if not own:
            course.seed(_seeds.CALL, -course.calls)
            tensors: Tensors = {}
            result = function()
            own[:] = result, sendable(result, "the result", tensors), tensors
        return own[1], own[2]

    def attempt() -> bytes:
        packed = _files.pack(*run()) if team.speaks else b""
        team.roll_call()
        return b"".join(team.gather(packed))

    if course.is_catching_up:
        result = None if course.open else keeper.progress.results.get(key)
    elif team.worker is None:
        run()
        result = own[0]
    else:
        team.meet(f"once {course.calls}")
        was_trusted = team.is_trusted()
        packed = team.operate(attempt)
        team.settle(trusts=was_trusted)
        result = _codec.decode(*_files.unpack(packed))
        # A newcomer comes by here on its way to the job's place.
        if remembers and not course.open and result is not None:
            kept = _codec.decode(*_files.unpack(packed), to_devices=False)
            keeper.progress.results = keeper.progress.results | {key: kept}
    course.seed(_seeds.CALL, course.calls)
    return result


def collect(course: Course, value: Any) -> list[Any]:
    """The values of all workers."""
    team = course.team
    if course.is_catching_up or team.worker is None:
        return [value]
    course.passes.require_ended("a decision of all workers")
    team.meet("collect")
    was_trusted = team.is_trusted()
    values = team.operate(lambda: team.gather_values([value]))
    team.settle(trusts=was_trusted)
    return values
