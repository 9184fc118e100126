"""`troupe launch` with scripts that need no framework."""

import json
import os
import pty
import signal
import socket
import subprocess
import textwrap
import unittest
from pathlib import Path

from launching import LAUNCH, TELLER, LaunchTest, children_of, is_alive

SPAWNER = """
    children = [subprocess.Popen(["sleep", "1000"], start_new_session=own).pid for own in (0, 1)]
    tell("pids", [os.getpid(), *children])
"""


class Flags(LaunchTest):
    def test_spellings_and_defaults_are_torchruns_and_arguments_stay_as_they_are(self) -> None:
        self.script("tell('seen', [sys.argv, os.environ['WORLD_SIZE'], os.environ['ROLE_NAME']])")
        self.env |= {"PET_ROLE": "miner", "PET_NPROC_PER_NODE": "7"}
        arguments = ["a b", "$HOME", "'\"", "", "--help", "--", "--nnodes=9"]
        for flag in (["--nproc_per_node=2"], ["--nproc-per-node", "2"], ["--nproc", "2"]):
            self.launch(*flag, "s.py", *arguments)
            self.assertEqual(self.told("seen", 1), [["s.py", *arguments], "2", "miner"])
            (self.folder / "seen.1").unlink()
        self.assertEqual(os.listdir(self.folder / "tmp"), [])

    def test_a_module_or_a_program_can_be_the_script(self) -> None:
        self.script("print(__spec__.name)")
        self.assertEqual(self.launch("-m", "s")[0], "s\n")
        self.assertEqual(self.launch("--no_python", "printenv", "LOCAL_RANK")[0], "0\n")

    def test_a_home_that_cannot_be_written_is_no_bar(self) -> None:
        self.script("print('ran')")
        self.env["TROUPE_HOME"] = str(self.folder / "s.py/home")
        self.assertEqual(self.launch("s.py")[0], "ran\n")

    def test_what_has_no_effect_is_named_and_stops_nothing(self) -> None:
        flags = "--numa-binding=node --rdzv-conf=join_timout=5 --signals-to-handle=SIGFOO"
        out, err = self.launch(*flags.split(), "--rdzv-backend=etcd", "--no-python", "echo", "ran")
        self.assertEqual(out, "ran\n")
        for remark in ("--numa-binding=node has no", 'did you mean "join_timeout"', '"SIGFOO"'):
            self.assertIn(remark, err)

    def test_torch_counts_the_devices_of_other_makers(self) -> None:
        (self.folder / "torch.py").write_text("class xpu: device_count = lambda: 3")
        out = self.launch("--nproc-per-node=xpu", "--no-python", "printenv", "WORLD_SIZE")[0]
        self.assertEqual(out, "3\n" * 3)
        self.assertIn("a kind of device", self.launch("--nproc-per-node=foo", "s.py", status=2)[1])

    def test_what_cannot_be_honoured_is_refused_by_name_and_runs_nothing(self) -> None:
        self.script("tell('ran')")
        with socket.create_server(("127.0.0.1", 0)) as busy:
            for words, cause in {
                "": "SCRIPT is missing",
                "gone.py": "cannot read the script gone.py",
                "--no-python ./s.py": "must be an executable file",
                "--no-python -m s": "exclude each other",
                "--nproc-per-node=0 s.py": "--nproc-per-node must be",
                "--nproc-per-node=gpu s.py": "--nproc-per-node is gpu, but",
                "--nnodes=3:2 s.py": "MIN at most MAX",
                "--nnodes=2 --node-rank=2 s.py": "--node-rank must be",
                "--nnodes=2 --standalone s.py": "--standalone runs on one node",
                "--rdzv-conf=timeout s.py": "KEY=VALUE",
                "--rdzv-conf=timeout=soon s.py": "timeout must be",
                "--nnodes=2 --rdzv-backend=etcd s.py": "must be static or c10d",
                "--nnodes=2 --rdzv-backend=c10d --rdzv-conf=store_type=file s.py": "needs a file",
                "--nproc-per-node=2 --virtual-local-rank s.py": "needs 2 GPUs",
                "--supervisor=127.0.0.1:1 --node-rank=0 s.py": "--node-rank has no use",
                "--detach s.py": "--detach needs a running cluster",
                "--backend=jax s.py": "--backend must be",
                "--init-method=file:// s.py": "--init-method must be",
                "--gpus-per-worker=1 s.py": "no GPU is visible",
                "--own-gpus-only s.py": "needs --gpus-per-worker",
                "--max-restats=1 s.py": 'did you mean "--max-restarts"',
                "--max-restarts --standby s.py": "--max-restarts needs a value",
                "--start-method=clone s.py": "--start-method must be",
                "-t 4 s.py": "--tee must be",
                "--standby --no-python true": "--standby needs a Python source",
                "--log-dir=s.py/logs s.py": "cannot make a folder for logs",
                f"--master-port={busy.getsockname()[1]} s.py": "cannot listen on",
            }.items():
                self.assertIn(cause, self.launch(*words.split(), status=2)[1])
        self.env["PYTHON_EXEC"] = "python-9"
        self.assertIn('no program "python-9"', self.launch("s.py", status=2)[1])
        self.assertFalse((self.folder / "ran.0").exists())


