"""Hugging Face's Trainer ends as one plain process does that has the same global batch."""

import json
import shutil
import sys
import unittest
from typing import Any

import numpy
from harness import CANCELLED, DEADLINE_S, ScriptTest
from safetensors.numpy import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

REFUSALS = """
    import transformers
    from troupe.transformers import Trainer

    class Backward(Trainer):
        def training_step(self, model, inputs, num_items_in_batch=None):
            model(inputs["x"]).sum().backward()

    def attempt(kind=Trainer, **settings):
        arguments = transformers.TrainingArguments("trained", remove_unused_columns=False)
        vars(arguments).update(settings)
        try:
            kind(make_model(), arguments, train_dataset=[{"x": torch.ones(6).double()}]).train()
        except troupe.UsageError as error:
            note("refusals", str(error))

    attempt(Backward)
    attempt(deepspeed="config.json")
    attempt(fsdp=True)
    del transformers.Trainer._clip_grad_norm
    attempt()
"""


class Transformers(ScriptTest):
    def run_alone(self, *words: str) -> None:
        log = self.folder / "alone.log"
        process = self.spawn(sys.executable, *words, log=log)
        self.assertEqual(process.wait(DEADLINE_S), 0, log.read_text())

    def assert_as_plain_trainer(self, script: tuple[str, str], file: str) -> Any:
        """Returns what the script has noted at its end."""
        self.run_alone(*script)
        (ours,), (plain,) = self.notes("end"), self.notes("alone-end")
        self.assertEqual((ours["steps"], ours["best"]), (plain["steps"], plain["best"]))
        self.assertEqual([*map(sorted, ours["history"])], [*map(sorted, plain["history"])])
        for got, expected in zip(ours["history"], plain["history"], strict=True):
            for key, value in expected.items():
                numpy.testing.assert_allclose(got[key], value, 1e-4, err_msg=f"{key} of {got}")
        saved = load_file(self.folder / "trained" / file)
        for name, value in load_file(self.folder / "trained-alone" / file).items():
            numpy.testing.assert_allclose(saved[name], value, 0, 1e-5, err_msg=name)
        self.assert_every_step_once(plain["steps"])
        return ours

    def test_it_outlives_its_leaders_and_resumes_on_another_number(self) -> None:
        arguments = {
            **{"gradient_accumulation_steps": 3, "num_train_epochs": 100, "warmup_steps": 5},
            **{"learning_rate": 0.03, "max_grad_norm": 0.5, "logging_steps": 7},
            **{"eval_strategy": "epoch", "save_strategy": "epoch", "save_total_limit": 1},
            **{"report_to": "tensorboard", "include_num_input_tokens_seen": "all"},
        }
        options = {"workers": 2, "dies_at": 8, "patience": 60, "arguments": arguments}
        script = "tiny_trainer.py", json.dumps(options)
        self.slow_down(0.4)
        self.start(2, *script)
        self.wait_for("the leader's death", lambda: self.events("lost"))
        first = self.trains_on(2)[0]
        self.command("scale", "1")
        self.assertEqual(self.trains_on(1), [first])
        self.command("cancel")
        self.end(CANCELLED)
        self.speed_up()
        self.run_job(1, "--resume", *script)
        self.assert_fired("leader")
        self.assertEqual(len(self.events("lost")), 1, self.story())
        end = self.assert_as_plain_trainer(script, "model.safetensors")
        self.assertEqual(end["steps"], 61 * 4, "it must have stopped early")
        (run,) = (self.folder / "trained/runs").iterdir()
        logged = EventAccumulator(str(run)).Reload().Scalars("train/loss")
        self.assertEqual([each.step for each in logged], list(range(7, 244, 7)))

    def test_with_lora_and_a_stream_only_the_adapters_are_kept(self) -> None:
        arguments = {"max_steps": 20, "learning_rate": 0.5, "logging_steps": 5}
        arguments |= {"eval_steps": 5, "save_steps": 5, "eval_strategy": "steps"}  # type: ignore[dict-item]
        options = {"workers": 2, "dies_at": 5, "lora": True, "stream": True, "arguments": arguments}
        script = "tiny_trainer.py", json.dumps(options)
        self.run_job(2, *script)
        self.assert_fired("leader")
        self.assert_as_plain_trainer(script, "adapter_model.safetensors")
        for file in (self.out / "model.safetensors", *self.out.glob("checkpoints/*/*.safetensors")):
            weights = [name for name in load_file(file) if name.endswith(".weight")]
            self.assertEqual([name for name in weights if "lora_" in name], weights)
            self.assertEqual(len(weights), 4, file)

    def test_it_starts_from_a_checkpoint_of_the_trainer_that_is_gone_when_it_resumes(self) -> None:
        arguments = {"max_steps": 20, "learning_rate": 0.5, "eval_strategy": "steps"}
        arguments |= {"eval_steps": 5, "save_steps": 5, "bf16": True, "use_cpu": True}
        options = {"workers": 1, "stream": True, "arguments": arguments}
        self.run_alone("tiny_trainer.py", json.dumps(options))
        shutil.copytree(self.folder / "trained-alone/checkpoint-5", self.folder / "start")
        script = "tiny_trainer.py", json.dumps(options | {"checkpoint": "start"})
        self.slow_down(0.3)
        self.start(1, *script)
        self.trains_on(1)
        self.command("cancel")
        self.end(CANCELLED)
        shutil.rmtree(self.folder / "start")
        self.speed_up()
        self.run_job(1, "--resume", *script)
        self.assert_every_step_once(15)
        (ours,), (plain,) = self.notes("end"), self.notes("alone-end")
        losses = [[x["eval_loss"] for x in each["history"][:4]] for each in (ours, plain)]
        numpy.testing.assert_allclose(*losses, 2**-9)  # The rounding of bfloat16.

    def test_what_cannot_work_is_refused(self) -> None:
        self.script(REFUSALS)
        self.run_alone("train.py")
        words = ("loss.backward", "DeepSpeed.*launch", "FSDP.*launch", "_clip_grad_norm.*pip")
        for refusal, expected in zip(self.notes("alone-refusals"), words, strict=True):
            self.assertRegex(refusal, expected)


if __name__ == "__main__":
    unittest.main()
