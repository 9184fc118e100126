"""A supervisor and an agent as processes of their own, for a measure that looks at them."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench.contenders import private_home
from bench.job import TROUPE
from bench.process import running


@dataclass(frozen=True)
class Cluster:
    address: str
    supervisor_pid: int
    agent_pid: int


@contextmanager
def cluster(folder: Path, one_cpu_nodes: int = 0, encrypt: bool = True) -> Iterator[Cluster]:
    """By default one agent offers the whole machine."""
    home = private_home(folder)
    settings = folder / "cluster.ini"
    settings.write_text(f"[network]\nencrypt = {str(encrypt).lower()}\n")
    command = [TROUPE, "supervisor", "--listen", "127.0.0.1:0", "--config-file", settings]
    with running(command, folder / "supervisor.log", home) as supervisor:
        address = supervisor.wait_for(
            "listening", lambda: re.search(r"listening on (\S+)\n", supervisor.log.read_text())
        )[1]
        offers = [["--cpus", "1", "--name", f"n{node}"] for node in range(one_cpu_nodes)]
        with ExitStack() as agents:
            for node, offer in enumerate(offers or [[]]):
                command = [TROUPE, "agent", "--supervisor", address, *offer]
                agent = agents.enter_context(running(command, folder / f"agent{node}.log", home))
            yield Cluster(address, supervisor.popen.pid, agent.popen.pid)