class Endings(LaunchTest):
    def test_a_failure_is_reported_with_its_rank_and_last_lines(self) -> None:
        self.script("""
            if rank == 2:
                with open(os.environ["TORCHELASTIC_ERROR_FILE"], "w") as file:
                    json.dump({"message": {"message": "ValueError: the cause"}}, file)
                tell("recorded")
            if rank == 1:
                wait_for("recorded.2")
                print("\\n".join(f"line {n}" for n in range(99)), "\\x1b", file=sys.stderr)
                sys.exit(3)
            wait_for("never")
        """)
        err = self.launch("--nproc-per-node=3", "--redirects=2", "s.py", status=1)[1]
        self.assertRegex(err, r"rank 1 \(pid \d+\) failed first: it exited with status 3\n")
        self.assertIn("| line 98", err)
        self.assertIn("rank 2 has recorded: ValueError: the cause", err)
        self.assertNotIn("line 80", err)
        self.assertNotIn("\x1b", err)

    def test_a_restart_first_ends_all_that_the_last_attempt_started(self) -> None:
        self.script(f"""
    if restarts == 1:
        tell("again")
        wait_for("done")
        sys.exit()
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    {SPAWNER}
    wait_for("never")
        """)
        job = self.start("--nproc-per-node=2", "--max-restarts=1", "--shutdown-timeout=0.2", "s.py")
        pids = self.told("pids", 0) + self.told("pids", 1)
        os.kill(pids[3], signal.SIGKILL)
        self.told("again")
        self.assertEqual(list(filter(is_alive, pids)), [])
        (self.folder / "done").touch()
        self.assertIn(f"rank 1 (pid {pids[3]}) failed first: it was killed", self.end(job)[1])

    def test_the_log_folder_has_the_jobs_events(self) -> None:
        self.script("sys.exit(3 if os.environ['TORCHELASTIC_RESTART_COUNT'] == '0' else 0)")
        self.launch("--max-restarts=1", "--log-dir=logs", "s.py")
        (file,) = self.folder.glob("logs/*/events.jsonl")
        events = [json.loads(line) for line in file.read_text().splitlines()]
        self.assertEqual([each["restarts"] for each in events if each["event"] == "ranked"], [0, 1])
        self.assertTrue(any("status 3" in each.get("message", "") for each in events))
        self.assertEqual((events[-1]["event"], events[-1]["state"]), ("finished", "completed"))

    def test_a_script_behind_a_shell_has_its_grace_period(self) -> None:
        self.script("""
            shell = os.getppid()
            def save(number, frame):
                while os.getppid() == shell:
                    time.sleep(0.01)
                tell("saving")
                wait_for("done")
                sys.exit(tell("saved"))
            signal.signal(signal.SIGTERM, save)
            tell("ready")
            wait_for("never")
        """)
        job = self.start("--no-python", "sh", "-c", "$PYTHON_EXEC s.py; true")
        self.told("ready")
        job.terminate()
        self.told("saving")
        self.assertEqual(self.status()["jobs"][0]["state"], "stopping")
        (self.folder / "done").touch()
        self.end(job, 130)
        self.assertTrue((self.folder / "saved.0").exists())

    def test_a_scripts_helpers_get_its_signal_only_after_it_has_ended(self) -> None:
        self.script("""
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
            script = os.getpid()
            if os.fork() == 0:
                tell("ready")
                signal.sigwait([signal.SIGTERM])
                sys.exit(tell("orphaned", os.getppid() != script))
            signal.sigwait([signal.SIGTERM])
            tell("saving")
            wait_for("done")
        """)
        # This shell waits for the script, and passes nothing on.
        for words in (["s.py"], ["--no-python", "sh", "-c", "trap : TERM; $PYTHON_EXEC s.py; :"]):
            job = self.start("--shutdown-timeout=10min", *words)
            self.told("ready")
            job.terminate()
            self.told("saving")
            self.assertEqual(self.job()["state"], "stopping")
            (self.folder / "done").touch()
            self.end(job, 130)
            self.assertTrue(self.told("orphaned"))
            for name in ("ready.0", "saving.0", "orphaned.0", "done"):
                (self.folder / name).unlink()

    def test_any_signal_that_is_listed_ends_the_job(self) -> None:
        self.script(TELLER)
        job = self.start("--signals-to-handle=SIGTERM,SIGALRM", "s.py")
        self.pids(0)
        job.send_signal(signal.SIGALRM)
        self.assertIn("cancelled by signal 14", self.end(job, 130)[1])

    def test_a_failure_is_told_while_a_peer_still_holds_the_restart_up(self) -> None:
        self.script("""
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            tell("ready")
            wait_for("done" if rank == 1 else "ready.1")
            sys.exit(3)
        """)
        job = self.start("--nproc-per-node=2", "--shutdown-timeout=10min", "s.py")
        self.hear(job, "exited with status 3; the other workers have up to")
        self.assertIn("rank 0", self.status()["jobs"][0]["reason"])
        (self.folder / "done").touch()
        self.end(job, 1)

    def test_restarts_run_out(self) -> None:
        self.script("print(restarts); sys.exit(1)")
        self.assertEqual(self.launch("--max-restarts=2", "s.py", status=1)[0], "0\n1\n2\n")

    def test_nothing_outlives_a_cancel_or_either_process_of_the_launcher(self) -> None:
        self.script(SPAWNER + "    wait_for('never')")
        for runner, number, status in (
            (False, signal.SIGINT, 130),
            (False, signal.SIGKILL, -9),
            (True, signal.SIGKILL, 1),
        ):
            job = self.start("--max-restarts=5", "s.py")
            pids = self.told("pids")
            self.assertTrue(all(map(is_alive, pids)))
            os.kill(children_of(job.pid)[0] if runner else job.pid, number)
            self.end(job, status)
            self.assertEqual(list(filter(is_alive, pids)), [])
            (self.folder / "pids.0").unlink()

    def test_signals_reach_every_worker_and_only_some_end_the_job(self) -> None:
        self.script("""
            def note(number, frame):
                tell(signal.Signals(number).name)
            for number in (signal.SIGUSR1, signal.SIGUSR2, signal.SIGTERM):
                signal.signal(number, note)
            tell("ready")
            wait_for("done")
        """)
        job = self.start("--nproc-per-node=2", "--shutdown-timeout=10min", "s.py")
        for name in ("ready", "SIGUSR1", "SIGUSR2", "SIGTERM"):
            if name != "ready":
                job.send_signal(signal.Signals[name])
            self.told(name, 0)
            self.told(name, 1)
        (self.folder / "done").touch()
        self.assertIn("cancelled by signal 15", self.end(job, 130)[1])


