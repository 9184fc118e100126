"""`troupe doctor` on machines that are well, and on some that are not."""

import json
import shutil
import sys
import unittest

from launching import TROUPE, isolate
from operating import OperatorTest


class DoctorTest(OperatorTest):
    def failures(self) -> dict[tuple[str, str | None], str]:
        """What was found, by check and node."""
        report = json.loads(self.end(self.start("doctor", "--json", launcher=[TROUPE]), 1)[0])
        self.assertFalse(report["ok"])
        failed = [each for each in report["checks"] if each["result"] == "failed"]
        return {(each["check"], each["node"]): each["detail"] for each in failed}


class OneMachine(DoctorTest):
    def test_a_healthy_cluster_passes_every_check(self) -> None:
        self.supervisor()
        self.agent("a")
        self.agent("b")
        text = self.troupe("doctor")
        for check in ("build", "libtorch", "gpus", "key", "supervisor"):
            self.assertRegex(text, rf"\nok +{check} +here ")
        for check in ("build", "libtorch", "gpus", "network"):
            self.assertRegex(text, rf"\nok +{check} +2 nodes ")
        self.assertTrue(text.endswith("No check failed.\n"))

    def test_a_key_that_others_can_read_or_that_is_the_wrong_one_comes_with_its_cure(self) -> None:
        self.supervisor()
        key = self.folder / "home" / "cluster.key"
        key.chmod(0o644)
        self.assertIn("chmod 600", self.failures()["key", None])
        self.env["TROUPE_HOME"] = str(self.folder / "other")
        self.assertIn("copy cluster.key", self.failures()["supervisor", None])

    def test_a_node_without_the_worker_program_or_a_usable_gpu_is_named(self) -> None:
        self.supervisor()
        self.agent("bare", program=[shutil.copy(TROUPE, str(self.folder / "tmp"))])
        self.agent("boastful", "--gpus=1023")
        failures = self.failures()
        self.assertIn("build or install troupe again", failures["build", "bare"])
        self.assertEqual({node for _, node in failures}, {"bare", "boastful"})


class TwoMachines(DoctorTest):
    def test_a_node_that_another_cannot_reach_is_named_with_the_cure(self) -> None:
        there = self.second_host()
        self.supervisor(listen="10.77.0.1:0")
        self.agent("near", "--address=127.0.0.1")
        self.agent("far", program=[*there, TROUPE])
        failures = self.failures()
        self.assertEqual(list(failures), [("network", "far")])
        self.assertRegex(failures["network", "far"], "cannot reach node near .* an --address")


if __name__ == "__main__":
    if "TwoMachines" in sys.argv:
        isolate("the doctor's check of a network")
    unittest.main()
