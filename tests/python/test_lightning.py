"""Lightning's Trainer ends as one plain process does that has the same global batch."""

import csv
import json
import unittest
from typing import Any

import numpy
from harness import CANCELLED, FAILED, ScriptTest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

REFUSALS = """
    import lightning
    from troupe.lightning import Trainer

    class Plain(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net, self.total = make_model(), 0.0

        def training_step(self, batch):
            return cross_entropy(self.net(batch[0]), batch[1])

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    class Backward(Plain):
        def backward(self, loss):
            loss.backward()

    class Unsynchronized(Plain):
        automatic_optimization = False

        def training_step(self, batch):
            super().training_step(batch).backward()

    class Adds(Plain):
        def training_step(self, batch):
            loss = super().training_step(batch)
            self.total += loss.item()
            return loss

    class Mixes(Plain):
        def on_train_batch_start(self, batch, index):
            batch[0].mul_(2)

    def attempt(kind=Plain, **settings):
        try:
            trainer = Trainer(max_epochs=1, logger=False, enable_checkpointing=False, **settings)
            trainer.fit(kind(), DataLoader(make_samples(), 10))
        except troupe.UsageError as error:
            note("refusals", str(error))

    for kind in (Plain, Backward, Unsynchronized, Adds, Mixes):
        attempt(kind, strategy="ddp", devices=4)
    attempt(strategy="fsdp")
    attempt(strategy="deepspeed_stage_2")
    del lightning.pytorch.loops._TrainingEpochLoop._should_accumulate
    attempt()
"""


def script(**options: Any) -> tuple[str, str]:
    return "tiny_lightning.py", json.dumps({"workers": 2, "arguments": {}} | options)


class Lightning(ScriptTest):
    def assert_as_plain_trainer(self, words: tuple[str, str]) -> Any:
        """Returns what the script has noted at its end."""
        self.assert_model(self.alone(*words))
        (ours,), (plain,) = self.notes("end"), self.notes("alone-end")
        self.assertEqual((ours["counts"], ours["best"]), (plain["counts"], plain["best"]))
        self.assertEqual([*map(sorted, ours["history"])], [*map(sorted, plain["history"])])
        for got, expected in zip(ours["history"], plain["history"], strict=True):
            for key, value in expected.items():
                numpy.testing.assert_allclose(got[key], value, 1e-5, err_msg=f"{key} of {got}")
        return ours

    def logged(self, root: str) -> tuple[list[Any], list[Any], list[str]]:
        (board,), (table,) = ((self.folder / root / x).iterdir() for x in ("board", "table"))
        events = EventAccumulator(str(board)).Reload().Scalars("train_loss_step")
        with (table / "metrics.csv").open() as lines:
            rows = [(each["step"], each["val_loss"][:6]) for each in csv.DictReader(lines)]
        files = sorted(each.name for each in (board / "checkpoints").iterdir())
        return [(each.step, round(each.value, 5)) for each in events], rows, files

    def test_it_outlives_its_leaders_and_resumes_on_another_number(self) -> None:
        arguments = {"accumulate_grad_batches": 3, "gradient_clip_val": 0.5, "max_epochs": 100}
        words = script(dies_at=4, patience=40, arguments=arguments)
        self.slow_down(0.1)
        self.start(2, *words)
        self.wait_for("the leader's death", lambda: self.events("lost"))
        self.trains_on(2)
        # Inside a step, since a fault between a step and its logging drops or repeats that row.
        (self.folder / "strike").touch()
        self.wait_for("the second death", lambda: len(self.events("lost")) == 2)
        self.trains_on(1)
        (self.folder / "halt").touch()
        self.wait_for("a halt", (self.folder / "halt.fired").exists)
        self.command("cancel")
        self.end(CANCELLED)
        (self.folder / "halt").unlink()
        self.speed_up()
        self.run_job(3, "--resume", *words)
        self.assert_fired("leader", "second-leader")
        self.assertEqual(self.assert_as_plain_trainer(words)["counts"][:2], [41 * 3, 41])
        self.assert_every_step_once(41 * 3)
        self.assertEqual(self.logged("trained"), self.logged("trained-alone"))
        batches = len(self.notes("alone-validated"))
        self.assertLess(len(self.notes("validated")), 1.1 * batches, "they must be shared out")

    def test_a_stream_with_tokens_loses_no_step_to_a_bug_in_validation(self) -> None:
        words = script(stream=True, tokens=True)
        (self.folder / "bug").touch()
        self.assertIn("a bug in validation", self.run_job(2, *words, status=FAILED))
        (self.folder / "bug").unlink()
        self.run_job(1, "--resume", *words)
        self.assert_fired("bug")
        self.assert_as_plain_trainer(words)
        self.assert_every_step_once(18)

    def test_manual_optimization_takes_back_a_step_that_has_changed_weights(self) -> None:
        words = script(manual=True, dies_at=3, arguments={"max_epochs": 40})
        self.slow_down(0.2)
        self.start(2, *words)
        self.wait_for("the leader's death", lambda: self.events("lost"))
        self.trains_on(2)
        self.speed_up()
        self.end()
        self.assert_fired("leader")
        self.assert_as_plain_trainer(words)
        self.assert_every_step_once(40 * 7)

    def test_it_goes_on_from_a_checkpoint_of_lightning(self) -> None:
        self.alone(*script(stream=True, arguments={"max_epochs": 2}))
        (self.folder / "alone-end.notes").unlink()
        (self.folder / "trained-alone/board/version_0/checkpoints/last.ckpt").rename(
            self.folder / "start.ckpt"
        )
        arguments = {"max_epochs": 4, "precision": "64-true", "limit_train_batches": 5}
        words = script(stream=True, checkpoint="start.ckpt", arguments=arguments)
        self.run_job(2, *words)
        self.assertEqual(self.assert_as_plain_trainer(words)["counts"][:2], [22, 4])

    def test_what_cannot_work_is_refused(self) -> None:
        self.script(REFUSALS + "    keep(make_model())")
        self.alone()
        words = ("own backward", "manual_backward", "self.total", "on_after_batch_transfer")
        words += ("fsdp.*launch", "deepspeed.*launch", "_should_accumulate.*pip")  # type: ignore[assignment]
        for refusal, expected in zip(self.notes("alone-refusals"), words, strict=True):
            self.assertRegex(refusal, expected)


if __name__ == "__main__":
    unittest.main()
