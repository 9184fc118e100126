"""`troupe watch` through a pseudo-terminal, and what it and `status` say is wrong with a job."""

import json
import os
import re
import shlex
import signal
import unittest

from launching import is_alive
from operating import JOB, OperatorTest
from terminal import CTRL_C

COLOUR = rb"\x1b\[[0-9;]*m"
TIMES = r"( +[\d.]+ m?s){3}"


class Watching(OperatorTest):
    def setUp(self) -> None:
        super().setUp()
        self.head = self.supervisor()
        self.agent("a")

    def test_one_screen_has_the_ranks_the_loss_and_the_cause_and_cost_of_a_change(self) -> None:
        watch = self.on_terminal("watch")
        watch.see("^no job")
        pids = [worker["pid"] for worker in self.submit("--out=out")["workers"]]
        watch.see(r"^1 node: a \(2 workers\)$")
        for rank, pid in enumerate(pids):
            watch.see(rf"^{rank} +{pid} +a +training +[1-9]\d*{TIMES} +[\d.]+ [MG]B$")
        watch.see(r"loss [\d.]+ +[\d,]+ samples/s +.* left$")
        watch.see(r"^useful steps [\d.]+% of")
        watch.see(r"^LOSS, steps \d+ to \d+.*\n +[\d.]+ .*[▁-█]")

        os.kill(pids[0], signal.SIGKILL)
        cost = watch.see(r"^[\d:]{8} +\d+ +[12] +(\d+) ms +.*rank 0 .*signal 9\s+\(Killed\)")[1]
        change = self.status()["jobs"][0]["history"]["changes"][0]
        self.assertEqual(int(cost), int(change["cost_ms"]))
        self.assertGreater(change["cost_ms"], self.events("resumed")[1]["pause_ms"] - 0.1)

        for columns, rows in ((132, 40), (60, 12), (80, 24)):
            watch.resize(columns, rows)
            watch.see(rf"\Ajob 1 \(tangled\).*(\n.*){{{rows - 2}}}\nq leaves.*\Z")
        self.troupe("cancel")
        watch.see(r"\Ajob 1 \(tangled\) +cancelled")
        self.assertRegex(watch.received, COLOUR)

    def test_the_terminal_is_restored_however_it_ends_and_no_color_is_honoured(self) -> None:
        for ending, status in (("q", 0), (CTRL_C, 130), (signal.SIGTERM, 130)):
            watch = self.on_terminal("watch", env={"NO_COLOR": "1"})
            watch.see("^q leaves")
            self.assertFalse(watch.is_as_it_was())
            if isinstance(ending, str):
                watch.type(ending)
            else:
                watch.process.send_signal(ending)
            self.assertEqual(watch.end(), status)
            self.assertTrue(watch.is_as_it_was())
            self.assertNotRegex(watch.received, COLOUR)

    def test_a_frozen_or_dead_supervisor_is_named_and_holds_up_no_key(self) -> None:
        watch = self.on_terminal("watch")
        watch.see("^no job")
        self.head.send_signal(signal.SIGSTOP)
        watch.see(r"\Athe supervisor (does not answer|is gone); this is how things stood")
        watch.type("q")
        self.assertEqual(watch.end(), 0)

    def test_a_slow_rank_is_flagged_and_comes_first_when_not_all_fit(self) -> None:
        self.order("slow-data-2")
        self.submit("--set=job.balance=false", workers=3)
        watch = self.on_terminal("watch", columns=200, rows=11)
        watch.see(r"^rank 2 on node a takes [\d.]+ times as long as the others, mostly to load")
        watch.see(r"^RANK .*\n2 +\d+ +a +slow [\d.]+x .*\nand 2 more")
        watch.see("^try: .*troupe drain 1 2")
        first, _, slow = (each["vitals"] for each in self.status()["jobs"][0]["workers"])
        self.assertTrue(slow["slow"])
        self.assertGreaterEqual(slow["data_seconds"], 0.05)
        self.assertGreaterEqual(first["compute_seconds"], 0.005)
        self.assertGreater(first["waiting_seconds"], first["data_seconds"])

    def test_a_stuck_rank_is_named_and_the_offered_command_mends_the_job(self) -> None:
        stuck = self.submit("--out=out", "--set=job.log-every=1")["workers"][1]["pid"]
        self.job_when(lambda job: job["step"] > 4)  # The first steps may compile.
        self.order("sleep-1")
        self.wait_until_fired("sleep-1")
        watch = self.on_terminal("watch")
        watch.see(rf"^1 +{stuck} +a +stuck ")
        watch.see(r"^training, but no step for \d+ s: rank 1 on node a is still computing")
        said = self.job_when(lambda job: "the other ranks wait" in job["reason"])
        text = self.troupe("status", "1")
        self.assertIn("rank 1 on node a is still computing, and the other ranks wait\n", text)
        offer = re.search(r"^try +(.*)  \(", text, re.M)
        assert offer
        command = shlex.split(offer[1])
        self.end(self.start(launcher=command))
        self.job_when(lambda job: job["step"] > said["step"] and job["world_size"] == 2)
        self.assertFalse(is_alive(stuck))
        steps = [event["step"] for event in self.events("step")]
        self.assertEqual(steps, list(range(1, len(steps) + 1)))
        change = self.status()["jobs"][0]["history"]["changes"][0]
        self.assertIn("was killed on request", change["cause"])
        self.assertNotIn("lost", change["cause"])
        self.assertGreaterEqual(change["cost_ms"], 1000 * said["history"]["stalled_seconds"])

    def test_the_last_holder_is_replaced_only_by_force(self) -> None:
        pid = self.submit(workers=1)["workers"][0]["pid"]
        self.assertIn("has no rank 1", self.troupe("replace", "1", "1", status=2))
        self.assertIn("--force", self.troupe("replace", "1", "0", status=2))
        self.assertTrue(is_alive(pid))
        self.troupe("replace", "1", "0", "--force")
        job = self.job_when(lambda job: job["history"]["changes"])
        self.assertRegex(job["history"]["changes"][0]["cause"], r"on request.*steps? w\w+ lost")
        self.assertFalse(is_alive(pid))

    def test_the_last_holder_of_a_part_is_replaced_only_by_force(self) -> None:
        whole = self.submit(workers=1)
        self.assertIsNone(whole["workers"][0]["part"])
        self.troupe("cancel")
        (self.folder / "job.ini").write_text(JOB.replace("type = float32", ""))
        split = self.submit("--set=job.model=splittable", "--set=job.tensor-parallel=2")
        self.assertEqual([worker["part"] for worker in split["workers"]], [0, 1])
        self.assertRegex(self.troupe("replace", "2", "1", status=2), "that part.*--force")
        self.assertTrue(is_alive(split["workers"][1]["pid"]))

    def test_without_a_terminal_it_prints_plain_lines_or_json_once(self) -> None:
        self.troupe("run", "job.ini", "--detach", "--set=job.cpus=1000")
        self.job_when(lambda job: "CPU" in job["reason"])
        text = self.troupe("watch")
        self.assertRegex(text, r"\Ajob 1 \(tangled\) +starting .*\nstarting: 0 of 2 workers")
        self.assertIn(f"agent --supervisor {self.address}", text)
        self.assertNotIn("\x1b", text)
        self.assertEqual(json.loads(self.troupe("watch", "1", "--json"))["state"], "starting")
        self.assertIn("no job 7", self.troupe("watch", "7", status=2))


if __name__ == "__main__":
    unittest.main()
