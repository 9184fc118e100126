"""The shipped examples, shortened."""

import unittest
from pathlib import Path

from harness import ScriptTest

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "examples/python"


class Examples(ScriptTest):
    def last_scalar(self, name: str) -> float:
        logged = (each["values"] for each in reversed(self.events("scalars")))
        return float(next(each[name] for each in logged if name in each))

    def test_the_classifier_learns_and_keeps_its_best_model(self) -> None:
        words = (str(EXAMPLES / "fashion_mnist.py"), "--epochs=2", "--samples=5000")
        self.assertIn("best.pt has the weights", self.run_job(2, *words))
        self.assertGreater(self.last_scalar("accuracy"), 0.7)
        self.assertTrue((self.folder / "best.pt").exists())

    def test_the_gpt_learns(self) -> None:
        words = (str(EXAMPLES / "gpt.py"), str(ROOT / "README.md"), "--steps=30", "--no-compile")
        self.run_job(2, *words, "--layers=1", "--width=32", "--context=16")
        self.assertLess(self.last_scalar("held_out_loss"), 5)


if __name__ == "__main__":
    unittest.main()
