"""Writes a PyTorch module as the TorchScript file of job.ini, or loads its trained weights."""

import argparse
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import nn


def make_module() -> nn.Module:
    """From images, [samples, 28, 28], to the logits of ten classes."""
    return nn.Sequential(
        nn.Flatten(),
        nn.Linear(28 * 28, 256),
        nn.BatchNorm1d(256),
        nn.ReLU(),
        nn.Dropout(0.2),
        nn.Linear(256, 10),
    )


def export(module: nn.Module, path: Path) -> None:
    # The keys tell troupe which buffers have persistent=False, which TorchScript forgets.
    keys = "\n".join(module.state_dict())
    torch.jit.script(module).save(str(path), _extra_files={"state_dict_keys": keys})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path(__file__).with_name("model.pt"))
    parser.add_argument("--load", type=Path, help="a run's model.safetensors")
    options = parser.parse_args()
    torch.manual_seed(0)
    module = make_module()
    if options.load:
        print(module.load_state_dict(load_file(options.load)))
    else:
        export(module, options.out)
        print(f"wrote {options.out}")


if __name__ == "__main__":
    main()
