"""Jobs whose workers share the saving of a large state, or the holding of their optimizers."""

import unittest

from harness import BAD_INPUT, CANCELLED, FAILED, ScriptTest
from safetensors.numpy import load_file

SCRIPT = """
    torch.manual_seed(1)
    model = nn.Sequential(nn.Linear(6, {width}), nn.Tanh(), nn.Linear({width}, 9)).double()
    optimizer = {optimizer}
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.9)
    optimizer.register_step_post_hook(lambda *_: die("updating", step.number == {dies_at}))
    loader = DataLoader(make_samples(), batch_size=20, shuffle=True)
    job = troupe.Job(model=model, optimizer=optimizer, scheduler=scheduler)

    def await_regroup():
        note("updated")
        while open("out/events.jsonl").read().count('"ranked"') < 2:
            time.sleep(0.05)

    def sums():
        state = optimizer.state_dict()["state"]
        return [[list(x.shape), x.sum().item()] for each in state.values() for x in each.values()]

    for epoch in job.epochs({epochs}):
        for step in job.steps(loader):
            for x, y in step:
                step.backward(cross_entropy(model(x), y))
            if job.leader and step.number == 3:
                note("before", sums())
            nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
            if job.leader and step.number == 3:
                note("after", sums())
            {after}
        scheduler.step()
        if epoch == 0:
            job.once(lambda: note("once", sums()))
    keep(model)
"""
ADAMW = "torch.optim.AdamW(model.parameters(), 0.01)"


class Sharding(ScriptTest):
    def write(self, **parts: object) -> None:
        usual = {"width": 777, "optimizer": ADAMW, "epochs": 3, "dies_at": -1, "after": ""}
        self.script(SCRIPT.format(**usual | parts))

    def assert_whole_state_dicts(self) -> None:
        for name in ("before", "after", "once"):
            [ours], [plain] = self.notes(name), self.notes(f"alone-{name}")
            for (shape, total), (whole, expected) in zip(ours, plain, strict=True):
                self.assertEqual(shape, whole)
                self.assertAlmostEqual(total, expected)

    def test_a_death_inside_the_update_a_join_and_a_shrink_cost_no_step(self) -> None:
        self.write(epochs=60, dies_at=7, after="pace()")
        expected = self.alone()
        self.slow_down()
        self.start(3, shard_optimizer="true")
        self.wait_for("the death", lambda: self.events("lost"))
        self.trains_on(2)
        self.trains_on(3)
        self.command("scale", "1")
        self.trains_on(1)
        self.speed_up()
        self.end()
        self.assert_fired("updating")
        self.assert_every_step_once(300)
        self.assert_model(expected)
        self.assert_whole_state_dicts()

    def test_exact_mode_gives_the_same_checkpoint_with_it_as_without(self) -> None:
        self.write(optimizer="torch.optim.SGD(model.parameters(), 0.05, momentum=0.9)")
        self.run_job(1, exact="true", shards=3)
        last = "checkpoints/step-000000015/state.safetensors"
        expected = load_file(self.out.rename(self.folder / "plain") / last)
        self.run_job(3, exact="true", shards=3, shard_optimizer="true")
        saved = load_file(self.out / last)
        self.assertEqual(sorted(saved), sorted(expected))
        # The script's variables hold one worker's latest micro-batch.
        for name in (name for name in expected if not name.startswith("variables.")):
            self.assertEqual(saved[name].tobytes(), expected[name].tobytes(), name)

    def test_a_cancel_in_the_middle_of_a_step_is_saved_in_the_store_and_resumes(self) -> None:
        self.write(
            optimizer="torch.optim.Adam(model.parameters(), 0.01, amsgrad=True, foreach=True)",
            after="step.number == 7 and IN_JOB and await_regroup()",
        )
        settings = {"shard_optimizer": "true", "checkpoints": "store", "cancel_grace": 60}
        self.start(3, **settings)
        self.wait_for("the update", lambda: len(self.notes("updated")) == 3)
        self.command("cancel")
        # Only an exchange shows the workers that all are in one place, so they make another step.
        self.assertIn("cancelled at step 9; --resume goes on from step 9", self.end(CANCELLED))
        self.assertIn("store/checkpoint-", self.events("checkpoint")[-1]["path"])
        self.run_job(2, "--resume", status=0, **settings)
        self.assert_every_step_once(15)
        self.assert_model(self.alone())

    def test_another_optimizer_is_refused(self) -> None:
        self.write(optimizer="torch.optim.RMSprop(model.parameters())")
        self.assertIn(
            "optimizer is a RMSprop", self.run_job(1, status=BAD_INPUT, shard_optimizer="true")
        )

    def test_holders_of_a_large_state_save_it_together_also_after_an_exception(self) -> None:
        self.write(width=140_000, epochs=2)
        expected = self.alone()
        self.script((self.folder / "train.py").read_text() + "assert not IN_JOB\n", "train.py")
        self.run_job(2, status=FAILED, checkpoint_every=4)
        steps = [each["step"] for each in self.events("checkpoint")]
        self.assertEqual((steps[0], steps[-1]), (4, 10))
        self.write(width=140_000, epochs=2)
        self.run_job(2, "--resume")
        self.assert_model(expected)


if __name__ == "__main__":
    unittest.main()
