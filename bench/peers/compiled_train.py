"""A Python job with torch.compile and loader workers: compiled_train.py JOB.ini OUT"""

import sys
from pathlib import Path

import torch
from torch.utils.data import DataLoader, RandomSampler, TensorDataset

import troupe
from bench.peers.samples import Images
from bench.peers.training import Training


def main(job_file: str, out: str) -> None:
    training = Training(job_file, Path(out))
    images = Images(training.job)
    samples = TensorDataset(images.images, images.labels)
    # An epoch outlasts a worker's start, since the job would wait for a newcomer at its end.
    order = RandomSampler(samples, num_samples=20 * len(samples))
    loader = DataLoader(samples, images.batch, sampler=order, drop_last=True, num_workers=2)
    model = torch.compile(training.model)
    job = troupe.Job(model=model, optimizer=training.optimizer)
    for _ in job.epochs(1000):
        for step in job.steps(loader):
            for inputs, labels in step:
                step.backward(training.loss(model, (inputs / 255, labels)))
            training.optimizer.step()


if __name__ == "__main__":
    main(*sys.argv[1:3])
