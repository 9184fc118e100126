"""`troupe console` and bash's completion, through a pseudo-terminal."""

import os
import re
import signal
import unittest
from pathlib import Path

from launching import TROUPE
from operating import OperatorTest
from terminal import CTRL_A, CTRL_C, CTRL_D, CTRL_R, CTRL_U, CTRL_W, LEFT, UP, Terminal

PROMPT = "troupe> "


class ConsoleTest(OperatorTest):
    def console(self, columns: int = 160) -> Terminal:
        terminal = self.on_terminal("console", columns=columns, rows=60)
        terminal.see_input(PROMPT)
        return terminal

    def enter(self, console: Terminal, line: str, answer: str) -> re.Match[str]:
        console.see_input(PROMPT)
        console.type(line + "\r")
        return console.see(answer)

    def check_completion(self, terminal: Terminal, prompt: str, typed: str, whole: str) -> None:
        terminal.type(typed + "\t")
        terminal.see_input(prompt + whole)
        terminal.type(CTRL_U)
        terminal.see_input(prompt)


class Jobs(ConsoleTest):
    def test_cancel_run_again_and_grow(self) -> None:
        console = self.console()
        started = r"^job {}: 2 workers on 1 node.*pids (\d+) (\d+)$"
        first = self.enter(console, "run job.ini --out out", started.format(1))
        self.job_when(lambda job: job["step"] > 0)
        self.enter(console, "cancel", r"^job 1 was cancelled at step [1-9]")
        second = self.enter(console, "run job.ini --out again", started.format(2))
        self.assertCountEqual(first.groups(), second.groups(), "the warm workers are used again")
        self.enter(console, "scale 3", r"^job 2: pid \d+ joined; 3 workers go on from step \d+")
        self.enter(console, "status", r"^2 +tangled +training +3/3")
        self.enter(console, "quit", "^leaving cancels job 2, which this console hosts")
        self.assertEqual(self.status()["jobs"][1]["state"], "training")
        self.enter(console, "quit", "^job 2 was cancelled")
        self.assertEqual(console.end(), 0)
        self.assertTrue(console.is_as_it_was())

    def test_events_print_above_a_half_typed_line_of_two_rows(self) -> None:
        console = self.console(columns=70)
        self.enter(console, "run job.ini --out out", "try: scale 1 4")
        victim = self.job_when(lambda job: job["step"] > 0)["workers"][1]["pid"]
        line = "status --jon # " + "é" * 60
        console.type(line)
        console.see_input("é" * 13)
        os.kill(victim, signal.SIGKILL)
        console.see(rf"^job 1: rank 1 \(pid {victim} (.*\n)+job 1: pid \d+ joined")
        console.see(rf"ms\n{PROMPT}{line[:62]}\n{line[62:]}$")
        self.assertEqual(console.text().count("status --jon"), 1)
        console.type(LEFT * 65 + "s\r")
        console.see(r'^\{"version":1,')

    def test_ctrl_c_drops_the_line_or_stops_following_and_the_job_trains_on(self) -> None:
        console = self.console()
        self.order("print-0")
        self.enter(console, "run job.ini --out out", "try: scale 1 4")
        console.see_input(PROMPT)
        console.type("cancel" + CTRL_C + "\r")
        console.see(rf"^{PROMPT}cancel\^C\n{PROMPT.strip()}\n{PROMPT.strip()}$")
        for line, answer in (
            ("logs -f", r"^\[rank 0\] a line from the model$"),
            ("wait", "samples/s"),
            ("watch", "^RANK +PID"),
        ):
            self.enter(console, line, answer)
            console.type(CTRL_C)
            console.wait_until(lambda: console.before_cursor().endswith(PROMPT), "a new prompt")
            console.type("\x0c")  # Ctrl-L clears the screen.
        step = self.status()["jobs"][0]["step"]
        self.job_when(lambda job: job["step"] > step and job["state"] == "training")
        self.assertEqual(self.events("finished"), [])

    def test_two_consoles_follow_one_job_through_a_restart_of_the_supervisor(self) -> None:
        supervisor = self.supervisor("--state=state")
        self.agent("a")
        one, other = self.console(), self.console()
        self.enter(one, "run job.ini --out out", "^job 1: 2 workers on 1 node")
        other.see("^job 1 has started")
        self.job_when(lambda job: job["step"] > 0)
        supervisor.kill()
        supervisor.wait()
        for console in (one, other):
            console.see("lost the supervisor")
        self.supervisor("--state=state", listen=self.address)
        for console in (one, other):
            console.see("^job 1: the supervisor is back")
        self.enter(other, "scale 3", "3 workers go on")
        one.see("3 workers go on")
        one.type(CTRL_D)
        one.see(f"^job 1 is still running at {self.address}$")
        self.assertEqual(one.end(), 0)
        self.enter(other, "status", r"^1 +tangled +training +3/3")

    def test_a_console_attaches_to_a_supervisor_that_came_back_without_its_state(self) -> None:
        supervisor = self.supervisor()
        console = self.console()
        supervisor.kill()
        supervisor.wait()
        console.see("^lost the supervisor")
        self.enter(console, "status", "^troupe: .*" + self.address)
        self.supervisor(listen=self.address)
        console.see(f"^attached to {self.address} again")
        self.enter(console, "status", "^No jobs")

    def test_a_console_that_was_idle_through_a_restart_can_be_left(self) -> None:
        supervisor = self.supervisor()
        console = self.console()
        self.enter(console, "status", "^No jobs")
        supervisor.kill()
        supervisor.wait()
        self.supervisor(listen=self.address)
        console.see(f"^attached to {self.address} again")
        console.see_input(PROMPT)
        console.type(CTRL_D)
        self.assertEqual(console.end(), 0)

    def test_a_console_attaches_to_a_supervisor_that_came_back_with_a_new_key(self) -> None:
        supervisor = self.supervisor("--state=state")
        console = self.console()
        supervisor.kill()
        supervisor.wait()
        (self.folder / "home" / "cluster.key").unlink()
        console.see("^lost the supervisor")
        self.supervisor("--state=state", listen=self.address)
        console.see(f"^attached to {self.address} again")
        self.enter(console, "status", "^No jobs")


