"""`troupe launch` into a running cluster."""

import signal
import subprocess
import unittest
from pathlib import Path

from launching import TELLER, TROUPE, LaunchTest, is_alive

RESTARTS = "TORCHELASTIC_RESTART_COUNT"


class Cluster(LaunchTest):
    def setUp(self) -> None:
        super().setUp()
        self.script(TELLER)
        self.supervisor = self.start("supervisor", "--listen=127.0.0.1:0", launcher=[TROUPE])
        assert self.supervisor.stdout is not None
        self.env["TROUPE_SUPERVISOR"] = self.supervisor.stdout.readline().split()[-1]

    def agent(self, name: str, *flags: str) -> subprocess.Popen[str]:
        # It has neither the user's folder nor the user's Python.
        elsewhere = ["env", "--chdir=/", "--unset=PYTHON_EXEC", TROUPE]
        agent = self.start("agent", f"--name={name}", *flags, launcher=elsewhere)
        self.wait_until(lambda: name in [node["name"] for node in self.status()["nodes"]])
        return agent


class Submitting(Cluster):
    def test_the_users_folder_variables_and_words_arrive_and_output_comes_back(self) -> None:
        self.agent("b")
        self.agent("a")
        self.script(TELLER + "    print('trouble', file=sys.stderr)")
        flags = ("--nnodes=2", "--nproc-per-node=2", "--tee=1:1", "--log-dir=logs")
        job = self.start(*flags, "s.py", "a $b", env={"SECRET": "x=y"})
        expected = (str(self.folder), ["s.py", "a $b"], "x=y", None)
        self.assertEqual(self.seen(0, "folder", "argv", "SECRET", "TROUPE_RUNNER"), [expected] * 4)
        self.assertEqual([w["node"] for w in self.status()["jobs"][0]["workers"]], list("aabb"))
        out, err = self.finish(job)[0]
        self.assertEqual(out.count("attempt"), 4)
        self.assertIn("[default1]:attempt 0 of rank 3\n", out)
        self.assertEqual(err.count("trouble"), 4)
        self.assertIn("[rank 3] trouble\n", self.troupe("logs", "1"))

    def test_gpus_are_reserved_and_each_local_rank_finds_its_own_in_any_order(self) -> None:
        self.agent("a", "--gpus=2,10,0")
        flags = ("--nproc-per-node=3", "--gpus-per-worker=1")
        first = self.start(*flags, "s.py")
        self.assertEqual(self.seen(0, "CUDA_VISIBLE_DEVICES"), [("0,2,10",)] * 3)
        gpus = [worker["gpus"] for worker in self.status()["jobs"][0]["workers"]]
        self.assertEqual(gpus, [[0], [2], [10]])
        self.assertIn("has GPUs for 3 workers at most", self.troupe("scale", "4", status=2))
        second = self.start(*flags, "--own-gpus-only", "s.py")
        self.hear(second, "it needs 1 more with 3 GPU free, and the cluster has 0")
        self.finish(first, second)
        self.assertEqual(self.seen(0, "CUDA_VISIBLE_DEVICES"), [("0",), ("2",), ("10",)])
        self.assertEqual(self.status()["nodes"][0]["free_gpus"], 3)
        self.assertIn("3 workers", self.launch("--nproc-per-node=gpu", "s.py")[1])

    def test_what_a_node_cannot_run_is_bad_input(self) -> None:
        self.agent("a")
        self.assertRegex(
            self.launch("gone.py", status=2)[1], "node a .*cannot read the script gone"
        )
        self.env["TROUPE_HOME"] = str(self.folder / "other")
        self.assertIn("copy cluster.key", self.launch("s.py", status=2)[1])

    def test_the_console_launches_and_waits(self) -> None:
        self.agent("a")
        self.finish()
        lines = "launch --nproc-per-node 2 s.py\nwait\nlogs 1\n"
        out = subprocess.check_output(
            [TROUPE, "console"], input=lines, text=True, cwd=self.folder, env=self.env
        )
        for line in ("job 1: 2 workers on 1 node", "job 1 completed", "[rank 1] attempt 0"):
            self.assertIn(line, out)


