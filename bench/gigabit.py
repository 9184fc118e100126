"""Two nodes on a link of 1 Gbit/s, with a GPT whose exchange lasts as long as its backward pass."""

import sys
from contextlib import ExitStack
from pathlib import Path

from bench import speed
from bench.capped_links import far_end, link_to
from bench.contenders import PEERS, peer_environment
from bench.events import Events
from bench.job import JOB_FILE, Job
from bench.process import running
from bench.report import Figure, Sample

BITS_PER_SECOND = 1_000_000_000
LAYERS, WIDTH, BATCH, STEPS = 6, 256, 16, 40
PARAMETERS = 12 * LAYERS * WIDTH**2 + (256 + 64) * WIDTH
SHAPE = {"model.layers": LAYERS, "model.width": WIDTH, "job.batch": BATCH}
JOB = speed.lasting(Job(2, file=JOB_FILE.with_name("gpt.ini"), changes=SHAPE), STEPS)

PACE = Figure("gpt at 1 Gbit/s, steps/s", more_is_better=True, least_ratio=1.1, against="torchrun")
ALLOWED = Figure("The same, of what the link and the cores allow (%)", over=90)
BACKWARD = Figure("Its backward pass, in times its bytes take on the link")


def ours(folder: Path) -> Sample:
    with far_end(folder) as pid:
        link = link_to(pid, 0, BITS_PER_SECOND)
        with speed.troupe_on_two_nodes(JOB, folder, link=link) as events:
            pace = speed.rate(events, 2, STEPS)
    step = 1 / speed.rate_apart(JOB, BATCH, STEPS, folder)
    # Each way carries one float a parameter, and only the backward pass can hide that.
    backward, exchange = 2 / 3 * step, 32 * PARAMETERS / BITS_PER_SECOND
    least = step - backward + max(backward, exchange)
    return {PACE: pace, ALLOWED: 100 * pace * least, BACKWARD: backward / exchange}


def ddp(narrow: bool, folder: Path) -> Sample:
    with far_end(folder) as pid, ExitStack() as nodes:
        link = link_to(pid, 0, BITS_PER_SECOND)
        variables = peer_environment(folder) | {"GLOO_SOCKET_IFNAME": link.device}
        variables |= {"DDP_BUCKET_MB": "1", "DDP_BFLOAT16": "1" if narrow else ""}
        script = (PEERS / "ddp_train.py", JOB.write(folder), folder, 0)
        for rank, enter in ((1, link.enter), (0, ())):
            command = [*enter, sys.executable, "-m", "torch.distributed.run", "--nnodes=2"]
            command += [f"--node-rank={rank}", f"--master-addr={link.near}"]
            log = folder / f"torchrun{rank}.log"
            process = nodes.enter_context(running([*command, *script], log, variables))
        return {PACE: speed.rate(Events(process, folder), 2, STEPS)}
