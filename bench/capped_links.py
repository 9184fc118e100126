"""Links of a capped speed to other network namespaces."""

import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench.job import ROOT
from bench.process import running

LINK_BITS_PER_SECOND = 200_000_000
PORT = 9000


def _run(command: str) -> None:
    path = f"{os.environ['PATH']}:/usr/sbin:/sbin"
    subprocess.run(command.split(), env={"PATH": path}, check=True)


@dataclass(frozen=True)
class Link:
    device: str
    """Its name at both ends."""
    near: str
    far: str
    enter: tuple[str, ...]
    """Runs the command that follows it at the far end."""


@contextmanager
def far_end(folder: Path) -> Iterator[int]:
    """A process in a namespace of its own. The links to it end with that."""
    script = "PATH=$PATH:/usr/sbin:/sbin; ip link set lo up && echo up && exec sleep infinity"
    with running(["unshare", "--net", "sh", "-c", script], folder / "far.log", {}) as far:
        far.wait_for("its namespace", lambda: re.search("^up$", far.log.read_text(), re.M))
        yield far.popen.pid


def entering(pid: int) -> tuple[str, ...]:
    return "nsenter", "--net", "--target", str(pid)


def link_to(pid: int, number: int, bits_per_second: int) -> Link:
    name, subnet = f"s{pid}-{number}", f"10.{pid % 256}.{number}"
    _run(f"ip link add {name} type veth peer name {name} netns {pid}")
    for host, side in enumerate(("", " ".join(entering(pid))), 1):
        _run(f"{side} ip address add {subnet}.{host}/24 dev {name}")
        _run(f"{side} ip link set {name} up")
        _run(
            f"{side} tc qdisc add dev {name} root tbf rate {bits_per_second} "
            "burst 256kb latency 200ms"
        )
    return Link(name, f"{subnet}.1", f"{subnet}.2", entering(pid))


@contextmanager
def capped_store(folder: Path, links: int) -> Iterator[list[dict[str, str]]]:
    """Gives, for each link, the variables of a client that uses it. The bucket is "bucket"."""
    command = [ROOT / "tests/support/s3_server.sh", folder / "s3", f"0.0.0.0:{PORT}"]
    with (
        far_end(folder) as pid,
        running([*entering(pid), *command], folder / "s3.log", {}) as server,
    ):
        server.wait_for("listening", lambda: re.search("^API:", server.log.read_text(), re.M))
        variables = dict(re.findall(r"^(AWS_\w+)=(.*)$", server.log.read_text(), re.M))
        hosts = [link_to(pid, number, LINK_BITS_PER_SECOND).far for number in range(links)]
        yield [variables | {"AWS_ENDPOINT_URL": f"http://{host}:{PORT}"} for host in hosts]
