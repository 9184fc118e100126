"""What earlier releases have stored must open for ever.

Each folder tests/formats/python-N holds what a supervisor and its job left when they were killed
after the checkpoint of step 7, and the model that the same job reaches undisturbed.
"""

import shutil
import sys
import unittest
from pathlib import Path

from harness import ScriptTest
from safetensors.numpy import load_file

STORED = Path(__file__).resolve().parents[1] / "formats/python-1"


def fill_in(cbor: bytes, marker: str, value: str) -> bytes:
    """Each text that starts with the marker has its length in the byte before it."""
    head, *rests = cbor.split(marker.encode())
    for rest in rests:
        length = head[-1] - len(marker) + len(value.encode())
        head = head[:-2] + b"\x79" + length.to_bytes(2, "big") + value.encode() + rest
    return head


class Formats(ScriptTest):
    def setUp(self) -> None:
        super().setUp()
        shutil.copytree(STORED, self.folder, dirs_exist_ok=True)

    def check_goes_on_from_step_7(self) -> None:
        self.assertEqual([each["step"] for each in self.events("step")], list(range(8, 16)))
        self.assert_model(load_file(STORED / "model.safetensors"))

    def test_a_checkpoint_resumes(self) -> None:
        (self.folder / "train.txt").rename(self.folder / "train.py")
        self.run_job(1, "--resume")
        self.check_goes_on_from_step_7()

    def test_a_supervisor_adopts_the_job_with_its_script(self) -> None:
        values = {
            "@THE FOLDER OF THE STORED JOB@": str(self.folder),
            "@THE PYTHON OF THE STORED JOB@": sys.executable,
            "@THE PACKAGES OF THE STORED JOB@": self.env["PYTHONPATH"],
        }
        record, program = self.folder / "state/jobs/1.json", self.folder / "state/jobs/1.python"
        for marker, value in values.items():
            record.write_text(record.read_text().replace(marker, value))
            program.write_bytes(fill_in(program.read_bytes(), marker, value))
        self.start_cluster("a")
        self.wait_for("the end", lambda: self.events("finished"))
        self.check_goes_on_from_step_7()


if __name__ == "__main__":
    unittest.main()