class Commands(LaunchTest):
    def test_status_logs_scale_and_cancel_reach_a_launch_on_one_machine(self) -> None:
        self.script(TELLER)
        job = self.start("--nproc-per-node=2", "s.py")
        first = self.pids(0)
        self.wait_until(lambda: [w["pid"] for w in self.status()["jobs"][0]["workers"]] == first)
        self.wait_until(lambda: self.troupe("logs", "--rank=1") == "attempt 0 of rank 1\n")
        self.assertIn("saves its own checkpoints", self.troupe("checkpoint", status=2))

        self.troupe("scale", "3")
        self.assertEqual(self.seen(1, "WORLD_SIZE", "TORCHELASTIC_RESTART_COUNT"), [("3", "0")] * 3)
        self.assertEqual(list(filter(is_alive, first)), [])
        follower = self.start("logs", "-f", launcher=LAUNCH[:1])
        assert follower.stdout is not None
        self.assertIn("[rank 2] attempt 1 of rank 2\n", follower.stdout)
        self.assertIn("job 1 was cancelled", self.troupe("cancel"))
        self.assertEqual(list(filter(is_alive, self.pids(1))), [])
        self.assertIn("cancelled on request", self.end(job, 130)[1])
        self.end(follower)

    def test_a_size_that_the_script_rejects_is_given_up(self) -> None:
        self.script("    assert os.environ['WORLD_SIZE'] != '3', 'uneven batch'" + TELLER)
        job = self.start("--nproc-per-node=2", "s.py")
        self.pids(0)
        self.troupe("scale", "3")
        self.assertEqual(self.seen(2, "TORCHELASTIC_RESTART_COUNT"), [("0",)] * 2)
        self.assertEqual(self.job()["wanted_workers"], 2)
        self.assertRegex(self.finish(job)[0][1], "uneven batch\n.*fails with 3 workers; going back")

    def test_a_frozen_worker_is_restarted_and_can_be_replaced(self) -> None:
        (self.folder / "c.ini").write_text("[middleman]\nconnection-timeout = 2s\n")
        self.env["PET_RDZV_CONF"] = "keep_alive_interval=1,keep_alive_max_attempt=3"
        self.script(TELLER)
        job = self.start("--nproc-per-node=2", "--max-restarts=1", "--config-file=c.ini", "s.py")
        os.kill(self.pids(0)[1], signal.SIGSTOP)
        self.assertEqual(self.seen(1, "TORCHELASTIC_RESTART_COUNT"), [("1",)] * 2)
        self.assertFalse(is_alive(self.pids(0)[1]))

        os.kill(self.pids(1)[0], signal.SIGSTOP)
        self.wait_until(lambda: self.job()["workers"][0]["state"] == "frozen")
        self.assertRegex(
            self.troupe("status"), r"(?s)paused .* rank 0 .* frozen.* replace 1 0 .*NO OUTPUT FOR"
        )
        self.assertIn("has no rank 2", self.troupe("replace", "2", status=2))
        self.troupe("replace", "0")
        self.assertEqual(self.seen(2, "TORCHELASTIC_RESTART_COUNT"), [("1",)] * 2)
        self.assertRegex(self.finish(job)[0][1], "rank 1 on node .* was frozen for 3 s")

    def test_status_tells_for_how_long_each_rank_has_been_quiet(self) -> None:
        self.script("""
            tell("ready")
            while not os.path.exists("done"):
                print("." * rank, end="")
                time.sleep(0.05)
        """)
        job = self.start("--nproc-per-node=2", "s.py")
        self.told("ready", 1)

        def only_the_first_is_quiet() -> bool:
            quiet, loud = (each["quiet_seconds"] for each in self.job()["workers"])
            return bool(quiet > loud + 0.5)

        self.wait_until(only_the_first_is_quiet)
        self.finish(job)


