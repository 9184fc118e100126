"""Seeds, loaders, and models of awkward kinds, on several workers."""

import os
import unittest
from pathlib import Path

from harness import CANCELLED, FAILED, ScriptTest

STREAM = """
    class Rows(torch.utils.data.IterableDataset):
        samples = make_samples(60)

        def __iter__(self):
            return (self.samples[at] for at in random.sample(range(60), 60))

    class Endless(Rows):
        at, end = 0, 40

        def __iter__(self):
            while self.at < self.end:
                self.at += 1
                yield self.samples[self.at * 7 % 60]
            self.end += 40

        def state_dict(self):
            return {"at": self.at, "end": self.end}

        def load_state_dict(self, state):
            vars(self).update(state)

    model = make_model()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    loaders = DataLoader(Rows(), batch_size=9), DataLoader(Endless(), batch_size=8)
    job = troupe.Job(model=model, optimizer=optimizer)
    for epoch in job.epochs(60):
        for loader in loaders:
            for step in job.steps(loader):
                for x, y in step:
                    step.backward(cross_entropy(model(x), y))
                optimizer.step()
                pace()
    keep(model)
"""
AWKWARD = """
    from torch.utils.checkpoint import checkpoint

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            for name in ("one", "tied", "late", "unused", "rare"):
                self.add_module(name, nn.Linear(6, 6))
            self.tied.weight = self.one.weight
            self.late.requires_grad_(False)
            self.rare.weight.data = self.rare.weight.data.t()  # As channels_last does.

        def forward(self, x):
            y = checkpoint(self.tied, self.late(self.one(x).tanh()), use_reentrant=False)
            chosen = x[:, 0] > 1.5
            if not chosen.any():
                return y
            return y.index_add(0, chosen.nonzero()[:, 0], self.rare(x[chosen]))

    torch.manual_seed(0)
    model = Net().double()
    first = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], fused=True)
    second = torch.optim.SGD(model.one.parameters(), lr=1e-3)
    loader = DataLoader(make_samples(62), batch_size=12)
    job = None if sys.argv[1:] else troupe.Job(model=model, first=first, second=second)
    for epoch in job.epochs(100) if job else range(100):
        if epoch == 1:
            model.late.requires_grad_(True)
            first.add_param_group({"params": model.late.parameters()})
        for step in job.steps(loader) if job else loader:
            for optimizer, sign in (first, 1), (second, -1):
                model.zero_grad()
                for x, y in step if job else [step]:
                    die("inside", job and step.number == 8 and optimizer is second)
                    loss = sign * cross_entropy(model(x), y)
                    step.backward(loss) if job else loss.backward()
                optimizer.step()
            pace()
    keep(model)
"""
OWN_BATCHES = """
    model = make_model(nn.Dropout(0.2))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    inputs, labels = make_samples()[:]
    rows = (torch.arange(at, at + 8) % 100 for at in range(0, 10**6, 8))
    generator = numpy.random.default_rng(3)
    job = troupe.Job(model=model, optimizer=optimizer)
    for step in job.steps(20, micro_batches={count}):
        for _ in step:
            chosen = {draw}
            x, y, mask = inputs[chosen], labels[chosen], torch.ones(20, 20).tril()
            step.backward(cross_entropy(model(x), y))
        note("between", [step.number, torch.rand(1).item()])
        optimizer.step()
    keep(model)
"""


