"""Trains with Ray Train: ray_train.py JOB.ini OUT CHECKPOINT_EVERY WORKERS"""

import sys
from pathlib import Path

import ray
from ray.train import FailureConfig, RunConfig, ScalingConfig
from ray.train.torch import TorchConfig, TorchTrainer


def main(job_file: str, out: str, checkpoint_every: str, workers: str) -> None:
    def work() -> None:
        from bench.peers.training import train_with_ddp

        events = Path(out, "events.jsonl")
        generation = events.read_text().count('"ranked"') if events.exists() else 0
        train_with_ddp(job_file, Path(out), generation, int(checkpoint_every))

    ray.init(
        num_cpus=int(workers),
        num_gpus=0,
        include_dashboard=False,
        _temp_dir=out,
        _node_ip_address="127.0.0.1",
    )
    TorchTrainer(
        work,
        torch_config=TorchConfig(backend="gloo"),
        scaling_config=ScalingConfig(num_workers=int(workers)),
        run_config=RunConfig(storage_path=out, failure_config=FailureConfig(max_failures=3)),
    ).fit()


if __name__ == "__main__":
    main(*sys.argv[1:])
