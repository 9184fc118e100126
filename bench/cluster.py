"""A supervisor and an agent as processes of their own, for a measure that looks at them."""

import os
import re
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench.capped_links import Link
from bench.contenders import private_home
from bench.job import TROUPE
from bench.process import running


@dataclass(frozen=True)
class Cluster:
    address: str
    supervisor_pid: int
    agent_pid: int
    home: Mapping[str, str]

    def tell(self, *words: object) -> subprocess.Popen[bytes]:
        """Starts a command."""
        command = [*map(str, (TROUPE, *words)), "--supervisor", self.address]
        return subprocess.Popen(command, env={**os.environ, **self.home}, stdout=subprocess.DEVNULL)


@contextmanager
def cluster(
    folder: Path,
    one_cpu_nodes: Sequence[Mapping[str, str]] = (),
    encrypt: bool = True,
    link: Link | None = None,
) -> Iterator[Cluster]:
    """By default one agent offers the whole machine. Otherwise each node has the given variables,
    and the supervisor those of the first. With a link, the second node is at its far end."""
    home = private_home(folder)
    variables = [{**each, **home} for each in one_cpu_nodes] or [home]
    settings = folder / "cluster.ini"
    settings.write_text(f"[network]\nencrypt = {str(encrypt).lower()}\n")
    host = link.near if link else "127.0.0.1"
    command = [TROUPE, "supervisor", "--listen", f"{host}:0", "--config-file", settings]
    with running(command, folder / "supervisor.log", variables[0]) as supervisor:
        address = supervisor.wait_for(
            "listening", lambda: re.search(r"listening on (\S+)\n", supervisor.log.read_text())
        )[1]
        offers = [["--cpus", "1", "--name", f"n{node}"] for node in range(len(one_cpu_nodes))]
        with ExitStack() as agents:
            for node, offer in enumerate(offers or [[]]):
                enter = link.enter if link and node == 1 else ()
                command = [*enter, TROUPE, "agent", "--supervisor", address, *offer]
                log = folder / f"agent{node}.log"
                agent = agents.enter_context(running(command, log, variables[node]))
            yield Cluster(address, supervisor.popen.pid, agent.popen.pid, home)
