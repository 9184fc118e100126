"""Jobs that are disturbed. Each check returns what it measured, for the table."""

import math
import sys
from pathlib import Path

from gpu_check.job import Event, Job, gpt_job, image_job, steps_job
from gpu_check.site import Site, Skip, require

STEPS_AN_EPOCH = 469
CANCELLED, FAILED = 130, 1


def least_accuracy(site: Site) -> float:
    return 0.885 if site.epochs is None else 0.8


def require_own_gpus(job: Job) -> None:
    """Unless the job asked for more workers than there are GPUs."""
    for ranked in job.all("ranked"):
        gpus = [tuple(worker["gpus"]) for worker in ranked["workers"]]
        most = math.ceil(job.site.workers / len(job.site.gpus))
        require(max(map(gpus.count, gpus)) <= most, f"workers have doubled up on GPUs: {gpus}")


def faults(site: Site) -> str:
    """Fashion-MNIST through a SIGKILL of rank 0, a scale, a spoilt GPU, a cancel and --resume"""
    epochs = site.epochs or 20
    job = image_job(site, "faults", {"job.epochs": epochs})
    stage = epochs * STEPS_AN_EPOCH // 8

    def reach(stages: int) -> list[Event]:
        job.slow_down_at(stages * stage)
        return job.trains(site.workers, past=stages * stage)

    job.slow_down_at(stage)
    with job.running(ends_with=CANCELLED):
        killed = job.kill(reach(1)[0])
        reach(2)
        job.command("scale", str(site.workers - 1))
        job.trains(site.workers - 1)
        job.command("scale", str(site.workers))
        before = reach(3)
        spoilt = job.spoil(before[1])
        # Only a machine with a GPU to spare is sure to replace it.
        job.trains(site.workers if len(site.gpus) > site.workers else None)
        job.command("cancel")
    if site.gpus:
        require_own_gpus(job)
        heirs = [w for w in job.all("ranked")[-1]["workers"] if w["gpus"] == before[1]["gpus"]]
        require({w["pid"] for w in heirs} <= {w["pid"] for w in before}, "the GPU was used again")
    job.speed_up()
    job.run().require_every_step_once(lost_workers=2)
    accuracy = job.score("accuracy")
    require(accuracy >= least_accuracy(site), f"the accuracy is only {accuracy:.4f}")
    pauses = f"; paused {killed:.0f} ms for the kill and {spoilt:.0f} ms for the GPU"
    return f"accuracy {accuracy:.4f}, no step lost" + (pauses if site.mode == "gpu" else "")


def survive(job: Job, workers: int, spoilt_rank: int) -> Job:
    """The job loses its rank 0 and then another rank's GPU, but no step."""
    job.settings["job.workers"] = workers
    job.slow_down_at(10)
    with job.running():
        job.kill(job.trains(workers, past=10)[0])
        job.spoil(job.trains(workers)[spoilt_rank])
        job.speed_up()
    job.require_every_step_once(lost_workers=2)
    return job


def accuracy_of(job: Job, least: float) -> str:
    accuracy = job.score("accuracy")
    require(accuracy >= least, f"the accuracy of {job.name} is only {accuracy:.4f}")
    return f"{job.name}: accuracy {accuracy:.4f}"


def gpt(site: Site) -> str:
    """gpt in bfloat16, with dropout, through a kill and a spoilt GPU"""
    narrow = {"job.precision": "bfloat16", "job.wire": "bfloat16"}
    job = gpt_job(site, "gpt", {**narrow, "model.dropout": 0.1, "job.steps": 300})
    loss = survive(job, 2, 1).score("loss")
    require(loss < 3, f"the test loss is {loss:.4f}; it begins at 5.5, and reaches 2.3 on a CPU")
    return f"test loss {loss:.4f}"


def loop(site: Site) -> str:
    """a loop of one's own, through the same"""
    job = steps_job(site, "loop", {"job.model": "own-loop", "job.epochs": site.epochs or 3})
    return accuracy_of(survive(job, 2, 1), 0.8)


def python(site: Site) -> str:
    """a Python job with a scaler and batch norm, through a kill, a cancel and --resume"""
    job = Job(site, "python", Path(__file__).with_name("python_job.py"), {"job.workers": 2})
    del job.settings["job.program"]
    device = "sim" if site.mode == "simulated" else site.device
    job.arguments = [str(site.data), device, "10"]
    job.environment["PYTHON_EXEC"] = sys.executable
    job.slow_down_at(0)
    with job.running(ends_with=CANCELLED):
        job.kill(job.trains(2, past=3)[0])
        job.trains(2)
        job.command("cancel")
    job.speed_up()
    job.run().require_every_step_once(lost_workers=1)
    accuracy = job.all("scalars")[-1]["values"]["accuracy"]
    require(accuracy >= 0.8, f"the accuracy is only {accuracy:.4f}")
    return f"accuracy {accuracy:.4f}, no step lost"


def split(site: Site) -> str:
    """split layers, and then two towers, through the same"""
    length = {"job.epochs": site.epochs or 3}
    layers = image_job(site, "layers", {**length, "job.tensor-parallel": 2})
    towers = image_job(site, "towers", {**length, "job.batch": 128}, "two-tower")
    return "; ".join(accuracy_of(survive(job, 4, 3), 0.8) for job in (layers, towers))


def exact(site: Site) -> str:
    """gpt in exact mode gives the same bits on one worker, and on three through the same faults"""
    # Attention's kernels split their work only if the context is long.
    context = 512 if site.mode == "gpu" else 16
    settings = {"job.exact": "true", "job.shards": 3, "job.batch": 6, "job.steps": 200}
    settings |= {"model.context": context, "model.dropout": 0.1}
    alone = gpt_job(site, "exact-1", {**settings, "job.workers": 1}).run()
    disturbed = survive(gpt_job(site, "exact-3", settings), 3, 1)
    models = {(job.out / "model.safetensors").read_bytes() for job in (alone, disturbed)}
    require(len(models) == 1, "the weights differ")
    return "the same bits"


def assertion(site: Site) -> str:
    """a failed assertion in a kernel fails the job, with a checkpoint of its last step"""
    if site.device == "cpu":
        raise Skip("only a GPU has such assertions")
    job = image_job(site, "assertion", {"job.workers": 2})
    job.slow_down_at(10)
    with job.running(ends_with=FAILED):
        job.order("assert", job.trains(2, past=10)[1])
    end = job.all("finished")[-1]
    require("device-side assert" in end["reason"], f"the job failed because {end['reason']}")
    saved = [checkpoint["step"] for checkpoint in job.all("checkpoint")]
    require(saved[-1:] == [end["step"]], f"it ended at step {end['step']}, and saved {saved}")
    return "no step lost"


def links(site: Site) -> str:
    """after two failures of NCCL in one step, the check of the links passes and evicts nobody"""
    if site.device == "cpu":
        raise Skip("only NCCL needs that check")
    job = image_job(site, "links", {"job.workers": 3})
    job.slow_down_at(10)
    with job.running(ends_with=CANCELLED):
        job.order("lose-contact", job.trains(3, past=10)[1])
        job.trains(3)
        job.command("cancel")
    job.require_every_step_once(lost_workers=0)
    notices = [notice["message"] for notice in job.all("notice")]
    require(any("check their links" in notice for notice in notices), "no links were checked")
    return "nobody evicted"
