"""Modules that PyTorch exports, trained by the real command and loaded back into Python."""

import copy
import json
import os
import subprocess
import sys
import tempfile
import unittest
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

try:
    import numpy
    import torch
    from safetensors.torch import load_file, save_file, save_model
    from torch import nn
    from torch.nn import functional
except ImportError as error:
    print(f"SKIPPED: the tests of PyTorch's files, as {error}")
    sys.exit()

EXAMPLE = Path(__file__).resolve().parents[2] / "examples/pytorch"
sys.path.insert(0, str(EXAMPLE))
import export  # noqa: E402

SAMPLES = 24
BATCH = 8


class Tangle(nn.Module):  # type: ignore[misc]
    """Has all that a state_dict can be surprised by."""

    scale: torch.Tensor

    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(7, 4)
        self.memory = nn.LSTM(4, 4, batch_first=True)
        self.norm = nn.BatchNorm1d(4)
        self.still = nn.BatchNorm1d(4).eval()
        self.frozen = nn.Linear(4, 4).requires_grad_(False)
        self.head = nn.Linear(4, 7, bias=False)
        self.head.weight = self.words.weight
        self.alias = self.norm
        self.register_buffer("scale", torch.ones(4))
        self.register_buffer("mask", torch.tensor([1.0, 1, 0, 1]), persistent=False)

    def forward(self, words: torch.Tensor) -> torch.Tensor:
        states = self.memory(self.words(words))[0][:, -1]
        states = self.frozen(self.still(self.norm(states))) * self.scale * self.mask
        if self.training:
            self.scale = self.scale * 0.9
        return self.head(states)


class Caster(nn.Embedding):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(7, 1)

    def forward(self, words: torch.Tensor) -> torch.Tensor:
        return self.weight[words.long()].sum(1).squeeze()


