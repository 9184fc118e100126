"""Makes a script's optimizers update only the slices that this worker holds.

In `optimizer.state`, a long parameter has its step count as ever, but empty moments.
"""

from __future__ import annotations

import array
import collections
import functools
import types
from collections.abc import Callable
from typing import Any

import torch

from troupe import _core
from troupe._guards import refuse, refuse_inside
from troupe._keeper import Keeper
from troupe._slices import Slices, can_shard
from troupe._state import Moment
from troupe._team import Team, memory_of_cells

_KINDS = (torch.optim.SGD, torch.optim.Adam, torch.optim.AdamW)


def _is_moment(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.dim() > 0


class Sharding:
    def __init__(self, team: Team, keeper: Keeper, worker: _core.Worker) -> None:
        self.slices = Slices(keeper.state, worker)
        self._team = team
        self._keeper = keeper
        self._worker = worker
        self._state_dicts: dict[str, Callable[[], dict[str, Any]]] = {}  # As they were.
        self._wrapped: set[int] = set()
        keeper.state.on_adding = self._wrap_all
        keeper.state.local_state = self._local_state
        self._wrap_all()

    def _wrap_all(self) -> None:
        for name, optimizer in self._keeper.state.optimizers.items():
            if type(optimizer) not in _KINDS:
                refuse(
                    f"job.shard-optimizer covers torch's SGD, Adam and AdamW, but {name} is a "
                    f"{type(optimizer).__name__}; leave the setting out"
                )
            if id(optimizer) not in self._wrapped:
                self._wrapped.add(id(optimizer))
                self._wrap(name, optimizer)

    def _wrap(self, name: str, optimizer: torch.optim.Optimizer) -> None:
        plain_step, self._state_dicts[name] = optimizer.step, optimizer.state_dict

        def step(_self: object, closure: Callable[[], Any] | None = None) -> Any:
            with torch.enable_grad():
                loss = closure() if closure else None
            self._step(name, plain_step)
            return loss

        # A scheduler marks the method that it has wrapped, and wraps only a bound one.
        vars(step).update(vars(plain_step))
        vars(step).pop("__wrapped__", None)
        vars(optimizer)["step"] = types.MethodType(step, optimizer)
        vars(optimizer)["state_dict"] = functools.partial(self._whole_state, name)

    def _sharded_in(self, name: str) -> dict[str, torch.Tensor]:
        state = self._keeper.state
        listed = [each for group in state.optimizers[name].param_groups for each in group["params"]]
        if not all(state.has(each) for each in listed):
            state.refresh()
        return {state.name_of(each): each for each in listed if can_shard(each)}

    def _reconcile(self, name: str) -> None:
        """Takes in what the script has done to the optimizer's state, such as loading another."""
        slices, states = self.slices, self._keeper.state.optimizers[name].state
        found = {
            (name, parameter, key): states[tensor]
            for parameter, tensor in self._sharded_in(name).items()
            for key, value in states.get(tensor, {}).items()
            if _is_moment(value)
        }
        for moment in [each for each in slices.pieces if each[0] == name and each not in found]:
            del slices.pieces[moment]
        slices.place(moment[:2] for moment in found)
        for moment, state in found.items():
            if (whole := state[moment[2]]).numel() > 0:
                slices.take_whole(moment, whole)
                state[moment[2]] = torch.empty(0, dtype=whole.dtype, device=whole.device)

    def _local_state(self, name: str) -> dict[str, Any]:
        if not self._keeper.pending:
            self._reconcile(name)
        return self._state_dicts[name]()

    # Updates.

    def _step(self, name: str, plain_step: Callable[[], object]) -> None:
        team = self._team
        if team.undo:
            refuse_inside("optimizer.step()")
        if self._keeper.pending or not team.has_joined:
            return  # The state that it is yet to be given replaces whatever this would do.
        with team.held_up():
            # None may update while another can still ask for the state as it was.
            team.operate(self.roll_call)
            team.on_update(self._keeper.state.optimizers[name])
            changed = self._update(name, plain_step)
            team.operate(lambda: self.slices.spread(name, changed))

    def _update(self, name: str, plain_step: Callable[[], object]) -> list[str]:
        """Runs the optimizer's own step on pieces. Returns the long parameters that it concerns."""
        optimizer, slices = self._keeper.state.optimizers[name], self.slices
        changed = {key: x for key, x in self._sharded_in(name).items() if x.grad is not None}
        slices.place((name, key) for key in changed)
        whole, groups = optimizer.state, [group["params"] for group in optimizer.param_groups]
        states = collections.defaultdict(dict, whole)
        stand_ins = {
            id(tensor): self._stand_ins(name, key, whole.get(tensor, {}), states)
            for key, tensor in changed.items()
        }
        try:
            optimizer.state = states
            for group, listed in zip(optimizer.param_groups, groups, strict=True):
                group["params"] = [x for each in listed for x in stand_ins.get(id(each), [each])]
            plain_step()
        finally:
            optimizer.state = whole
            for group, listed in zip(optimizer.param_groups, groups, strict=True):
                group["params"] = listed
        for key, tensor in changed.items():
            empty, *views = (states.pop(each, {}) for each in stand_ins[id(tensor)])
            if empty:
                states[tensor] = empty
            numbers = [cut.number for cut in slices.held_cuts(name, key)]
            for moment in (moment for moment, value in empty.items() if _is_moment(value)):
                pieces = zip(numbers, views, strict=True)
                slices.pieces[name, key, moment] = {at: view[moment] for at, view in pieces}
        whole.update(states)
        return list(changed)

    def _stand_ins(
        self, name: str, key: str, own: dict[str, Any], states: dict[torch.Tensor, Any]
    ) -> list[torch.Tensor]:
        """An empty parameter, by which all count the steps, and then one for each held piece."""
        parameter = self._keeper.state.parameters[key]
        assert parameter.grad is not None
        values, gradient = parameter.detach().view(-1), parameter.grad.to_dense().reshape(-1)
        empty = values.new_empty(0)
        empty.grad, states[empty] = values.new_empty(0), own
        views = [empty]
        for cut in self.slices.held_cuts(name, key):
            views.append(view := values[cut.begin : cut.end])
            view.grad = gradient[cut.begin : cut.end]
            states[view] = {
                field: self.slices.pieces[name, key, field][cut.number]
                if _is_moment(value)
                else value.clone()
                if isinstance(value, torch.Tensor)
                else value
                for field, value in own.items()
            }
        return views

    # The whole state, for any worker that asks.

    def roll_call(self) -> None:
        """Starts each exchange that may follow the script's own code, and serves those that ask."""
        while self._call(None)[0]:
            pass

    def _call(self, wanted: str | None) -> tuple[bool, dict[Moment, torch.Tensor]]:
        """Returns whether any worker has asked, and what this one has."""
        for name in () if self._keeper.pending else self._keeper.state.optimizers:
            self._reconcile(name)
        self._team.use_stream()
        self.slices.redeal(lambda: self._any(False))
        if not self._any(wanted is not None):
            return False, {}
        wishes = [each.decode() for each in self._team.gather((wanted or "").encode())]
        whole: dict[Moment, torch.Tensor] = {}
        for name in sorted(set(wishes) - {""}):
            whole |= self.slices.gather(name, [at for at, x in enumerate(wishes) if x == name])
        return True, whole

    def _any(self, flag: bool) -> bool:
        self._team.keep(cells := array.array("d", [flag]))
        self._worker.start_reduce(memory_of_cells(cells), True)
        self._worker.wait()
        return cells[0] > 0

    def _whole_state(self, name: str) -> dict[str, Any]:
        team, state = self._team, self._keeper.state
        if not team.has_joined:
            return self._state_dicts[name]()
        if team.undo:
            refuse_inside("the state_dict() of a sharded optimizer")
        self._keeper.apply()
        with team.held_up():
            while True:
                try:
                    _, whole = self._call(name)
                    break
                except _core.Interrupted:
                    team.recover()
        content = self._state_dicts[name]()
        content["state"] = dict(sorted(content["state"].items()))
        groups = state.optimizers[name].param_groups
        for index, parameter in enumerate(each for group in groups for each in group["params"]):
            if own := content["state"].get(index):
                key = name, state.name_of(parameter)
                content["state"][index] = {x: whole.get((*key, x), own[x]) for x in own}
        return content
