"""`troupe launch` against torchrun, on the same unmodified scripts."""

import os
import re
import signal
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from bench.contenders import PEERS, peer_environment
from bench.events import Events
from bench.job import TROUPE, Job
from bench.process import resident_mb, running
from bench.report import Figure, Sample

FIRST_LINE = Figure("Launch to a script's first line, 4 workers (s)", least_ratio=5)
RESTART = Figure("SIGKILL to a script's next step, 4 workers (s)", least_ratio=3)
MEMORY = Figure("The launcher's own memory (MB)", least_ratio=5)

LAUNCHERS: dict[str, Sequence[object]] = {
    "troupe": (TROUPE, "launch", "--standby"),
    "torchrun": (sys.executable, "-m", "torch.distributed.run"),
}
FLAGS = ("--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=4", "--max-restarts=1")


def parent_of(pid: int) -> int:
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


def measure(launcher: Sequence[object], folder: Path) -> Sample:
    env = {"PYTHON_EXEC": sys.executable, **peer_environment(folder)}
    script, log = folder / "clock.py", folder / "launcher.log"
    script.write_text("import os, time; os.write(1, f'began {time.time()}\\n'.encode())")
    with running([*launcher, *FLAGS, script], log, env) as process:
        began = process.wait_for(
            "4 lines", lambda: times_in(log) if len(times_in(log)) == 4 else None
        )
        sample = {FIRST_LINE: max(began) - process.started}

    training = (PEERS / "ddp_train.py", Job(4, log_every=1).write(folder), folder, 100)
    with running([*launcher, *FLAGS, *training], log, env) as process:
        events = Events(process, folder)
        # Late enough for the standbys to be ready, as they are in a run of hours.
        events.first_step("step 1050", lambda e: e["step"] >= 1050)
        victim = events.pids(0)[1]
        sample[MEMORY] = sum(map(resident_mb, {process.popen.pid, parent_of(victim)}))
        killed = time.time()
        os.kill(victim, signal.SIGKILL)
        after = events.first_step("restarting", lambda e: e["generation"] > 0)
    return sample | {RESTART: after["time"] - killed}


def times_in(log: Path) -> list[float]:
    return [float(each) for each in re.findall(r"began (\S+)\n", log.read_text())]
