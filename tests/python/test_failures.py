"""Scripts that raise, part ways, or change."""

import unittest

from harness import BAD_INPUT, CANCELLED, FAILED, ScriptTest

SCRIPT = """
    model = make_model()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.9)
    loader = DataLoader(make_samples(), batch_size=20, shuffle=True)
    job = troupe.Job(model=model, optimizer=optimizer, scheduler=scheduler)
    for epoch in job.epochs({epochs}):
        for step in job.steps(loader):
            for x, y in step:
                loss = cross_entropy(model(x), y)
                {inside}
                step.backward(loss)
            optimizer.step()
            {after}
        scheduler.step()
        {tail}
    keep(model)
"""


class Failures(ScriptTest):
    def write(self, **parts: object) -> None:
        self.script(SCRIPT.format(**{"epochs": 4, "inside": "", "after": "", "tail": "", **parts}))

    def saved_step(self) -> int:
        return int(self.events("checkpoint")[-1]["step"])

    def resume_mended(self) -> None:
        self.write()
        self.run_job(1, "--resume")
        self.assert_model(self.alone())

    def test_a_worker_that_raises_is_replaced_and_a_step_that_fails_again_ends_the_job(
        self,
    ) -> None:
        self.write(
            inside="assert not fires('passing', step.number == 3); "
            "assert step.number != 12 or not IN_JOB, 'a bad row'"
        )
        printed = self.run_job(3, status=FAILED)
        self.assert_fired("passing")
        self.assertRegex(printed, r'(?s)train.py", line 12.*AssertionError: a bad row')
        self.assertEqual(self.saved_step(), 12)
        self.resume_mended()
        self.assert_every_step_once(20)

    def test_a_bug_in_evaluation_loses_no_step_and_steps_no_scheduler_twice(self) -> None:
        self.write(tail="1 / (epoch - 1)")
        self.assertIn("ZeroDivisionError", self.run_job(2, status=FAILED))
        self.assertEqual(self.saved_step(), 10)
        self.resume_mended()
        self.assert_every_step_once(20)

    def test_a_cancel_between_an_update_and_the_steps_end_keeps_that_step(self) -> None:
        self.write(after="step.number == 2 and (note('updated'), time.sleep(2))")
        self.start(2)
        self.wait_for("the update", lambda: self.notes("updated"))
        self.command("cancel")
        self.assertIn("cancelled at step 3; --resume goes on from step 3", self.end(CANCELLED))
        self.assert_every_step_once(3)

    def test_a_scheduler_that_only_the_leader_steps_fails_at_once(self) -> None:
        self.write(tail="job.leader and scheduler.step()")
        self.assertRegex(self.run_job(2, status=FAILED), "learning rates differ.*job.once")
        self.assertEqual(self.saved_step(), 5)

    def test_a_break_of_one_worker_fails_at_once(self) -> None:
        self.write(tail="if fires('break', epoch == 1 and not job.leader): break")
        self.assertRegex(self.run_job(2, status=FAILED), "parted ways.*step.metrics.*job.once")
        self.assertEqual(self.saved_step(), 10)

    def test_a_module_that_an_earlier_epoch_has_replaced_is_not_taken_for_the_first(self) -> None:
        self.write(tail="model[1] = nn.ReLU() if epoch == 0 else model[1]; 1 / (epoch - 1)")
        self.run_job(1, status=FAILED)
        printed = self.run_job(1, "--resume", status=FAILED)
        self.assertRegex(printed, "model.1 has become a ReLU in the job, but is a Tanh")

    def test_weights_that_drift_are_found(self) -> None:
        self.write(after="model[0].bias.data += bool(job.leader)")
        self.assertIn("model.0.bias differs", self.run_job(2, status=FAILED))

    def test_weights_that_are_not_finite_replace_no_checkpoint(self) -> None:
        self.write(after="model[0].bias.data *= float('nan') if step.number == 7 else 1")
        printed = self.run_job(2, status=FAILED, checkpoint_every=2, max_skipped=4)
        self.assertIn("not finite for 4 steps in a row", printed)
        self.assertLessEqual(self.saved_step(), 6)
        self.resume_mended()

    def test_replacements_run_the_code_that_the_job_began_with(self) -> None:
        self.write(epochs=200, after="pace()")
        expected = self.alone()
        self.slow_down()
        self.start(2)
        first = self.trains_on(2)
        (self.folder / "train.py").write_text("raise SystemExit(3)")
        (self.folder / "toy.py").unlink()
        self.kill(first[0])
        self.trains_on(2)
        self.kill(first[1])
        self.speed_up()
        self.end()
        self.assert_model(expected)

    def test_what_cannot_start_is_refused_with_its_cause(self) -> None:
        self.write()
        self.assertIn("job.batch cannot apply", self.run_job(1, status=BAD_INPUT, batch=3))
        self.assertIn("cannot read the script no.py", self.run_job(1, "no.py", status=BAD_INPUT))
        self.script("print('words:', sys.argv[1:])")
        printed = self.run_job(1, "train.py", "--help", "--out", "a b", status=BAD_INPUT)
        self.assertIn("words: ['--help', '--out', 'a b']", printed)
        self.assertIn("without making a troupe.Job", printed)
        self.script("def (")
        self.assertRegex(self.run_job(1, status=BAD_INPUT), r"(?s)train.py.*line 2.*SyntaxError")


if __name__ == "__main__":
    unittest.main()
