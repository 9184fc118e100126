"""A supervisor and an agent as processes of their own, for a measure that looks at them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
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
def cluster(folder: Path) -> Iterator[Cluster]:
    home = private_home(folder)
    command = [TROUPE, "supervisor", "--listen", "127.0.0.1:0"]
    with running(command, folder / "supervisor.log", home) as supervisor:
        address = supervisor.wait_for(
            "listening", lambda: re.search(r"listening on (\S+)\n", supervisor.log.read_text())
        )[1]
        with running(
            [TROUPE, "agent", "--supervisor", address], folder / "agent.log", home
        ) as agent:
            yield Cluster(address, supervisor.popen.pid, agent.popen.pid)
