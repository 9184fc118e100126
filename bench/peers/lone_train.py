"""Trains in one process: lone_train.py JOB.ini OUT eager|compile"""

import sys
from pathlib import Path

import torch

from bench.peers.training import Training


def main(job_file: str, out: str, form: str) -> None:
    Path(out).mkdir(exist_ok=True)
    training = Training(job_file, Path(out))
    training.run(torch.compile(training.model) if form == "compile" else training.model)


if __name__ == "__main__":
    main(*sys.argv[1:])
