"""The shape of the code: which folder includes which, and what links libtorch."""

import graphlib
import os
import re
import subprocess
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
LAYERS = ["base", "config", "net", "model", "actors", "cli", "bin"]


def included_folders() -> dict[str, set[str]]:
    graph: dict[str, set[str]] = {}
    for file in (file for layer in LAYERS for file in (ROOT / layer).rglob("*.[ch]pp")):
        own = str(file.parent.relative_to(ROOT))
        named = set(re.findall(r'#include "(.+)/.+"', file.read_text()))
        graph.setdefault(own, set()).update(named - {own, "troupe"})
    return graph


def output_of(*command: str) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def symbols_of_libtorch(file: str) -> list[str]:
    wanted = output_of("nm", "--undefined-only", "--demangle", file)
    return re.findall(r" U (?:\w+ for )?((?:at|c10|c10d|torch)::.*)", wanted)


class Tree(unittest.TestCase):
    def test_no_folders_include_each_other_in_a_circle(self) -> None:
        order = list(graphlib.TopologicalSorter(included_folders()).static_order())
        self.assertLess(order.index("net/comm"), order.index("model/train"))

    def test_no_layer_includes_one_above_it(self) -> None:
        for folder, others in included_folders().items():
            height = LAYERS.index(folder.split("/")[0])
            above = [each for each in others if LAYERS.index(each.split("/")[0]) > height]
            self.assertEqual(above, [], folder)

    def test_the_core_needs_no_symbol_of_libtorch(self) -> None:
        self.assertNotEqual(symbols_of_libtorch(os.environ["WITH_LIBTORCH"]), [])
        for library in os.environ["CORE"].split(":"):
            self.assertEqual(symbols_of_libtorch(library), [], library)

    def test_a_worker_made_of_the_core_loads_no_libtorch(self) -> None:
        loaded = output_of("ldd", os.environ["CORE_PROGRAM"])
        self.assertIn("libcaf_core", loaded)
        self.assertNotRegex(loaded, "libtorch|libc10")


if __name__ == "__main__":
    unittest.main()