class Editing(ConsoleTest):
    def setUp(self) -> None:
        super().setUp()
        self.supervisor()
        (self.folder / "my jobs").mkdir()
        (self.folder / "my jobs" / "it's $big.ini").touch()

    def test_lines_are_edited_and_a_later_console_recalls_them(self) -> None:
        console = self.console()
        self.enter(console, f"elp nonsense{CTRL_W}drain{CTRL_A}h", "^Example: drain 1")
        self.enter(console, "status", "^No jobs")
        console.see_input(PROMPT)
        console.type(CTRL_D)
        self.assertEqual(console.end(), 0)
        later = self.console()
        later.type(UP + UP)
        later.see_input(PROMPT + "help drain")
        later.type(CTRL_C)
        self.enter(later, CTRL_R + "dra", "^Example: drain 1")

    def test_a_damaged_history_costs_only_the_history(self) -> None:
        (self.folder / "home" / "console-history").write_bytes(b"\xff\x00\x1b[2J" * 5000)
        console = self.console()
        self.enter(console, "status", "^No jobs")
        console.see_input(PROMPT)
        console.type(UP)
        console.see_input(PROMPT + "status")

    def check_completions(self, terminal: Terminal, prompt: str, start: str) -> None:
        self.troupe("run", "job.ini", "--detach")  # It waits for a node.
        for typed, whole in (
            ("che", "checkpoint "),
            ("cancel ", "cancel 1 "),
            ("logs 1 --fo", "logs 1 --follow "),
            ("run j", "run job.ini "),
            ("run job.ini --set opt\tl", "run job.ini --set optimizer.lr="),
            ("run job.ini --set=model.t", "run job.ini --set=model.type="),
            ("run job.ini --set data.train=im", "run job.ini --set data.train=images "),
            ("run my\t", r"run my\ jobs/it\'s\ \$big.ini "),
        ):
            self.check_completion(terminal, prompt, start + typed, start + whole)

    def test_tab_completes_commands_jobs_settings_and_paths(self) -> None:
        console = self.console()
        self.check_completions(console, PROMPT, "")
        console.type("wa\t")
        console.see(f"^wait +watch\n{PROMPT}wa$")

    def test_bash_completes_the_same(self) -> None:
        path = f"{Path(TROUPE).parent}:{self.env['PATH']}"
        env = {"PS1": "$ ", "PATH": path, "INPUTRC": "/dev/null", "HISTFILE": "/dev/null"}
        bash = self.on_terminal("--norc", program="bash", columns=160, env=env)
        bash.see_input("$ ")
        bash.type("source <(troupe completion) && echo ready\r")
        bash.see("^ready\n\\$$")
        self.check_completions(bash, "$ ", "troupe ")

    def test_every_command_has_help_and_an_example_and_the_console_has_the_same(self) -> None:
        names = self.troupe("completion", "--line=troupe ").split()
        self.assertGreater(len(names), 15)
        overview = self.troupe("--help")
        for name in set(names) - {"help"}:
            self.assertRegex(overview, rf"\b{name}\b")
            self.assertIn(f"\nExample: troupe {name}", self.troupe(name, "--help"))
        example = self.troupe("replace", "--help").rpartition("troupe ")[2].strip()
        self.enter(self.console(), "help replace", f"^Example: {example}$")


if __name__ == "__main__":
    unittest.main()