class Data(ScriptTest):
    def test_workers_without_a_seed_agree_and_do_not_race_for_a_download(self) -> None:
        self.script("""
            if not os.path.exists("data"):
                note("downloads")
                time.sleep(1)
                Path("data").touch()
            train, _ = torch.utils.data.random_split(make_samples(), [80, 20])
            model = nn.Linear(6, 3).double()
            words = list({"ant", "bee", "cat", "dog", "eel"})
            note("setups", [train.indices, words, random.random(), numpy.random.rand()])
            loader = DataLoader(train, batch_size=8, num_workers=2, persistent_workers=True)
            job = troupe.Job(model=model)
            for epoch in job.epochs(10_000):
                for step in job.steps(loader):
                    list(step)
                    pace()
        """)
        self.slow_down()
        self.start(2)
        victim = self.trains_on(2)[1]
        tasks = Path(f"/proc/{victim}/task").glob("*/children")
        loaders = [pid for file in tasks for pid in file.read_text().split()]
        self.assertEqual(len(loaders), 2)
        tcp = {line.split()[9] for line in Path("/proc/net/tcp").read_text().splitlines()}
        for descriptor in (each for pid in loaders for each in Path(f"/proc/{pid}/fd").iterdir()):
            if descriptor.is_socket():
                self.assertNotIn(str(descriptor.stat().st_ino), tcp)
        self.kill(victim)
        self.wait_for(
            "their end", lambda: not any(os.path.exists(f"/proc/{x}/exe") for x in loaders)
        )
        self.trains_on(2)
        self.command("cancel")
        self.end(CANCELLED)
        self.assertEqual(len(self.notes("downloads")), 1)
        self.assertEqual(self.notes("setups"), self.notes("setups")[:1] * 3)

    def test_streams_give_the_same_batches_after_a_join_and_a_resume(self) -> None:
        self.script(STREAM)
        self.slow_down()
        self.start(2)
        self.kill(self.trains_on(2)[0])
        self.trains_on(2)
        self.command("cancel")
        self.end(CANCELLED)
        self.speed_up()
        self.run_job(1, "--resume")
        self.assert_every_step_once(720)
        self.assert_model(self.alone())

    def test_unused_tied_and_unfrozen_parameters_two_optimizers_and_a_tiny_last_batch(self) -> None:
        self.script(AWKWARD)
        self.slow_down()
        self.start(3)
        self.wait_for("the death", lambda: self.events("lost"))
        self.kill(self.trains_on(3)[0])
        self.speed_up()
        self.end()
        self.assert_fired("inside")
        self.assert_model(self.alone("train.py", "without troupe"))

    def test_a_scripts_own_generator_gives_each_micro_batch_other_rows(self) -> None:
        self.script(OWN_BATCHES.format(count=2, draw="generator.integers(100, size=8)"))
        self.assertIn("2 micro-batches for 3 workers", self.run_job(3))
        self.assert_model(self.alone())
        self.assertEqual(sorted(self.notes("between")), sorted(3 * self.notes("alone-between")))

    def test_an_iterator_that_gives_all_workers_the_same_rows_is_refused(self) -> None:
        self.script(OWN_BATCHES.format(count=3, draw="next(rows)"))
        self.assertRegex(self.run_job(2, status=FAILED), "the same rows.*train.py:1[01]")

    def test_workers_with_different_data_are_refused(self) -> None:
        self.script("""
            model, samples = make_model(nn.Dropout(0.2)), make_samples()
            samples.tensors[0].add_(fires("other-data"))
            job = troupe.Job(model=model)
            for step in job.steps(DataLoader(samples, batch_size=10)):
                for x, y in step:
                    step.backward(cross_entropy(model(x), y))
        """)
        self.assertIn("different data", self.run_job(2, status=FAILED))
        self.assertEqual(self.events("step"), [])

    def test_a_compiled_model_under_autocast_ends_as_in_one_process(self) -> None:
        self.script("""
            model = make_model().float()
            compiled = torch.compile(model, backend="aot_eager")
            optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
            job = troupe.Job(model=compiled, optimizer=optimizer)
            for step in job.steps(DataLoader(make_samples(), batch_size=20), micro_batch=5):
                for x, y in step:
                    die("compiled", step.number == 2)
                    with torch.autocast("cpu", torch.bfloat16):
                        loss = cross_entropy(compiled(x.float()), y)
                    step.backward(loss)
                optimizer.step()
            keep(model)
        """)
        self.run_job(2)
        self.assert_fired("compiled")
        self.assert_model(self.alone(), within=1e-3)


if __name__ == "__main__":
    unittest.main()