class Output(LaunchTest):
    def test_a_script_on_a_terminal_sees_a_terminal(self) -> None:
        self.script("print(sys.stdout.isatty(), sys.stderr.isatty())")
        ours, theirs = pty.openpty()
        self.addCleanup(os.close, ours)
        self.addCleanup(os.close, theirs)
        subprocess.run(
            [*LAUNCH, "s.py"],
            cwd=self.folder,
            env=self.env,
            stdout=theirs,
            check=True,
            stderr=subprocess.PIPE,
        )
        with open(ours, closefd=False) as terminal:
            self.assertEqual(terminal.readline(), "True False\n")

    def test_streams_that_go_to_one_place_keep_their_order(self) -> None:
        self.script("for n in range(1000): print(n, file=(sys.stdout, sys.stderr)[n % 2])")
        merged = self.start("s.py", launcher=["sh", "-c", 'exec "$@" 2>&1', "sh", *LAUNCH])
        self.assertEqual(self.end(merged)[0].split(), list(map(str, range(1000))))

    def test_redirects_tee_and_the_filter(self) -> None:
        self.script("print('out', rank); sys.stderr.write(f'err {rank}')")
        flags = "--nproc-per-node=4 --log-dir=logs --rdzv-id=job -r 0:1,3:2 -t1:3,2:1"
        out, err = self.launch(*flags.split(), "--local-ranks-filter=0,1", "s.py")
        self.assertEqual(out, "[default1]:out 1\n")
        self.assertEqual(err.replace("err 0", "", 1), "[default1]:err 1\n")
        files = {
            f"{file.parent.name}/{file.name}": file.read_text()
            for file in self.folder.glob("logs/job_*/attempt_0/*/*")
        }
        expected = {f"{rank}/stdout.log": f"out {rank}\n" for rank in (0, 1, 2)}
        self.assertEqual(files, expected | {f"{r}/stderr.log": f"err {r}" for r in (1, 3)})

    def test_a_flood_that_nobody_reads_holds_up_no_cancel(self) -> None:
        self.script("""
            tell("pid", os.getpid())
            while True:
                sys.stdout.write("x" * 100000)
        """)
        job = self.start("--tee=1", "--log-dir=logs", "--shutdown-timeout=0", "s.py")
        pid = self.told("pid")
        self.wait_until(lambda: "pipe_write" in Path(f"/proc/{pid}/wchan").read_text())
        job.terminate()
        self.assertEqual(job.wait(60), 130)
        self.assertFalse(is_alive(pid))
        self.assertLess(next(self.folder.glob("logs/*/*/0/stdout.log")).stat().st_size, 1 << 20)