class Changes(Cluster):
    def test_a_detached_job_grows_scales_and_outlives_a_node(self) -> None:
        self.agent("a")
        flags = ["--nnodes=1:2", "--nproc-per-node=2", "--rdzv-conf=last_call_timeout=0"]
        self.assertEqual(self.launch("--detach", "--max-restarts=1", *flags, "s.py")[0], "1\n")
        self.assertEqual(len(self.pids(0)), 2)
        leaving = self.agent("b")
        self.assertEqual(len(self.pids(1)), 4)
        leaving.terminate()
        self.assertEqual(self.seen(2, RESTARTS), [("0",)] * 2)
        self.end(leaving)

        dying = self.agent("c")
        pids = self.pids(3)
        dying.kill()
        self.assertEqual(self.seen(4, RESTARTS), [("1",)] * 2)
        self.wait_until(lambda: not any(map(is_alive, pids)))
        self.troupe("scale", "1")
        self.assertEqual(len(self.pids(5)), 1)
        self.agent("d")
        self.troupe("scale", "3")
        self.assertEqual(self.seen(6, "NODE_RANK"), [("0",), ("0",), ("1",)])
        self.troupe("cancel")
        self.assertEqual(list(filter(is_alive, self.pids(6))), [])
        self.assertEqual([node["busy_workers"] for node in self.status()["nodes"]], [0, 0])

    def test_signals_are_passed_on_and_the_job_ends_with_its_submitter(self) -> None:
        self.agent("a")
        self.agent("b")
        self.script("    signal.signal(signal.SIGUSR1, lambda *_: tell('usr1'))" + TELLER)
        for job, number, status in ((1, signal.SIGINT, 130), (2, signal.SIGKILL, -9)):
            submitter = self.start("--nnodes=2", "--max-restarts=3", "s.py")
            pids = self.pids(0)
            self.hear(submitter, "submitted")
            submitter.send_signal(signal.SIGUSR1)
            self.told("usr1", 0)
            self.told("usr1", 1)
            submitter.send_signal(number)
            self.end(submitter, status)
            self.troupe("wait", str(job), status=130)
            self.assertEqual(list(filter(is_alive, pids)), [])
            for file in self.folder.glob("*.[01]"):
                file.unlink()

    def test_the_job_ends_with_its_supervisor(self) -> None:
        self.agent("a")
        job = self.start("s.py")
        (pid,) = self.pids(0)
        self.supervisor.kill()
        self.assertIn("lost the supervisor", self.end(job, 1)[1])
        self.wait_until(lambda: not is_alive(pid))


class Floods(Cluster):
    def test_a_slow_submitter_loses_no_byte(self) -> None:
        self.agent("a")
        self.script("tell('pid', os.getpid())\nfor n in range(3000): print(n, 'x' * 9999)")
        job = self.start("s.py")
        waits_in = Path(f"/proc/{self.told('pid')}/wchan")
        self.wait_until(lambda: "pipe_write" in waits_in.read_text())
        self.assertTrue(self.end(job)[0] == "".join(f"{n} {'x' * 9999}\n" for n in range(3000)))

    def test_a_flood_drowns_neither_the_agent_nor_another_ranks_lines(self) -> None:
        self.agent("a")
        self.script("""
            print("hello")
            while rank == 0:
                print("x" * 9999)
            wait_for("never")
        """)
        self.launch("--detach", "--nproc-per-node=2", "s.py")
        self.wait_until(lambda: "some output is left out" in self.troupe("logs", "--rank=0"))
        self.wait_until(lambda: self.troupe("logs", "--rank=1") == "hello\n")
        self.assertLess(len(self.troupe("logs")), 5 << 20)
        self.assertFalse(self.status()["nodes"][0]["silent"])
        self.assertIn("cancelled", self.troupe("cancel"))


if __name__ == "__main__":
    unittest.main()