class Pair(nn.Linear):  # type: ignore[misc]
    def forward(self, inputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return inputs, inputs


def with_dropout() -> nn.Sequential:
    return nn.Sequential(nn.Linear(5, 16), nn.Dropout(0.5), nn.GELU(), nn.Linear(16, 3))


class PyTorchFiles(unittest.TestCase):
    def setUp(self) -> None:
        warnings.simplefilter("ignore")
        torch.manual_seed(1)
        temporary = tempfile.TemporaryDirectory(prefix="troupe-test-")
        self.addCleanup(temporary.cleanup)
        self.folder = Path(temporary.name)
        self.runs = 0
        (self.folder / "job").mkdir()
        self.script = self.folder / "job/net.pt"
        (self.folder / "job/job.ini").write_text(
            f"[job]\nmodel = net.pt\ndevice = cpu\nworkers = 1\nbatch = {BATCH}\nshuffle = false\n"
            "epochs = 2\n[model]\nloss = cross-entropy\n[optimizer]\nname = sgd\nlr = 0.1\n"
            "[data]\ntrain = x.npy\ntrain-labels = y.npy\ntest = x.npy\ntest-labels = y.npy\n"
        )
        self.use_data(torch.randn(SAMPLES, 5), torch.arange(SAMPLES) % 3)

    def use_data(self, inputs: torch.Tensor, labels: torch.Tensor, stored: Any = None) -> None:
        self.inputs, self.labels = inputs, labels
        numpy.save(self.folder / "job/x.npy", inputs.numpy().astype(stored or inputs.numpy().dtype))
        numpy.save(self.folder / "job/y.npy", labels.numpy())

    def troupe(self, *words: str | Path, status: int = 0) -> str:
        clean = {name: value for name, value in os.environ.items() if "TROUPE_" not in name}
        result = subprocess.run(
            [TROUPE, *map(str, words)],
            cwd=self.folder,
            env={**clean, "TROUPE_HOME": str(self.folder / "home")},
            capture_output=True,
            text=True,
            timeout=300,
        )
        self.assertEqual(result.returncode, status, result.stdout + result.stderr)
        return result.stdout + result.stderr if status else result.stdout

    def train(self, *settings: str, job: str | Path = "job/job.ini") -> Path:
        self.runs += 1
        out = self.folder / f"out{self.runs}"
        self.troupe("run", job, "--out", out, *(f"--set={s}" for s in settings))
        return out

    def refusal(self, *settings: str) -> str:
        return self.troupe("run", "job/job.ini", *(f"--set={s}" for s in settings), status=2)

    def check_like_python(
        self, module: nn.Module, loss: Callable[..., torch.Tensor], *settings: str
    ) -> Path:
        """Trains `module` here and its file there, and returns the run."""
        export.export(module, self.script)
        out = self.train(*settings)
        loaded = copy.deepcopy(module)
        loaded.load_state_dict(load_file(out / "model.safetensors"))
        optimizer = torch.optim.SGD(module.parameters(), lr=0.1)
        for rows in torch.arange(SAMPLES).repeat(2).split(BATCH):
            optimizer.zero_grad()
            loss(module(self.inputs[rows]), self.labels[rows]).backward()
            optimizer.step()
        torch.testing.assert_close(loaded.state_dict(), module.state_dict(), atol=1e-4, rtol=1e-4)
        events = map(json.loads, (out / "events.jsonl").read_text().splitlines())
        score = next(event for event in events if event["event"] == "evaluated")
        expected = loss(module.eval()(self.inputs), self.labels).item()
        self.assertAlmostEqual(score["loss"], expected, places=4)
        return out

    def predictions(self, *words: str | Path) -> torch.Tensor:
        rows = self.troupe("predict", *words, "job/x.npy").splitlines()[1:]
        return torch.tensor([[float(cell) for cell in row.split(",")] for row in rows])

    def test_a_tangled_module_trains_and_predicts_as_in_python(self) -> None:
        self.use_data(torch.randint(7, (SAMPLES, 3)), torch.arange(SAMPLES) % 7, numpy.uint16)
        module = Tangle()
        out = self.check_like_python(module, functional.cross_entropy)
        best = module(self.inputs).softmax(1).max(1)
        expected = torch.stack([best.indices, best.values], 1)
        torch.testing.assert_close(self.predictions(out), expected, atol=1e-4, rtol=0)

        moved = self.script.rename(self.folder / "moved.pt")
        self.assertIn("--script", self.troupe("predict", out, "job/x.npy", status=2))
        self.assertEqual(len(self.predictions(out, "--script", moved)), SAMPLES)

    def test_each_named_loss_is_pytorchs(self) -> None:
        module = nn.Sequential(nn.Linear(5, 3), nn.LogSoftmax(1))
        self.check_like_python(module, functional.nll_loss, "model.loss=nll")
        self.use_data(self.inputs, (self.labels > 0).float())
        for name, loss in {
            "binary_cross_entropy": functional.binary_cross_entropy_with_logits,
            "l1": functional.l1_loss,
            "huber": functional.huber_loss,
            "mse": functional.mse_loss,
        }.items():
            with self.subTest(name):
                module = nn.Linear(5, 1)
                out = self.check_like_python(
                    module,
                    lambda outputs, labels, loss=loss: loss(outputs[:, 0], labels),
                    f"model.loss={name}",
                    "job.workers=2",
                )
        torch.testing.assert_close(self.predictions(out), module(self.inputs))

    def test_exact_mode_gives_the_same_file_from_any_folder_and_number_of_workers(self) -> None:
        module = with_dropout().eval()
        export.export(module, self.script)
        export.export(module, self.folder / "other.pt")
        first = self.train("job.exact=true")
        second = self.train("job.exact=true", "job.workers=3", "job.model=other.pt")
        weights = (first / "model.safetensors").read_bytes()
        self.assertEqual(weights, (second / "model.safetensors").read_bytes())
        # Only dropout depends on the seed here, so it has been turned on.
        third = self.train("job.exact=true", "job.seed=1")
        self.assertNotEqual(weights, (third / "model.safetensors").read_bytes())

        resume = ("run", "job/job.ini", "--out", second, "--resume", "--set=job.exact=true")
        self.troupe(*resume, "--set=job.epochs=3")
        module[2] = nn.ReLU()
        export.export(module, self.script)
        self.assertIn("job.model is TorchScript", self.troupe(*resume, status=2))

    def test_a_job_starts_from_what_python_has_saved(self) -> None:
        self.use_data(torch.randint(7, (SAMPLES, 3)), torch.arange(SAMPLES) % 7)
        export.export(Tangle(), self.script)
        donor = Tangle().to(torch.bfloat16)
        save_model(nn.DataParallel(donor), self.folder / "donor.safetensors")
        out = self.train("job.init=donor.safetensors", "optimizer.lr=0")
        trained = load_file(out / "model.safetensors")
        for name, value in donor.named_parameters(remove_duplicate=False):
            self.assertTrue(trained[name].equal(value.float()), name)

        untied = {name: torch.rand_like(value.float()) for name, value in trained.items()}
        save_file(untied, self.folder / "untied.safetensors")
        self.assertIn("are tied", self.refusal("job.init=untied.safetensors"))
        torch.save(donor.state_dict(), self.folder / "donor.pt")
        self.assertIn("save_model", self.refusal("job.init=donor.pt"))

    def test_a_language_model_learns_a_text_and_goes_on_with_it(self) -> None:
        export.export(nn.Sequential(nn.Embedding(128, 16), nn.Linear(16, 128)), self.script)
        (self.folder / "text.txt").write_text("abcdefg\n" * 100)
        unset = ("data.train-labels=", "data.test=", "data.test-labels=")
        out = self.train(
            "data.train=text.txt", *unset, "job.steps=60", "optimizer.lr=1", "model.context=8"
        )
        sample = self.troupe("generate", out, "--prompt=abc", "--length=7", "--temperature=0")
        self.assertEqual(sample, "abcdefg\nab\n")

    def test_files_that_cannot_be_trained_say_how_to_mend_them(self) -> None:
        module = with_dropout()
        path = str(self.script)
        cases: list[tuple[Callable[[], object], str]] = [
            (lambda: None, "No such file"),
            (lambda: self.script.write_text("weights"), "not a TorchScript file"),
            (lambda: torch.save(module.state_dict(), path), "comes from torch.save"),
            (
                lambda: torch.export.save(torch.export.export(module, (self.inputs,)), path),
                "export,",
            ),
            (lambda: torch.jit.freeze(torch.jit.script(module.eval())).save(path), "no parameters"),
            (
                lambda: export.export(nn.Linear(4, 3), self.script),
                "shape [2, 5]: RuntimeError: mat1",
            ),
            (lambda: export.export(Pair(5, 3), self.script), "must return one tensor"),
            (lambda: torch.jit.trace(module.eval(), self.inputs).save(path), "dropout in"),
        ]
        for write, advice in cases:
            with self.subTest(advice):
                write()
                self.assertIn(advice, self.refusal())
        self.train("model.fixed-mode=accept")
        torch.jit.trace(nn.Sequential(nn.Linear(5, 3), nn.Dropout(0)), self.inputs).save(path)
        self.train()
        self.assertIn('did you mean "mse"', self.refusal("model.loss=mes"))
        self.assertIn("cannot compare", self.refusal("model.loss=mse"))

    def test_a_table_with_text_labels_is_learnt_and_predicted(self) -> None:
        export.export(nn.Linear(2, 1), self.script)
        (self.folder / "table.csv").write_text("a,b,rain\n" + "1,0,yes\n0,1,no\n" * 20)
        table = ("data.train=table.csv", "data.train-labels=", "data.test=", "data.test-labels=")
        self.assertIn("for a table data.label-column", self.refusal(*table))
        out = self.train(
            *table, "data.label-column=rain", "model.loss=binary-cross-entropy", "optimizer.lr=1"
        )
        rows = self.troupe("predict", out, "table.csv").splitlines()[1:]
        self.assertEqual([row.split(",")[0] for row in rows], ["yes", "no"] * 20)

    def test_batch_norm_never_gets_one_sample_to_train_on(self) -> None:
        export.export(nn.Sequential(nn.Linear(5, 3), nn.BatchNorm1d(3)), self.script)
        # Of the 24 samples, the last batch has 3 and then 1.
        for batch in ("job.batch=21", "job.batch=23"):
            self.train(batch, "job.workers=2")
            files = {
                (self.train(batch, "job.exact=true", workers) / "model.safetensors").read_bytes()
                for workers in ("job.workers=1", "job.workers=3")
            }
            self.assertEqual(len(files), 1)

    def test_bytes_stay_whole_for_a_module_that_casts_them(self) -> None:
        self.use_data(torch.randint(7, (SAMPLES, 2)), torch.randn(SAMPLES), stored="uint8")
        out = self.check_like_python(Caster(), functional.mse_loss, "model.loss=mse")
        self.assertEqual(len(self.predictions(out, "--batch=1")), SAMPLES)

    def test_bytes_beside_the_same_values_in_another_type_are_refused(self) -> None:
        export.export(with_dropout(), self.script)
        self.use_data(torch.randint(256, (SAMPLES, 5)), self.labels, stored="uint8")
        numpy.save(self.folder / "wide.npy", self.inputs.float().numpy())
        self.assertIn("save both in one type", self.refusal("data.test=wide.npy"))
        numpy.save(self.folder / "wide.npy", (self.inputs / 255).numpy())
        out = self.train("data.test=wide.npy")
        numpy.save(self.folder / "wide.npy", self.inputs.float().numpy())
        wide = ("data.train=wide.npy", "data.test=wide.npy", f"job.init={out}")
        self.assertIn("has learnt from bytes", self.refusal(*wide))

    def test_the_example_trains_and_loads_back(self) -> None:
        export.export(export.make_module(), self.script)
        settings = (f"job.model={self.script}", "job.steps=50", "job.device=cpu")
        out = self.train(*settings, job=EXAMPLE / "job.ini")
        shown = subprocess.check_output(
            [sys.executable, "-B", EXAMPLE / "export.py", "--load", out / "model.safetensors"]
        )
        self.assertIn(b"All keys matched", shown)
        self.assertRegex((out / "events.jsonl").read_text(), r'"accuracy": ?0\.[6-9]')


if __name__ == "__main__":
    TROUPE = sys.argv.pop(1)
    unittest.main()
