"""One step of a job."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch

from troupe._course import Course
from troupe._guards import refuse
from troupe._passes import OpenStep


class Step:
    """What `Job.steps` yields. A loop over it, the inner loop, sets the gradients.

    The inner loop yields this worker's micro-batches. It starts from no gradients, and ends with
    the mean over the global batch on every worker. Its body may run any number of times. All that
    follows it runs exactly once a step on every worker.
    """

    def __init__(self, course: Course, step: OpenStep) -> None:
        self._course = course
        self._step = step
        self._number = course.keeper.progress.step

    def __iter__(self) -> Iterator[Any]:
        if self._course.open is not self._step:
            refuse("this step has ended; loop over the one that job.steps has yielded last")
        self._course.note_head()
        return self._course.passes.run(self._step)

    def backward(
        self,
        loss: torch.Tensor,
        count: float | torch.Tensor | None = None,
        scaler: torch.amp.GradScaler | None = None,
        **metrics: float | torch.Tensor,
    ) -> None:
        """Adds a micro-batch's gradient. Call it once for each; one without it weighs nothing.

        Args:
            loss: The micro-batch's mean loss.
            count: What that is the mean of: by default its samples, for a language model its
                tokens.
            scaler: Scales the loss, as `scaler.scale(loss).backward()` would.
            metrics: More means over the same count, for `metrics`.
        """
        self._course.passes.backward(loss, count, scaler, metrics)

    @property
    def number(self) -> int:
        """How many steps were done before this one."""
        if self._course.open is self._step:
            self._number = self._course.keeper.progress.step
        return self._number

    @property
    def loss(self) -> float:
        """After an inner loop: the mean loss of the global batch, the same on all workers."""
        if self._step.loss is None:
            refuse("step.loss and step.metrics are known only after the inner loop")
        return self._step.loss

    @property
    def metrics(self) -> dict[str, float]:
        """After an inner loop: the same for the metrics that `backward` was given."""
        _ = self.loss
        return dict(self._step.metrics)
