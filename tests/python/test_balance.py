"""Jobs in which one worker is steadily slower than the other."""

import unittest

from harness import ScriptTest

SCRIPT = """
    model = make_model({middle})
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    loader = DataLoader(make_samples(110), batch_size=20, shuffle=True, num_workers={loaders})
    job = troupe.Job(model=model, optimizer=optimizer)
    is_slow = IN_JOB and troupe._membership.host.worker.rank == 0
    for epoch in job.epochs(45):
        for step in job.steps(loader, micro_batch={micro_batch}):
            sizes = []
            for x, y in step:
                sizes.append(len(x))
                time.sleep(len(x) * (0.01 if is_slow else 0.001) * IN_JOB)
                step.backward(cross_entropy(model(x), y))
            note("slow" if is_slow else "fast", sizes)
            optimizer.step()
    keep(model)
"""


class Balance(ScriptTest):
    def train(self, **parts: object) -> None:
        self.script(SCRIPT.format(**parts))
        expected = self.alone()
        self.assertRegex(self.run_job(2), "rank 0 on node .* so shares now follow speed")
        self.assert_every_step_once(45 * 6)
        self.assert_model(expected)

    def test_the_slow_worker_gets_fewer_samples_and_no_pass_grows(self) -> None:
        self.train(middle="", loaders=0, micro_batch=None)
        self.assertEqual(self.notes("slow")[0], [10])
        self.assertLess(sum(self.notes("slow")[-2]), 5)
        self.assertEqual(max(max(each) for each in self.notes("fast")), 10)

    def test_batch_norm_keeps_its_micro_batches_and_buffers_when_rank_0_has_none(self) -> None:
        self.train(middle="nn.BatchNorm1d(8), nn.Dropout(0.2)", loaders=1, micro_batch=10)
        self.assertIn([], self.notes("slow"))
        self.assertIn([10, 10], self.notes("fast"))


if __name__ == "__main__":
    unittest.main()
