"""`troupe launch` started on each of several nodes, which here share one machine."""

import functools
import json
import os
import signal
import socket
import subprocess
import unittest
from pathlib import Path

from launching import TELLER, LaunchTest, children_of, is_alive, own_endpoint

HOST, PORT = own_endpoint().split(":")
RESTARTS = "TORCHELASTIC_RESTART_COUNT"


def waiting_connections() -> int:
    listener = f"{socket.inet_aton(HOST)[::-1].hex().upper()}:{int(PORT):04X}"
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
    return next(int(row[4][-8:], 16) for row in rows if (row[1], row[3]) == (listener, "0A"))


def has_ended(pid: int) -> bool:
    return not is_alive(pid)


class Nodes(LaunchTest):
    def setUp(self) -> None:
        super().setUp()
        self.script(TELLER)

    def ranked(self, rank: int, *flags: str) -> subprocess.Popen[str]:
        meeting = [f"--node-rank={rank}", f"--master-addr={HOST}", f"--master-port={PORT}"]
        return self.start("--nnodes=2", *meeting, *flags, "s.py")

    def elastic(self, *flags: str) -> subprocess.Popen[str]:
        meeting = ["--rdzv-backend=c10d", f"--rdzv-endpoint={HOST}:{PORT}"]
        return self.start(*meeting, "--rdzv-conf=last_call_timeout=0", *flags, "s.py")


class Meeting(Nodes):
    def test_uneven_nodes_keep_their_ranks_whichever_comes_first(self) -> None:
        second = self.ranked(1, "--nproc-per-node=1", "--backend=tensorflow")
        self.hear(second, "the connection was refused")
        first = self.ranked(0, "--nproc-per-node=2", "--backend=tensorflow")
        names = ("RANK", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "GROUP_RANK", "GROUP_WORLD_SIZE")
        self.assertEqual(
            ["".join(own) for own in self.seen(0, *names)], ["00202", "11202", "20112"]
        )
        self.assertEqual(len(set(self.seen(0, "MASTER_ADDR", "MASTER_PORT"))), 1)
        config = json.loads(self.seen(0, "TF_CONFIG")[2][0])
        self.assertEqual(len(set(config["cluster"]["worker"])), 3)
        self.assertEqual(self.finish(first, second)[1][0], "attempt 0 of rank 2\n")

    def test_srun_needs_no_flags(self) -> None:
        step = {"JOB_ID": "7", "STEP_ID": "0", "STEP_NUM_TASKS": "3", "NODEID": "0"}
        step |= {"STEP_NODELIST": "lx1", "STEP_TASKS_PER_NODE": "3"}
        self.env |= {f"SLURM_{name}": value for name, value in step.items()}
        tasks = [self.start("s.py", env={"SLURM_PROCID": n, "SLURM_LOCALID": n}) for n in "210"]
        self.assertEqual(
            self.seen(0, "SLURM_PROCID", "LOCAL_RANK", "NODE_RANK"), [(n, n, "0") for n in "012"]
        )
        self.finish(*tasks)

    def test_a_node_that_does_not_fit_is_told_why_and_the_job_waits_on(self) -> None:
        first = self.ranked(0)
        self.hear(first, "waiting for nodes: 1 of 2 have joined")
        self.assertIn("--backend=torch", self.end(self.ranked(1, "--backend=horovod"), 2)[1])
        self.assertIn("the port is in use", self.end(self.ranked(0), 2)[1])
        shared, self.env["TROUPE_HOME"] = self.env["TROUPE_HOME"], str(self.folder / "other")
        self.assertRegex(self.end(self.ranked(1), 2)[1], "no cluster key.*copy cluster.key")
        self.assertFalse((self.folder / "other/cluster.key").exists())
        self.env["TROUPE_HOME"] = shared
        lenient = self.finish(first, self.ranked(1, "--max-restarts=1"))[1][1]
        self.assertIn("the job has --max-restarts=0", lenient)

    def test_watch_and_doctor_show_the_launchers_as_nodes(self) -> None:
        nodes = [self.ranked(0, "--nproc-per-node=2"), self.ranked(1)]
        self.pids(0)
        self.assertRegex(self.troupe("watch", "--once"), r"2 nodes: \S+ \([12] worker")
        checks = json.loads(self.troupe("doctor", "--json"))["checks"]
        self.assertEqual([each["result"] for each in checks if each["node"]], ["ok", "ok"])
        self.assertNotIn("agent", [each["check"] for each in checks])
        self.finish(*nodes)

    def test_a_job_outlasts_the_one_whose_launcher_hosts_their_endpoint(self) -> None:
        self.script("tell(sys.argv[1]); wait_for(sys.argv[1])")
        flags = ["--nnodes=1:2", "--rdzv-backend=c10d", f"--rdzv-endpoint={HOST}:{PORT}"]
        flags += ["--rdzv-conf=last_call_timeout=0"]
        for status in (0, 130):
            host = self.start(*flags, "--rdzv-id=a", "s.py", f"a{status}")
            self.told(f"a{status}")
            guest = self.start(*flags, "--rdzv-id=b", "s.py", f"b{status}")
            self.told(f"b{status}")
            (runner,) = children_of(host.pid)
            if status == 0:
                (self.folder / "a0").touch()
            else:
                host.terminate()
            self.assertIn(f"process {runner} stays", self.end(host, status)[1])
            self.assertEqual(self.status()["jobs"][1]["state"], "training")
            (self.folder / f"b{status}").touch()
            self.end(guest)
            self.wait_until(functools.partial(has_ended, runner))

    def test_waiting_ends_with_a_message_or_a_signal(self) -> None:
        for rank, cause in ((0, "1 of 2 have joined"), (1, f"{HOST}:{PORT}")):
            err = self.end(self.ranked(rank, "--rdzv-conf=join_timeout=0.2"), 1)[1]
            self.assertRegex(err, f"gave up on .* after 200 ms: .*{cause}")
        with socket.create_server((HOST, int(PORT))) as mute:
            waiting = self.ranked(1)
            with mute.accept()[0]:
                waiting.terminate()
                self.assertIn("cancelled by signal 15", self.end(waiting, 130)[1])
        self.assertEqual(os.listdir(self.folder / "tmp"), [])


