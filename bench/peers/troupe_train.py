"""The peers' work as a Python job of troupe: troupe_train.py JOB.ini OUT WORKERS|alone"""

import sys
from pathlib import Path

import torch

import troupe
from bench.peers.training import Training


def main(job_file: str, out: str, workers: str) -> None:
    training = Training(job_file, Path(out))
    model, optimizer, settings = training.model, training.optimizer, training.job["job"]
    job_is_alone = workers == "alone"
    shares = 1 if job_is_alone else int(workers)
    if largest := settings.getint("micro-batch", 0):
        shares = settings.getint("batch", 0) // largest
    job = troupe.Job(model=model, optimizer=optimizer)
    for step in job.steps(training.steps, micro_batches=shares):
        optimizer.param_groups[0]["lr"] = training.rate(step.number)
        for share in step:
            batch = training.samples.share(step.number, share, shares)
            step.backward(training.loss(model, batch))
        if training.clip:
            torch.nn.utils.clip_grad_norm_(model.parameters(), training.clip)
        optimizer.step()
        if job_is_alone and (step.number + 1) % training.log_every == 0:
            training.report("step", step=step.number + 1, loss=step.loss, world_size=1)
    if job.leader:
        training.evaluate()


if __name__ == "__main__":
    main(*sys.argv[1:])
