"""Random numbers that follow from a place in the job, whichever worker draws them."""

from __future__ import annotations

import contextlib
import random
import sys
import zlib
from collections.abc import Iterator
from typing import Any

import torch

from troupe import _codec, _files, _values

# What a seed is for.
BOUNDARY, AFTER_LOOP, PIECE, ORDER, MAPPED, CALL, PROBE, EPOCH = range(8)


def mix(*numbers: int) -> int:
    """48 bits, which a float holds exactly. A tuple of integers has one hash in every process."""
    return hash(numbers) & 0xFFFF_FFFF_FFFF


def of_the_script(generators: dict[int, Any]) -> int:
    """Sums up the seeds that the script has set, and draws nothing."""
    state = zlib.crc32(_files.bytes_of(torch.get_rng_state()))
    own = (_values.digest(_codec.generator_state(each)) for each in generators.values())
    return mix(state, torch.initial_seed(), *own)


def seed_all(seed: int, generators: dict[int, Any] | None = None) -> None:
    # The CPU's generator uses only the lower half.
    low = (seed ^ seed >> 32) & 0xFFFF_FFFF
    torch.default_generator.manual_seed(low)
    if torch.cuda.is_initialized():
        torch.cuda.default_generators[torch.cuda.current_device()].manual_seed(seed)
    random.seed(seed)
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed(low)
    for number, generator in (generators or {}).items():
        _seed_one(generator, mix(seed, number) & 0xFFFF_FFFF)


def _seed_one(generator: Any, seed: int) -> None:
    kind = _codec.generator_kind(type(generator))
    if kind == "torch":
        generator.manual_seed(seed)
    elif kind == "Generator":
        generator.bit_generator.state = type(generator.bit_generator)(seed).state
    else:
        generator.seed(seed)


@contextlib.contextmanager
def aside(seed: int) -> Iterator[None]:
    """Seeds the host's generators for a block, and then puts them back."""
    numpy_random = sys.modules.get("numpy.random")
    before = torch.get_rng_state(), random.getstate(), numpy_random and numpy_random.get_state()
    on_gpu = torch.cuda.get_rng_state() if torch.cuda.is_initialized() else None
    seed_all(seed)
    try:
        yield
    finally:
        torch.set_rng_state(before[0])
        random.setstate(before[1])
        if numpy_random:
            numpy_random.set_state(before[2])
        if on_gpu is not None:
            torch.cuda.set_rng_state(on_gpu)
