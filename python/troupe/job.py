"""A training job, as its script sees it."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from torch.optim.optimizer import register_optimizer_step_pre_hook

from troupe import _membership, _seeds, _sharing
from troupe._counting import Counted
from troupe._course import Course
from troupe._guards import refuse
from troupe._keeper import Keeper, Progress
from troupe._state import NamedState
from troupe._team import Team
from troupe._variables import Variables
from troupe.step import Step

Result = TypeVar("Result")

_MOST_SCALARS = 64
_LONGEST_NAME = 100

_latest: weakref.ref[Course] | None = None


def _on_update(optimizer: Any, _arguments: object, _options: object) -> None:
    if course := _latest and _latest():
        course.passes.on_update(optimizer)


register_optimizer_step_pre_hook(_on_update)


def _count(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
        refuse(f"{name} must be a whole number from {least}, not {value!r}")
    return operator.index(value)


class Leader:
    """True on the worker that leads. It stays current when it is kept in a variable."""

    def __init__(self, team: Team) -> None:
        self._team = team

    def __bool__(self) -> bool:
        team = self._team
        team.was_asked = team.was_asked or team.leads
        return team.leads

    def __eq__(self, other: object) -> bool:
        return bool(self) == (bool(other) if isinstance(other, Leader) else other)

    def __repr__(self) -> str:
        return repr(bool(self))


class Job:
    """Makes a training script elastic. Under plain `python` it is one process, with no cluster.

    Args:
        state: What new workers receive and checkpoints hold: modules, optimizers, schedulers,
            anything else with `state_dict` and `load_state_dict`, tensors, and dicts of plain
            values. All workers start from the leader's.
    """

    def __init__(self, **state: Any) -> None:
        global _latest
        host = _membership.host
        if host and host.member:
            refuse("a script makes one Job; name all models in it, and call job.epochs for each")
        named = NamedState(state)
        variables = Variables(named)
        variables.find(as_first=False)
        seed = _seeds.of_the_script(variables.generators())
        keeper = Keeper(named, variables, Progress(seed, host.terms["first_size"] if host else 1))
        team = _membership.Member(keeper, host) if host else Team(keeper)
        self._course = course = Course(team, keeper)
        self._scalars: set[str] = set()
        _latest = weakref.ref(course)
        self.leader = Leader(team)
        """True on one worker, which should print and report."""
        if host and isinstance(team, _membership.Member):
            host.member, host.before_end = team, course.finish
            team.start()
        course.seed(_seeds.EPOCH)

    def epochs(self, n: int) -> Iterator[int]:
        """As `range(n)`. A new worker, or a job that is resumed, starts at the current epoch."""
        course, count = self._course, _count("the number of epochs", n, 0)
        return Counted(course.epochs(count), lambda: course.here[1], lambda: count)

    def steps(
        self,
        loader: Iterable[Any] | int,
        micro_batch: int | None = None,
        *,
        micro_batches: int | None = None,
    ) -> Iterator[Step]:
        """Yields the steps of one pass over a loader, or a number of steps.

        Args:
            loader: A `DataLoader`, whose batch is the global batch. Or a number of steps, for a
                script that draws its own batches.
            micro_batch: With a loader, the most samples in one forward pass. It fixes how a batch
                is cut, so that dropout and batch norm do not depend on the number of workers.
            micro_batches: With a number of steps, how many micro-batches each has. A step then
                yields this worker's numbers out of `range(micro_batches)`.
        """
        course, pieces = self._course, 0
        if isinstance(loader, Iterable):
            if micro_batches is not None:
                refuse("micro_batches goes with a number of steps; give a loader a micro_batch")
            if micro_batch is not None:
                micro_batch = _count("micro_batch", micro_batch, 1)
        else:
            if micro_batch is not None:
                refuse("micro_batch goes with a loader; with a number of steps, give micro_batches")
            loader, micro_batch = _count("the number of steps", loader, 0), 1
            pieces = _count("micro_batches", 1 if micro_batches is None else micro_batches, 1)
            if pieces < course.team.size:
                course.team.notice(
                    f"a step has {pieces} micro-batches for {course.team.size} workers, so some "
                    "have nothing to do; raise micro_batches"
                )
        source: Any = loader
        return Counted(
            (Step(course, each) for each in course.steps(source, micro_batch, pieces)),
            lambda: course.keeper.progress.index,
            lambda: source if isinstance(source, int) else len(source),
        )

    def map(self, function: Callable[[Any], Result], loader: Iterable[Any]) -> list[Result]:
        """`[function(batch) for batch in loader]`, shared out among the workers.

        Every worker gets the whole list, in order, also if one dies meanwhile. The results may be
        tensors, arrays, numbers, text, and tuples, lists and dicts of those.
        """
        return _sharing.map_batches(self._course, lambda _, batch: function(batch), loader)

    def once(self, function: Callable[[], Result]) -> Result:
        """Runs `function` on the leader, and returns its result on all workers.

        If the leader dies in it, the next one runs it again.
        """
        result: Result = _sharing.run_once(self._course, function)
        return result

    def on_leader(self, function: Callable[[], Result]) -> Callable[[], Result]:
        """Runs `function` when this worker becomes the leader, and at once if it is.

        It returns the function, so it can be a decorator.
        """
        self._course.team.on_leading.append(function)
        if self.leader:
            function()
        return function

    def _room_for(self, names: Iterable[str]) -> list[str]:
        """Those of the names that `log` would take."""
        fitting = [each for each in names if len(each) <= _LONGEST_NAME]
        new = [each for each in fitting if each not in self._scalars]
        return [x for x in fitting if x not in new[_MOST_SCALARS - len(self._scalars) :]]

    def log(self, **scalars: Any) -> None:
        """Reports numbers to `troupe watch`, TensorBoard and Prometheus. The leader's count."""
        course = self._course
        self._scalars |= set(scalars)
        if len(self._scalars) > _MOST_SCALARS or any(len(x) > _LONGEST_NAME for x in scalars):
            refuse(f"a job can log {_MOST_SCALARS} names, each of up to {_LONGEST_NAME} characters")
        values = {name: float(getattr(x, "detach", lambda x=x: x)()) for name, x in scalars.items()}
        if not course.is_catching_up:
            in_step = course.open is not None
            course.team.log(values, course.keeper.progress.step + in_step, in_step)
