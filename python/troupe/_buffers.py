"""The modules' buffers. Each micro-batch starts from the step's, and the first one's are kept."""

from __future__ import annotations

import torch

from troupe._state import NamedState
from troupe.errors import UsageError


class Buffers:
    def __init__(self, state: NamedState) -> None:
        homes = {
            (id(part), key): (f"{name}.{path}.{key}".replace("..", "."), part._buffers, key)
            for name, module in state.modules.items()
            for path, part in module.named_modules()
            for key, buffer in part._buffers.items()
            if buffer is not None and key not in part._non_persistent_buffers_set
        }
        self._homes = list(homes.values())
        self._before: list[torch.Tensor] = []
        self._kept: list[torch.Tensor] = []
        self.rows: list[torch.Tensor] = []
        """For each device, the bytes of all that is kept."""

    def __bool__(self) -> bool:
        return bool(self._homes)

    def _live(self) -> list[torch.Tensor]:
        return [buffers[key] for _, buffers, key in self._homes]

    def _lay_out(self, live: list[torch.Tensor]) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
        sizes: dict[torch.device, int] = {}
        starts = []
        for each in live:
            starts.append(sizes.get(each.device, 0))
            sizes[each.device] = starts[-1] + -(-each.nbytes // 16) * 16
        rows = {
            device: torch.zeros(size, dtype=torch.uint8, device=device)
            for device, size in sizes.items()
        }
        views = [
            rows[each.device][start : start + each.nbytes].view(each.dtype).view(each.shape)
            for each, start in zip(live, starts, strict=True)
        ]
        return list(rows.values()), views

    def _copy(self, targets: list[torch.Tensor], sources: list[torch.Tensor]) -> None:
        for (name, _, _), target, source in zip(self._homes, targets, sources, strict=True):
            if target.shape != source.shape:
                raise UsageError(
                    f"the buffer {name} changes its shape inside an inner loop; if it is a cache, "
                    "register it with persistent=False"
                )
        with torch.no_grad():
            torch._foreach_copy_(targets, sources)

    def save(self) -> None:
        live = self._live()
        facts = [(each.shape, each.dtype, each.device) for each in live]
        if facts != [(each.shape, each.dtype, each.device) for each in self._before]:
            _, self._before = self._lay_out(live)
            self.rows, self._kept = self._lay_out(live)
        self._copy(self._before, live)

    def restore(self) -> None:
        self._copy(self._live(), self._before)

    def keep(self) -> None:
        self._copy(self._kept, self._live())

    def take_kept(self) -> None:
        self._copy(self._live(), self._kept)
