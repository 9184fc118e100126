"""Under plain `python`, and the parts that need no job."""

import collections
import random
import unittest
from pathlib import Path
from typing import Any

import numpy
import torch
from in_process import run

import troupe
from troupe import _codec, _files
from troupe._cuts import Cut

DRAWS = """
    {seeding}
    loader = DataLoader(make_samples(), batch_size=50, shuffle=True)
    job = troupe.Job(model=model)
    rows, draws = [], []
    for epoch in job.epochs(2):
        for step in job.steps(loader, micro_batch=25):
            for x, y in step:
                rows.append(x[0, 0].item())
                draws += [torch.rand(1).item(), random.random(), numpy.random.rand()]
"""
NOT_FINITE = """
    job = troupe.Job(model=model, optimizer=optimizer)
    for step in job.steps(30):
        for _ in step:
            step.backward(model[0].weight.sum() * (float("nan") if {when} else 1))
        optimizer.step()
"""


def random_value(chance: random.Random, depth: int = 0) -> Any:
    makers: list[Any] = [
        lambda: chance.choice(
            [None, True, -3, 2**80, 0.1, float("inf"), "\x1b'é\ud800", b"\0", 1j]
        ),
        lambda: torch.arange(chance.randrange(4)).to(chance.choice([torch.bfloat16, torch.bool])),
        lambda: numpy.arange(chance.randrange(4), dtype=chance.choice(["f2", ">i4"])),
        lambda: chance.choice([numpy.float32(2.5), Path("a b"), torch.float16, {1}]),
    ]
    if depth < 3:
        items = [random_value(chance, depth + 1) for _ in range(chance.randrange(4))]
        keys = ["tensor", 3, (1, "a"), ""]
        makers += [lambda: items, lambda: tuple(items), lambda: collections.deque(items, 5)]
        makers += [lambda: dict(zip(keys, items, strict=False))] * 3
    return chance.choice(makers)()


class Alone(unittest.TestCase):
    def test_counts_weigh_micro_batches_and_metrics(self) -> None:
        left = run("""
            x, y = make_samples()[:]
            wanted = cross_entropy(model(x[25:])[y[25:] > 0], y[25:][y[25:] > 0])
            wanted_gradient = torch.autograd.grad(wanted, model[0].weight)[0]
            job = troupe.Job(model=model)
            for step in job.steps(1, micro_batches=4):
                for number in step:
                    a, b = (each[25 * number :][:25] for each in (x, y))
                    if number > 0:
                        loss = cross_entropy(model(a)[b > 0], b[b > 0])
                        step.backward(loss, count=(b > 0).sum(), twice=2 * loss)
        """)
        self.assertAlmostEqual(left["step"].loss, left["wanted"].item(), 12)
        self.assertAlmostEqual(left["step"].metrics["twice"], 2 * left["wanted"].item(), 12)
        torch.testing.assert_close(left["model"][0].weight.grad, left["wanted_gradient"])

    def test_random_numbers_follow_the_scripts_seed_and_never_repeat(self) -> None:
        one, again, other = (
            run(DRAWS.format(seeding=f"torch.manual_seed({seed})")) for seed in (3, 3, 4)
        )
        for name in ("rows", "draws"):
            self.assertEqual(one[name], again[name])
            self.assertNotEqual(one[name], other[name])
        self.assertEqual(len(set(one["draws"])), 24)
        self.assertNotEqual(one["rows"][:4], one["rows"][4:])

    def test_a_loss_that_is_not_finite_is_skipped_but_not_for_ever(self) -> None:
        left = run(NOT_FINITE.format(when="step.number == 3"))
        self.assertTrue(left["model"][0].weight.isfinite().all())
        with self.assertRaisesRegex(troupe.TrainingError, "20 steps in a row"):
            run(NOT_FINITE.format(when="step.number >= 3"))

    def test_the_leaders_calls_work_in_one_process(self) -> None:
        left = run("""
            job = troupe.Job(model=model)
            opened = []
            job.on_leader(lambda: opened.append(bool(job.leader)))
            results = job.once(lambda: "saved"), job.map(lambda batch: len(batch[1]), loader)
            job.log(rate=torch.tensor(0.5))
        """)
        self.assertEqual(left["opened"], [True])
        self.assertEqual(left["results"], ("saved", [16] * 6 + [4]))

    def test_values_come_back_as_they_were_sent(self) -> None:
        chance = random.Random(1)
        for _ in range(300):
            value, tensors = random_value(chance), dict[str, Any]()
            packed = _files.pack(_codec.encode(value, "value", tensors), tensors)
            self.assertEqual(repr(_codec.decode(*_files.unpack(packed))), repr(value))

    def test_nothing_in_the_package_unpickles(self) -> None:
        for file in Path(troupe.__file__).parent.glob("*.py"):
            self.assertNotRegex(file.read_text(), r"import pickle|torch\.load|\beval\(", file)

    def test_every_cut_deals_each_sample_once_and_keeps_to_its_memory(self) -> None:
        chance = random.Random(2)
        for _ in range(2000):
            batch, first, size = chance.randint(1, 70), chance.randint(1, 9), chance.randint(1, 9)
            samples = chance.randint(1, batch)
            micro, shards = chance.choice([(None, 0), (None, 4), (chance.randint(1, 20), 0)])
            pairs, compiled = chance.random() < 0.3, chance.random() < 0.3
            cuts = [
                Cut(micro, shards, first, batch, pairs, compiled, at, size) for at in range(size)
            ]
            pieces = [piece for cut in cuts for piece in cut.own(samples)]
            self.assertEqual([at for each in pieces for at in range(*each)], list(range(samples)))
            self.assertTrue(cuts[0].own(samples))
            units = cuts[0].units(samples)
            ends = [0, *sorted(chance.randint(0, units) for _ in range(size - 1)), units]
            moved = [
                x for cut in cuts for x in cut.own(samples, (ends[cut.rank], ends[cut.rank + 1]))
            ]
            self.assertEqual([at for each in moved for at in range(*each)], list(range(samples)))
            if micro or shards or pairs or compiled:
                self.assertEqual(moved, pieces)
            pieces += moved
            most = micro or max(-(-batch // (shards or first)), 3 if pairs else 1)
            self.assertLessEqual(max(stop - start for start, stop in pieces), most, cuts[0])


if __name__ == "__main__":
    unittest.main()
