"""The page for Prometheus and the files for TensorBoard, as their own tools read them."""

import os
import re
import shutil
import signal
import struct
import subprocess
import sys
import unittest
from pathlib import Path

from launching import TROUPE
from operating import ODD, OperatorTest, fetch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


def listening(pid: int) -> set[str]:
    """The local addresses of a process's listening sockets, as /proc spells them."""
    own = {os.path.realpath(link).rpartition("/")[2] for link in Path(f"/proc/{pid}/fd").iterdir()}
    tables = Path(f"/proc/{pid}/net").glob("tcp*")
    rows = [line.split() for table in tables for line in table.read_text().splitlines()]
    return {row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in own}


def as_float32(number: float) -> float:
    return float(struct.unpack("f", struct.pack("f", number))[0])


class Page(OperatorTest):
    def test_it_is_off_by_default_and_on_loopback_unless_a_host_is_named(self) -> None:
        (self.folder / "cluster.ini").write_text("[supervisor]\nmetrics = 127.0.0.2:0\n")
        for flags, hosts in (
            ((), ["0100007F"]),
            (("--metrics=0",), ["0100007F", "0100007F"]),
            (("--config-file=cluster.ini",), ["0100007F", "0200007F"]),
        ):
            supervisor = self.supervisor(*flags)
            self.assertCountEqual([each[:-5] for each in listening(supervisor.pid)], hosts)

    def test_it_can_only_be_read_and_a_bad_address_is_bad_input(self) -> None:
        self.supervisor("--metrics=0")
        address = self.status()["metrics"]
        self.assertEqual(fetch(address, method="HEAD"), (200, ""))
        self.assertEqual(fetch(address, method="POST")[0], 405)
        self.assertEqual(fetch(address, "/")[0], 404)
        for value, cause in ((address, "in use"), ("70000", "65535"), ("many", "65535")):
            words = ("supervisor", "--listen=127.0.0.1:0", f"--metrics={value}")
            self.assertRegex(self.troupe(*words, status=2), f"metrics.*{cause}")
        self.assertIn("runs already", self.troupe("console", "--metrics=0", status=2))

    def test_a_hosting_run_serves_its_jobs_figures(self) -> None:
        run = self.start("run", "job.ini", "--out=out", "--metrics=0", launcher=[TROUPE])
        self.hear(run, "/metrics\n")
        address = self.status()["metrics"]
        self.wait_until(lambda: fetch(address)[1].count("troupe_rank_resident_bytes{") == 2)
        before = self.job_when(lambda job: job["step"] > 0)
        os.kill(before["workers"][0]["pid"], signal.SIGKILL)
        self.wait_until(
            lambda: 'troupe_job_lost_workers_total{job_id="1"} 1\n' in fetch(address)[1]
        )
        self.troupe("checkpoint")
        step = self.events("checkpoint")[0]["step"]
        page = fetch(address)[1]
        self.assertIn(f'troupe_job_checkpoint_step{{job_id="1"}} {step}\n', page)
        self.assertIn('troupe_job_info{job_id="1",model="tangled"} 1\n', page)


class Promtool(OperatorTest):
    def test_it_accepts_the_page_with_odd_names_and_a_loss_that_is_no_number(self) -> None:
        self.supervisor("--metrics=0")
        self.agent(ODD)
        self.order("report", ODD)
        self.submit("--set=job.max-skipped=1000000")
        self.job_when(lambda job: job["history"]["scalars"])
        self.order("nan")
        self.script("wait_for('done')", ODD + ".py")
        self.launch("--detach", ODD + ".py")
        address = self.status()["metrics"]
        wanted = (r"^troupe_job_loss\S+ NaN", "^troupe_rank_slow", "^troupe_job_restarts_total")
        self.wait_until(lambda: all(re.search(each, fetch(address)[1], re.M) for each in wanted))
        check = subprocess.run(
            ["promtool", "check", "metrics"], input=fetch(address)[1].encode(), capture_output=True
        )
        self.assertEqual((check.returncode, check.stdout + check.stderr), (0, b""))


class Plots(OperatorTest):
    def plotted(self, tag: str) -> list[tuple[int, float]]:
        reader = EventAccumulator(str(self.folder / "out" / "tensorboard"), {"scalars": 0})
        return [(point.step, point.value) for point in reader.Reload().Scalars(tag)]

    def logged(self, kind: str, field: str) -> list[tuple[int, float]]:
        """Of a step that was run again, the last."""
        return sorted({each["step"]: as_float32(each[field]) for each in self.events(kind)}.items())

    def test_tensorboard_gives_back_the_logged_losses_and_the_users_scalars(self) -> None:
        self.order("report", "mine/step")
        out = self.troupe(
            "run", "job.ini", "--out=out", "--set=job.steps=40", "--set=job.eval-every=15"
        )
        self.assertNotRegex(out, "[\x1b\r]")
        self.assertEqual([step for step, _ in self.plotted("train/loss")], [1, 10, 20, 30, 40])
        self.assertEqual(self.plotted("train/loss"), self.logged("step", "loss"))
        scores = self.logged("scored", "accuracy") + self.logged("evaluated", "accuracy")
        self.assertEqual([step for step, _ in scores], [15, 30, 40])
        self.assertEqual(self.plotted("test/accuracy"), scores)
        # The model reports how many steps came before, so this is the mean since the last point.
        means = [(1, 0), (10, 5), (20, 14.5), (30, 24.5), (40, 34.5)]
        self.assertEqual(self.plotted("mine/step"), means)
        scalars = self.events("scalars")
        self.assertEqual([(each["step"], each["values"]["mine/step"]) for each in scalars], means)

    def test_steps_that_are_run_again_after_a_resume_are_plotted_once(self) -> None:
        words = ("run", "job.ini", "--out=out", "--resume", "--set=job.steps=60")
        self.order("hold-at-45")
        run = self.start(*words, "--set=job.checkpoint-every=25", launcher=[TROUPE])
        self.wait_until_fired("hold-at-45")
        self.wait_until(lambda: self.events("checkpoint") and len(self.events("step")) == 5)
        self.job_when(lambda job: job["step"] == 45)
        run.kill()
        run.wait()
        (self.folder / "faults" / "hold-at-45").unlink()
        self.troupe(*words)
        self.assertEqual([each["step"] for each in self.events("step")].count(40), 2)
        self.assertEqual(self.plotted("train/loss"), self.logged("step", "loss"))


if __name__ == "__main__":
    if "Promtool" in sys.argv and not shutil.which("promtool"):
        sys.exit(print("SKIPPED: promtool's check of /metrics; TROUPE_PROMTOOL=ON installs it"))
    unittest.main()
