"""Runs every check that needs a GPU, here or on a machine that has only Python's torch."""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

from gpu_check import fault_checks, plain_checks
from gpu_check.pack import pack
from gpu_check.site import ROOT, Failure, Site, Skip, require

Check = Callable[[Site], str]

CHECKS: dict[str, Check] = {
    check.__name__: check
    for check in (
        *(plain_checks.libraries, plain_checks.conformance, plain_checks.train),
        *(fault_checks.faults, fault_checks.gpt, fault_checks.loop, fault_checks.split),
        *(fault_checks.exact, fault_checks.assertion, fault_checks.links, fault_checks.python),
        *(plain_checks.graph, plain_checks.memory, plain_checks.interface),
        *(plain_checks.groups, plain_checks.launch, plain_checks.speed),
    )
}


def parse_arguments() -> argparse.Namespace:
    listing = "\n".join(f"  {name:12} {check.__doc__}" for name, check in CHECKS.items())
    parser = argparse.ArgumentParser(
        prog="bin/gpu-check",
        description=f"{__doc__}\n\n"
        "run   runs the checks on what is in DIR: a pack, or by default build/ after bin/test\n"
        "pack  copies the programs, their small libraries and the data into a new DIR",
        epilog=f"checks:\n{listing}\n\n"
        "PYTHON names the Python to use. It must have the torch that troupe was built against.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("action", choices=("run", "pack"))
    parser.add_argument("dir", metavar="DIR", nargs="?", type=Path)
    parser.add_argument("--only", metavar="CHECK,...", default=",".join(CHECKS))
    parser.add_argument("--workers", metavar="N", type=int, default=4, help="by default 4")
    parser.add_argument("--epochs", metavar="N", type=int, help="shortens the training")
    parser.add_argument("--out", metavar="DIR", type=Path, help="a new folder for the logs")
    parser.add_argument("--build", metavar="DIR", type=Path, help="the build folder, if not build/")
    modes = parser.add_mutually_exclusive_group()
    for mode, device in (("simulated", "the tests' simulated GPU"), ("cpu", "the CPU")):
        modes.add_argument(
            f"--{mode}",
            dest="mode",
            action="store_const",
            const=mode,
            help=f"rehearses on {device}",
        )
    return parser.parse_intermixed_args()


def attempt(check: Check, site: Site) -> tuple[str, str]:
    try:
        return "passed", check(site)
    except Skip as skip:
        return "skipped", str(skip)
    except Failure as failure:
        return "FAILED", str(failure)
    except Exception as error:  # Such as a missing event. The other checks still count.
        return "FAILED", repr(error)


def print_table(site: Site, rows: list[tuple[str, str, str]]) -> None:
    version = site.run("version", site.programs / "bin/troupe", "--version").strip()
    torch = next((each.version for each in metadata.distributions(name="torch")), "unknown")
    source = "a pack" if site.is_pack else "a checkout"
    print(f"\n{version} from {source}, torch {torch}, on {site.describe()}\n")
    print("| Check       | Result  | Detail |\n|-------------|---------|--------|")
    for name, result, detail in rows:
        print(f"| {name:11} | {result:7} | {' '.join(detail.replace('|', '/').split())[:160]} |")


def run(given: argparse.Namespace) -> bool:
    names = given.only.split(",")
    for name in names:
        require(name in CHECKS, f"no check is named {name}; see --help")
    require(given.workers >= 2, "--workers must be 2 or more")
    require(given.epochs is None or given.epochs >= 1, "--epochs must be 1 or more")
    here = ROOT if (ROOT / "data").exists() else given.build or ROOT / "build"
    programs = (given.dir or here).resolve()
    out = (given.out or Path(tempfile.mkdtemp(prefix="gpu-check-"))).resolve()
    build = (given.build or programs).resolve()
    site = Site(programs, build, out, given.mode or "gpu", given.workers, given.epochs)
    print(f"logs go to {out}", flush=True)
    rows = []
    for name in names:
        print(f"== {name}: {CHECKS[name].__doc__}", flush=True)
        began = time.monotonic()
        result, detail = attempt(CHECKS[name], site)
        print(f"{result} in {time.monotonic() - began:.0f} s: {detail}", flush=True)
        rows.append((name, result, detail))
    print_table(site, rows)
    return all(result != "FAILED" for _, result, _ in rows)


def main() -> int | str:
    given = parse_arguments()
    try:
        if given.action == "run":
            return 0 if run(given) else 1
        require(given.dir, "pack needs a folder; see --help")
        pack((given.build or ROOT / "build").resolve(), given.dir.resolve())
        return 0
    except (Failure, OSError) as failure:
        return f"gpu-check: {failure}"
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