class Changes(Nodes):
    def test_a_failure_on_one_node_restarts_all_and_then_fails_all(self) -> None:
        nodes = [self.ranked(rank, "--max-restarts=1") for rank in (0, 1)]
        os.kill(self.pids(0)[1], signal.SIGKILL)
        self.assertEqual(self.seen(1, RESTARTS), [("1",), ("1",)])
        self.assertFalse(is_alive(self.pids(0)[0]))
        os.kill(self.pids(1)[0], signal.SIGUSR1)
        for node in nodes:
            self.assertRegex(
                self.end(node, 1)[1],
                r"rank 1 \(pid \d+ on .*signal 9 .*\n.*restart 1 of 1\n.*\n.*rank 0 .*signal 10",
            )

    def test_nodes_join_and_leave_for_free_and_a_lost_one_costs_a_restart(self) -> None:
        flags = ("--nnodes=1:2", "--nproc-per-node=2", "--max-restarts=1")
        host = self.elastic(*flags)
        self.assertEqual(self.seen(0, RESTARTS), [("0",)] * 2)
        second = self.elastic(*flags)
        self.assertEqual(self.seen(1, RESTARTS), [("0",)] * 4)
        second.terminate()
        self.end(second, 130)
        self.assertEqual(self.seen(2, RESTARTS), [("0",)] * 2)

        third = self.elastic(*flags)
        self.assertEqual(len(self.pids(3)), 4)
        spare = self.elastic(*flags)
        self.hear(spare, "waits as a spare")
        third.kill()
        self.assertEqual(self.seen(4, RESTARTS), [("1",)] * 4)
        self.end(third, -9)
        self.assertEqual(list(filter(is_alive, self.pids(3))), [])
        self.troupe("scale", "3")
        self.assertEqual(self.seen(5, "LOCAL_WORLD_SIZE"), [("2",), ("2",), ("1",)])
        self.assertRegex(self.finish(host, spare)[0][1], r"node \S+ was lost\n")

    def test_a_frozen_node_is_given_up_and_stops_its_workers_when_it_wakes(self) -> None:
        (self.folder / "c.ini").write_text("[middleman]\nconnection-timeout = 3s\n")
        flags = ("--nnodes=1:2", "--max-restarts=1", "--config-file=c.ini")
        host = self.elastic(*flags)
        self.pids(0)
        frozen = self.elastic(*flags)
        stranded = self.pids(1)[1]
        runner = children_of(frozen.pid)[0]
        os.kill(runner, signal.SIGSTOP)
        self.assertEqual(self.seen(2, RESTARTS), [("1",)])
        os.kill(runner, signal.SIGCONT)
        self.assertIn("the job has given it up", self.end(frozen, 1)[1])
        self.assertFalse(is_alive(stranded))
        self.assertIn("gave no sign of life for 3 s", self.finish(host)[0][1])

    def test_a_suspended_supervisor_costs_nothing(self) -> None:
        (self.folder / "c.ini").write_text("[middleman]\nconnection-timeout = 2s\n")
        flags = ("--nnodes=2", "--config-file=c.ini")
        host = self.elastic(*flags)
        self.hear(host, "made the cluster key")
        other = self.elastic(*flags)
        pids = self.pids(0)
        runner = children_of(host.pid)[0]
        os.kill(runner, signal.SIGSTOP)
        # The other node's probes queue up at the supervisor's port, one a second.
        self.wait_until(lambda: waiting_connections() >= 3)
        os.kill(runner, signal.SIGCONT)
        self.assertTrue(all(map(is_alive, pids)))
        self.finish(host, other)

    def test_a_lost_node_finds_the_port_again_that_the_workers_had(self) -> None:
        host, lost = (self.ranked(rank, "--max-restarts=1") for rank in (0, 1))
        self.assertEqual(self.seen(0, "MASTER_ADDR", "MASTER_PORT"), [(HOST, PORT)] * 2)
        lost.kill()
        other = self.ranked(1, "--max-restarts=1")
        self.assertEqual(self.seen(1, "MASTER_PORT", RESTARTS), [(PORT, "1")] * 2)
        self.finish(host, other)

    def test_the_job_ends_with_its_host(self) -> None:
        for number, status, message in (
            (signal.SIGTERM, 130, "cancelled by signal 15"),
            (signal.SIGKILL, 1, "lost the supervisor"),
        ):
            host, other = self.ranked(0), self.ranked(1)
            pids = self.pids(0)
            os.kill(children_of(host.pid)[0], number)
            self.end(host, status)
            self.assertIn(message, self.end(other, status)[1])
            self.assertEqual(list(filter(is_alive, pids)), [])
            for file in self.folder.glob("env0.*"):
                file.unlink()


if __name__ == "__main__":
    unittest.main()
