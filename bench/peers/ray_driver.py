"""Times Ray as bench/group_driver.cpp does troupe. Prints JSON."""

import json
import sys
import time
from collections.abc import Callable
from statistics import median

import ray
from ray.train._internal.backend_executor import BackendExecutor
from ray.train._internal.worker_group import WorkerGroup
from ray.train.torch import TorchConfig

WORKERS = 4
WARM_UP_CALLS = 500
TIMED_CALLS = 3000
SETTLE_S = 3


class Idler:
    def nothing(self) -> None:
        pass


def seconds_of(work: Callable[[], object]) -> float:
    # Ray starts spare worker processes in the background, and these get time to become ready.
    time.sleep(SETTLE_S)
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def start() -> float:
    groups = []

    def work() -> None:
        groups.append(WorkerGroup(num_workers=WORKERS))
        groups[0].execute(lambda: None)

    seconds = seconds_of(work)
    groups[0].shutdown()
    return seconds


def connected_start() -> float:
    executor = BackendExecutor(TorchConfig(backend="gloo"), num_workers=WORKERS)

    def work() -> None:
        executor.start()
        executor.worker_group.execute(lambda: None)

    seconds = seconds_of(work)
    executor.shutdown()
    return seconds


def median_call() -> float:
    actors = [ray.remote(num_cpus=1)(Idler).remote() for _ in range(WORKERS)]
    times = []
    for _ in range(WARM_UP_CALLS + TIMED_CALLS):
        began = time.perf_counter()
        ray.get([actor.nothing.remote() for actor in actors])
        times.append(time.perf_counter() - began)
    return median(times[WARM_UP_CALLS:])


def main(folder: str) -> None:
    seconds = {}
    # A fresh cluster for each, so that all find the spare processes that it starts with.
    for name, measure in (
        ("start", start),
        ("connected_start", connected_start),
        ("call", median_call),
    ):
        ray.init(
            num_cpus=WORKERS,
            num_gpus=0,
            include_dashboard=False,
            _temp_dir=folder,
            _node_ip_address="127.0.0.1",
        )
        seconds[name] = measure()
        ray.shutdown()
    print(json.dumps(seconds))


if __name__ == "__main__":
    main(sys.argv[1])
