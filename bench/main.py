"""Runs the measures in rounds and prints their table."""

import argparse
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path

from bench import (
    faults,
    gigabit,
    groups,
    large_state,
    launch,
    observing,
    python_jobs,
    speed,
    tables,
    timing,
    trainers,
    worlds,
)
from bench.contenders import CONTENDERS, Contender, torchft, torchrun, troupe
from bench.crowd import crowd, multitude
from bench.large_file import large
from bench.memory import memory
from bench.process import BenchmarkError
from bench.report import Results, Sample, number, table
from bench.shuffle import shuffle
from bench.straggler import straggler

Trials = dict[str, Callable[[Path], Sample]]
"""One measure, by the name of each contender that takes part."""


def for_all(measure: Callable[[Contender, Path], Sample]) -> Trials:
    return {name: partial(measure, contender) for name, contender in CONTENDERS.items()}


def against_torchrun(workload: str, ours: Contender = troupe) -> Trials:
    measure = partial(speed.speed, speed.WORKLOADS[workload])
    return {"troupe": partial(measure, ours), "torchrun": partial(measure, torchrun)}


def in_python(measure: Callable[[Contender, Path], Sample], *peers: Contender) -> Trials:
    named: dict[str, Contender] = {"troupe": python_jobs.troupe}
    named |= {each.__name__: each for each in peers}
    return {name: partial(measure, contender) for name, contender in named.items()}


def python_speed(workload: str, target: float, *peers: Contender) -> Trials:
    work = speed.WORKLOADS[workload]
    work = replace(work, title=f"Python, {work.title}", target=target)
    return in_python(partial(speed.speed, work), *peers)


MEASURES: dict[str, Trials] = {
    "speed": for_all(partial(speed.speed, speed.WORKLOADS["speed"])),
    **{name: against_torchrun(name) for name in ("crowded", "wide", "gpt", "cnn")},
    "nodes": against_torchrun("nodes", speed.troupe_on_two_nodes),
    "clear": against_torchrun("clear", partial(speed.troupe_on_two_nodes, encrypt=False)),
    "gigabit": {
        "troupe": gigabit.ours,
        "torchrun": partial(gigabit.ddp, False),
        "torchrun, bfloat16 hook": partial(gigabit.ddp, True),
    },
    "python-speed": python_speed("speed", 2.3, torchrun, torchft),
    **{f"python-{name}": python_speed(name, 1, torchrun) for name in ("gpt", "cnn")},
    "python-recovery": in_python(timing.python_recovery, torchrun, torchft),
    "python-churn": in_python(faults.python_churn, torchrun, torchft),
    "python-rejoin": {"troupe": python_jobs.rejoin},
    "python-memory": in_python(python_jobs.memory, torchrun),
    "python-alone": {
        "troupe": partial(python_jobs.alone, True),
        "PyTorch": partial(python_jobs.alone, False),
    },
    **{
        kind: {each.__name__: partial(each, kind) for each in (trainers.troupe, trainers.torchrun)}
        for kind in ("transformers", "lightning")
    },
    "exchange": {"troupe": speed.exchange},
    "recovery": for_all(timing.recovery),
    "start": for_all(timing.start),
    "footprint": {name: for_all(timing.footprint)[name] for name in ("troupe", "torchrun")},
    "growth": {"troupe": timing.growth},
    "launch": {name: partial(launch.measure, each) for name, each in launch.LAUNCHERS.items()},
    "groups": {"troupe": groups.troupe, "Ray": groups.ray},
    "worlds": {"troupe": worlds.worlds},
    "graph": {
        "troupe": worlds.troupe_graph,
        "Ray": partial(worlds.ray_graph, "calls"),
        "Ray, compiled": partial(worlds.ray_graph, "compiled"),
    },
    "memory": {"troupe": memory},
    "straggler": {"troupe": straggler},
    "churn": {"troupe": faults.churn},
    "frozen": {"troupe": faults.frozen},
    "exact": {"troupe": faults.exact},
    "checkpoint": {"troupe": faults.checkpoint},
    "state-memory": {"troupe": large_state.memory},
    "state-folder": {
        "troupe": large_state.to_folder,
        "torch.distributed.checkpoint": large_state.torch_to_folder,
    },
    "state-s3": {"troupe": large_state.to_s3},
    "crowd": {"troupe": crowd},
    "multitude": {"troupe": multitude},
    "watched": {"troupe": observing.watched},
    "status": {"troupe": observing.status},
    "flood": {"troupe": observing.flood},
    "csv": {"troupe": tables.csv},
    "large": {"troupe": large},
    "shuffle": {"troupe": shuffle},
}


def run_trial(trial: Callable[[Path], Sample]) -> Sample:
    with tempfile.TemporaryDirectory(prefix="troupe-bench-") as folder:
        return trial(Path(folder))


def measure(names: list[str], rounds: int) -> Results:
    # Unmeasured, so that nobody pays for reading libraries and data from disk.
    for contender, trial in (MEASURES["groups"] | MEASURES["start"]).items():
        if any(contender in MEASURES[name] for name in names):
            run_trial(trial)
    results: Results = {}
    for name in names:
        for index in range(rounds):
            # Turns are swapped each round, so that a drifting machine favours nobody.
            for contender, trial in list(MEASURES[name].items())[:: -1 if index % 2 else 1]:
                sample = run_trial(trial)
                shown = ", ".join(map(number, sample.values()))
                print(f"{name} {index + 1}/{rounds}, {contender}: {shown}", file=sys.stderr)
                for figure, value in sample.items():
                    results.setdefault(figure, {}).setdefault(contender, []).append(value)
    return results


def describe_machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else os.uname().machine}, "
        f"torch {version('torch')}, load {os.getloadavg()[0]:.1f} before the first round"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run", add_help=False)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("measures", nargs="*", default=list(MEASURES))
    options = parser.parse_args()
    if options.rounds < 1 or set(options.measures) - set(MEASURES):
        parser.error(f"give 1 round or more, and measures among {', '.join(MEASURES)}")
    # The table of routes has only its heading when nothing but loopback is up.
    if Path("/proc/net/route").read_text().count("\n") > 1:
        parser.error("this is not a network namespace with loopback alone; use bench/run")
    os.environ.pop("TROUPE_SUPERVISOR", None)
    # Contenders are stopped with SIGINT, which they would ignore if this process did.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)

    machine = describe_machine()
    try:
        results = measure(options.measures, options.rounds)
    except (BenchmarkError, subprocess.SubprocessError) as error:
        sys.exit(f"bench/run: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    contenders = list(dict.fromkeys(each for name in options.measures for each in MEASURES[name]))
    print(f"{table(results, contenders)}\n\n{options.rounds} rounds on {machine}.")


if __name__ == "__main__":
    main()
