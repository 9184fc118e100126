"""What would be wrong on several workers is refused in the first steps, even under `python`."""

import textwrap
import traceback
import unittest

from in_process import TOP, run

import troupe

LOOP = """\
{before}
job = troupe.Job(model=model, optimizer=optimizer, {named})
{between}
for step in job.steps({source}):
    assert step.number < 5, "it was not refused in the first steps"
    for x, y in step:
        loss = cross_entropy(model(x), y)
{inside}
{after}
"""


class Refusals(unittest.TestCase):
    def refused(
        self,
        words: str,
        inside: str = "step.backward(loss)",
        after: str = "optimizer.step()",
        **parts: str,
    ) -> None:
        """The line at fault, if there is one, ends in `# here`."""
        script = LOOP.format(
            inside=textwrap.indent(inside, " " * 8),
            after=textwrap.indent(after, " " * 4),
            **{"before": "", "named": "", "between": "", "source": "loader", **parts},
        )
        try:
            run(script)
            self.fail("it was not refused")
        except troupe.UsageError as error:
            self.assertRegex(str(error), words)
            frames = traceback.extract_tb(error.__traceback__)
        lines = [each.lineno for each in frames if each.filename.endswith("train.py")]
        for number, line in enumerate((TOP + script).splitlines(), 1):
            if line.endswith("# here"):
                self.assertEqual(lines[-1], number)

    def test_the_scripts_own_backward(self) -> None:
        self.refused(r"write step.backward\(loss\)", "loss.backward()  # here")

    def test_zero_grad_in_the_inner_loop(self) -> None:
        for owner in ("optimizer", "model"):
            self.refused("zero_grad.*move it", f"{owner}.zero_grad()  # here\nstep.backward(loss)")

    def test_an_update_in_the_inner_loop(self) -> None:
        self.refused("optimizer.step.*move it", "step.backward(loss)\noptimizer.step()  # here")

    def test_a_change_of_weights_in_the_inner_loop(self) -> None:
        change = "step.backward(loss)\nwith torch.no_grad():\n    model[0].bias.mul_(0.5)"
        self.refused(r"model.0.bias changes inside.*train.py:10", change)

    def test_a_change_of_other_named_state_in_the_inner_loop(self) -> None:
        self.refused(
            "totals changes inside",
            "step.backward(loss)\ntotals['seen'] += len(x)",
            before="totals = {'seen': 0}",
            named="totals=totals",
        )

    def test_a_second_backward(self) -> None:
        self.refused("add the losses", "step.backward(loss * 1)\nstep.backward(loss)  # here")

    def test_a_break_out_of_the_inner_loop(self) -> None:
        self.refused("left an inner loop early.*train.py:10", "step.backward(loss)\nbreak")

    def test_gradients_that_are_meant_to_add_up_over_steps(self) -> None:
        self.refused(
            "erase gradients.*micro_batch", after="if step.number % 2:\n    optimizer.step()"
        )

    def test_a_second_inner_loop_that_would_erase_gradients(self) -> None:
        again = "for x, y in step:  # here\n    step.backward(model(x).sum())\noptimizer.step()"
        self.refused("erase gradients", after=again)

    def test_a_second_inner_loop_that_uses_a_tensor_of_the_first(self) -> None:
        self.refused(
            "compute it again",
            "fake = model(x)\nstep.backward(loss)",
            "optimizer.step()\nfor x, y in step:\n    step.backward(fake.sum())  # here",
        )

    def test_an_optimizer_that_is_not_named(self) -> None:
        other = "other = torch.optim.Adam(model.parameters())"
        self.refused("Adam is not named", after="other.step()  # here", before=other)

    def test_a_scheduler_that_is_not_named(self) -> None:
        make = "scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 3)"
        self.refused("StepLR is not named", before=make)
        self.refused("StepLR is not named", between=make)

    def test_an_average_of_weights_that_is_not_named(self) -> None:
        self.refused(
            "`average` changes.*average=average",
            after="optimizer.step()\naverage.update_parameters(model)",
            before="average = torch.optim.swa_utils.AveragedModel(model)",
        )

    def test_parameters_of_no_named_module(self) -> None:
        extra = "scale = nn.Parameter(torch.ones(3))\n"
        self.refused(
            "in no module", before=extra + "optimizer.add_param_group({'params': [scale]})"
        )
        self.refused(
            "is trained, but is in nothing",
            "step.backward(loss * scale.sum())",
            "optimizer.step()\nother.step()",
            before=extra + "other = torch.optim.SGD([scale], lr=0.1)",
        )

    def test_batches_from_an_iterator_of_the_scripts_own(self) -> None:
        self.refused(
            "come from `rows`",
            "x, y = next(rows)\nstep.backward(cross_entropy(model(x), y))",
            before="rows = iter(loader)",
        )

    def test_a_loader_with_something_around_it(self) -> None:
        self.refused("without enumerate", source="enumerate(loader)")

    def test_steps_that_are_counted_by_zip(self) -> None:
        with self.assertRaisesRegex(troupe.UsageError, "zip or islice"):
            run("list(zip(range(3), troupe.Job(model=model).steps(loader)))")

    def test_state_that_only_pickle_could_save(self) -> None:
        self.refused("extra.hook is of the type function", named="extra={'hook': lambda: 0}")
        self.refused("is of the type int", named="best=3")

    def test_bad_numbers(self) -> None:
        self.refused("micro_batch must be a whole number from 1", source="loader, 0")
        self.refused("give a loader a micro_batch", source="loader, micro_batches=2")
        self.refused("count=-1", "step.backward(loss, count=-1)  # here")
        self.refused("one element", "step.backward(model(x))  # here")


if __name__ == "__main__":
    unittest.main()
