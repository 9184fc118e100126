"""Times the graph of examples/graph on Ray actors, in each form that runs on CPU. Prints JSON."""

import json
import sys
import time
from collections.abc import Callable, Sequence
from statistics import median
from typing import Any, TypeAlias

import numpy as np
import ray
import torch
import torch.distributed as dist
from numpy.typing import NDArray
from ray.dag import InputNode, MultiOutputNode

WARM_UP_STEPS = 200
TIMED_STEPS = 1000
RATE = 0.05

# Ray passes these much faster than tensors.
Array: TypeAlias = NDArray[np.float32]


class Tower:
    """One of two workers' share of a network, split by hand and summed over Gloo."""

    def __init__(self, seed: int, rank: int, store: str) -> None:
        torch.set_num_threads(1)
        dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
        torch.manual_seed(seed)
        up, down = torch.nn.Linear(10, 100), torch.nn.Linear(100, 10)
        own = slice(50 * rank, 50 * rank + 50)
        shards = (up.weight[own], up.bias[own], down.weight[:, own], down.bias)
        self.parameters = [each.detach().clone().requires_grad_() for each in shards]
        self.output = torch.zeros(())

    def read(self, rows: Array) -> Array:
        return rows

    def forward(self, rows: Array) -> Array:
        up, up_bias, down, down_bias = self.parameters
        hidden = torch.nn.functional.linear(torch.tensor(rows), up, up_bias).relu()
        partial = torch.nn.functional.linear(hidden, down)
        dist.all_reduce(partial.detach())
        self.output = partial + down_bias
        return self.output.detach().numpy()

    def backward(self, *others: Array) -> float:
        target = torch.from_numpy(np.stack(others)).mean(0)
        loss = torch.nn.functional.mse_loss(self.output, target)
        gradients = torch.autograd.grad(loss, self.parameters)
        for parameter, gradient in zip(self.parameters, gradients, strict=True):
            parameter.detach().sub_(gradient, alpha=RATE)
        return float(loss.item())


def add_step(towers: Sequence[Any], rows: object, verb: str) -> list[Any]:
    read = getattr(towers[0].read, verb)(rows)
    outputs = [getattr(tower.forward, verb)(read) for tower in towers]
    others = [outputs[2:]] * 2 + [outputs[:2]] * 2
    return [
        getattr(tower.backward, verb)(*each) for tower, each in zip(towers, others, strict=True)
    ]


def by_calls(towers: Sequence[Any]) -> Callable[[Array], Any]:
    return lambda rows: add_step(towers, rows, "remote")


def compiled(towers: Sequence[Any]) -> Callable[[Array], Any]:
    with InputNode() as rows:
        graph = MultiOutputNode(add_step(towers, rows, "bind")).experimental_compile()
    return lambda rows: graph.execute(rows)


def measure(
    form: Callable[[Sequence[Any]], Callable[[Array], Any]], store: str
) -> dict[str, float]:
    actor = ray.remote(num_cpus=1)(Tower)
    step = form([actor.remote(seed, rank, f"{store}-{seed}") for seed in (1, 2) for rank in (0, 1)])
    torch.manual_seed(3)
    rows = torch.randn(32, 10).numpy()
    times = []
    for _ in range(WARM_UP_STEPS + TIMED_STEPS):
        began = time.perf_counter()
        losses = ray.get(step(rows))
        times.append(time.perf_counter() - began)
    return {"execution": median(times[WARM_UP_STEPS:]), "loss": losses[0]}


def main(folder: str, form: str) -> None:
    ray.init(
        num_cpus=4,
        num_gpus=0,
        include_dashboard=False,
        _temp_dir=folder,
        _node_ip_address="127.0.0.1",
    )
    figures = measure({"calls": by_calls, "compiled": compiled}[form], f"{folder}/store")
    ray.shutdown()
    print(json.dumps(figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
