"""What one worker holds of a sharded optimizer's state, and how that travels between workers."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Callable, Iterable, Iterator

import torch

from troupe import _core, _files
from troupe._state import Moment, NamedState, is_long

_ALIGNMENT = 64  # Elements.


@dataclasses.dataclass(frozen=True)
class Cut:
    """The elements of a parameter that belong to one slice."""

    number: int
    begin: int
    end: int


def can_shard(parameter: torch.Tensor) -> bool:
    return is_long(parameter) and parameter.is_contiguous()


class Slices:
    """It knows only names, since a newcomer is dealt slices before it has made its optimizer."""

    def __init__(self, state: NamedState, worker: _core.Worker) -> None:
        self.held = list(range(_core.SLICES))
        self.pieces: dict[Moment, dict[int, torch.Tensor]] = {}
        """All workers have the same keys. Each has the pieces of the slices that it holds."""
        self._state = state
        self._worker = worker
        self._places: dict[tuple[str, str], tuple[int, int]] = {}  # A start, and the row's size.
        self._cuts: dict[tuple[str, str], list[Cut]] = {}
        self._dealing: tuple[int, _core.Dealing] | None = None  # With its epoch.
        self._dealt_in = -1
        self._scratch: torch.Tensor | None = None
        self._in_flight: object = None  # A generation may write there until it is closed.

    # The layout.

    def place(self, pairs: Iterable[tuple[str, str]]) -> None:
        """Lays the parameters that are new to their optimizers end to end, in one row."""
        starts, size = {}, 0
        for pair in dict.fromkeys(pairs):
            if pair not in self._places:
                starts[pair] = size
                size += -(-self._state.parameters[pair[1]].numel() // _ALIGNMENT) * _ALIGNMENT
        self._places |= {pair: (start, size) for pair, start in starts.items()}

    def cuts(self, optimizer: str, parameter: str) -> list[Cut]:
        pair = optimizer, parameter
        if pair not in self._cuts:
            (start, row), size = self._places[pair], self._state.parameters[parameter].numel()
            ends = [_core.slice_start(row, number) - start for number in range(_core.SLICES + 1)]
            cuts = (
                Cut(at, max(ends[at], 0), min(ends[at + 1], size)) for at in range(_core.SLICES)
            )
            self._cuts[pair] = [cut for cut in cuts if cut.begin < cut.end]
        return self._cuts[pair]

    def held_cuts(self, optimizer: str, parameter: str) -> list[Cut]:
        held = set(self.held)
        return [cut for cut in self.cuts(optimizer, parameter) if cut.number in held]

    def describe(self) -> str:
        return json.dumps([list(self.pieces), list(self._places.items())])

    def adopt(self, description: str) -> None:
        """For a newcomer, which holds nothing yet."""
        moments, places = json.loads(description)
        self.held, self._cuts = [], {}
        self.pieces = {tuple(each): {} for each in moments}
        self._places = {tuple(pair): tuple(place) for pair, place in places}

    # Files.

    def take_whole(self, moment: Moment, whole: torch.Tensor) -> None:
        flat = whole.to_dense().reshape(-1)
        cuts = self.held_cuts(*moment[:2])
        self.pieces[moment] = {cut.number: flat[cut.begin : cut.end].clone() for cut in cuts}

    def load(
        self, file: _core.FileSource, offsets: dict[Moment, int], slices: list[int] | None
    ) -> None:
        self.held = list(range(_core.SLICES)) if slices is None else slices
        self.pieces, self._places, self._cuts = {}, {}, {}
        self.place(moment[:2] for moment in offsets)
        landings = []
        for moment, offset in offsets.items():
            dtype, pieces = self._like(moment).dtype, self.pieces.setdefault(moment, {})
            for cut in self.held_cuts(*moment[:2]):
                piece = torch.empty(cut.end - cut.begin, dtype=dtype, device="cpu")
                pieces[cut.number] = piece
                landings.append((offset + cut.begin * dtype.itemsize, _files.memory_of(piece)))
        file.read(landings)
        for moment, pieces in self.pieces.items():
            for number, piece in pieces.items():
                pieces[number] = piece.to(self._like(moment).device)

    def to_save(self, moment: Moment, slices: list[int] | None) -> _files.Pieces:
        pieces, wanted = self.pieces[moment], set(self.held if slices is None else slices)
        cuts = (cut for cut in self.cuts(*moment[:2]) if cut.number in wanted)
        return [(cut.begin, pieces[cut.number]) for cut in cuts]

    # Exchanges. All holders make the same ones, and each may raise `Interrupted`.

    @property
    def dealing(self) -> _core.Dealing:
        """Who holds what. It is an exchange the first time that these workers ask."""
        if self._dealing is None or self._dealing[0] != self._worker.epoch:
            dealing = self._worker.gather_hands(self.held)
            if not dealing.covers():
                raise RuntimeError("no worker holds some of the optimizer's state any more")
            self._dealing = self._worker.epoch, dealing
        return self._dealing[1]

    def known_sources(self) -> list[int] | None:
        """The slices that this worker saves, if that takes no exchange to find out."""
        is_known = self._dealing and self._dealing[0] == self._worker.epoch
        return self.dealing.sourced_by(self._worker.rank) if is_known else None

    def redeal(self, vote: Callable[[], object]) -> None:
        """Drops no slice until the `vote` has shown that each worker has those due to it."""
        worker = self._worker
        if self._dealt_in == worker.epoch:
            return
        dealing = self.dealing
        coming: dict[Moment, dict[int, torch.Tensor]] = {moment: {} for moment in self.pieces}

        def make(moment: Moment, cut: Cut) -> torch.Tensor:
            piece = coming[moment][cut.number] = self._like(moment).new_empty(cut.end - cut.begin)
            return piece

        self._in_flight = coming
        self._move(list(self._moves_of_moments(dealing.to_redeal(), list(self.pieces), make)))
        for moment, pieces in coming.items():
            self.pieces[moment] |= pieces
        due = dealing.due_to(worker.rank)
        self.held = sorted({*self.held, *due})
        vote()
        self.held, self._in_flight = due, None
        for moment, pieces in self.pieces.items():
            self.pieces[moment] = {number: pieces[number] for number in due if number in pieces}
        _core.release_free_memory()
        self._dealing, self._dealt_in = (worker.epoch, dealing.redealt()), worker.epoch
        worker.note_slices()

    def spread(self, optimizer: str, parameters: list[str]) -> None:
        """Gives every worker the weights that the others have updated."""
        plan = self.dealing.to_reach(list(range(self._worker.size)))
        moves: list[_core.Move] = []
        for name in parameters:
            flat, cuts = self._state.parameters[name].detach().view(-1), self.cuts(optimizer, name)
            for move in plan:
                if some := [cut for cut in cuts if move.first <= cut.number < move.end]:
                    part = flat[some[0].begin : some[-1].end]
                    moves.append((move.root, move.receivers, part.nbytes, _files.memory_of(part)))
        self._move(moves)

    def gather(self, optimizer: str, askers: list[int]) -> dict[Moment, torch.Tensor]:
        """Gives the askers an optimizer's moments, whole and on the host."""
        moments = [moment for moment in self.pieces if moment[0] == optimizer]
        whole = {}
        for moment in moments if self._worker.rank in askers else ():
            whole[moment] = torch.empty_like(self._like(moment), device="cpu")
            for first, piece in self.to_save(moment, None):
                whole[moment].view(-1)[first : first + len(piece)] = piece

        def place(moment: Moment, cut: Cut) -> torch.Tensor:
            return whole[moment].view(-1)[cut.begin : cut.end]

        self._in_flight = whole
        self._move(list(self._moves_of_moments(self.dealing.to_reach(askers), moments, place)))
        self._in_flight = None
        return whole

    def _moves_of_moments(
        self,
        plan: list[_core.SliceMove],
        moments: list[Moment],
        place: Callable[[Moment, Cut], torch.Tensor],
    ) -> Iterator[_core.Move]:
        rank = self._worker.rank
        by_slice = {number: move for move in plan for number in range(move.first, move.end)}
        for moment in sorted(moments):
            for cut in self.cuts(*moment[:2]):
                if move := by_slice.get(cut.number):
                    memory = None
                    if rank == move.root:
                        memory = _files.memory_of(self.pieces[moment][cut.number])
                    elif rank in move.receivers:
                        memory = _files.memory_of(place(moment, cut))
                    size = (cut.end - cut.begin) * self._like(moment).element_size()
                    yield move.root, move.receivers, size, memory

    def _move(self, moves: list[_core.Move]) -> None:
        def scratch(size: int) -> _core.Memory:
            if self._scratch is None:
                device = next(iter(self._state.parameters.values())).device
                self._scratch = torch.empty(size, dtype=torch.uint8, device=device)
            return _files.memory_of(self._scratch)

        if moves:
            self._worker.move(moves, scratch)

    def _like(self, moment: Moment) -> torch.Tensor:
        return self._state.parameters[moment[1]].detach()