class Standby(LaunchTest):
    def test_the_script_sees_what_a_cold_start_shows(self) -> None:
        (self.folder / "code").mkdir()
        # A stand-in that is quick to import, and says when that has happened.
        (self.folder / "code/torch.py").write_text("open('imported', 'w').close()")
        self.script(
            """
            main = {key: str(value).split(" at ")[0] for key, value in globals().items()}
            tell(f"facts{restarts}", {
                "main": sorted(main), "argv": sys.argv, "path": sys.path, "folder": os.getcwd(),
                "names": [main[key] for key in sorted(main) if key.startswith("__")],
                "is main": vars(sys.modules["__main__"]) is globals(),
                "files": sorted(os.listdir("/proc/self/fd")),
                "variables": dict(os.environ), "warm": "torch" in sys.modules})
            if restarts == 0:
                wait_for("imported")
                sys.exit(1)
            """,
            "code/s.py",
        )
        self.env["PYTHONPATH"] = str(self.folder / "code")
        for target in (["code/s.py"], ["-m", "s"]):
            self.launch("--standby", "--max-restarts=1", *target, "a b", "-c")
            cold, warm = self.told("facts0"), self.told("facts1")
            self.assertEqual((cold.pop("warm"), warm.pop("warm")), (False, True))
            del cold["variables"]["MASTER_PORT"], warm["variables"]["MASTER_PORT"]
            for name in ("TORCHELASTIC_RESTART_COUNT", "TORCHELASTIC_ERROR_FILE", "TROUPE_ATTEMPT"):
                self.assertNotEqual(cold["variables"].pop(name), warm["variables"].pop(name))
            self.assertEqual(cold, warm)
            (self.folder / "imported").unlink()

    def test_a_standby_takes_the_ranks_of_a_resize(self) -> None:
        (self.folder / "torch.py").write_text("import os; open('up' + os.environ['RANK'], 'w')")
        self.script("os.environ['WARM'] = str('torch' in sys.modules)" + textwrap.dedent(TELLER))
        job = self.start("--standby", "--nproc-per-node=2", "s.py")
        self.wait_until(lambda: len(list(self.folder.glob("up?"))) == 2)
        self.troupe("scale", "3")
        expected = [("3", "True"), ("3", "True"), ("3", "False")]
        self.assertEqual(self.seen(1, "WORLD_SIZE", "WARM"), expected)
        self.finish(job)

    def test_a_standby_that_has_died_is_replaced_by_a_cold_start(self) -> None:
        (self.folder / "torch.py").write_text(
            "import os\nopen('part', 'w').write(str(os.getpid()))\nos.rename('part', 'standby.0')"
        )
        self.script("wait_for('fail'); print('torch' in sys.modules); sys.exit(1 - restarts)")
        job = self.start("--standby", "--max-restarts=1", "s.py")
        standby = self.told("standby")
        os.kill(standby, signal.SIGKILL)
        self.wait_until(lambda: not Path(f"/proc/{standby}").exists())
        (self.folder / "fail").touch()
        self.assertEqual(self.end(job)[0], "False\nFalse\n")


if __name__ == "__main__":
    unittest.main()
