"""The cost of a world, and a graph of two groups against Ray."""

from pathlib import Path

from bench.contenders import private_home
from bench.groups import printed_by, ray_command
from bench.job import ROOT
from bench.report import Figure, Sample

EXECUTION = Figure("One execution of the four-worker graph (us)", least_ratio=2)
LOSS = Figure("Its loss after 1,200 steps, times 1,000", compared=False)


def worlds(folder: Path) -> Sample:
    sample = {}
    driver = [ROOT / "build/bin/world_driver"]
    for race in printed_by(driver, folder / "log", private_home(folder), "races")["races"]:
        what = f"{race['bytes'] // 1000} kB over {race['backend']}"
        limit = 100 if race["bytes"] < 10_000 and race["backend"] == "tcp" else None
        sample[Figure(f"{what}, one of 8 worlds (us)", under=limit)] = 1e6 * race["among"]
        for way, name in (("lone", "a lone world"), ("bare", "the bare connection")):
            speed = Figure(f"{what}, % of the speed of {name}", over=98)
            sample[speed] = 100 * race[way] / race["among"]
    return sample


def graph_sample(figures: dict[str, float]) -> Sample:
    return {EXECUTION: 1e6 * figures["execution"], LOSS: 1e3 * figures["loss"]}


def troupe_graph(folder: Path) -> Sample:
    driver = [ROOT / "build/bin/graph_driver"]
    return graph_sample(printed_by(driver, folder / "log", private_home(folder), "execution"))


def ray_graph(form: str, folder: Path) -> Sample:
    driver, env = ray_command("ray_graph.py", folder, form)
    return graph_sample(printed_by(driver, folder / "log", env, "execution"))
