"""The same command lines under the real torchrun and under `troupe launch`.

PyTorch's store listens on every interface, so this runs itself where there is only loopback.
"""

import importlib
import importlib.util
import multiprocessing
import os
import shlex
import shutil
import sys
import unittest
from pathlib import Path
from typing import Any

from launching import LaunchTest, isolate

SCRIPT = """
    tell("seen", [sys.argv[1:], dict(os.environ)])
    for stream in (sys.stdout, sys.stderr):
        print(f"step of {rank}\\nloss 1,5 of {rank}", file=stream)
"""
OURS_ALONE = {"NODE_RANK", "TROUPE_ATTEMPT", "TORCHELASTIC_USE_AGENT_STORE"}
TIMEOUTS = (
    "read_timeout=600,close_timeout=60,heartbeat_timeout=30,keep_alive_interval=10,"
    "keep_alive_max_attempt=5,join_timeout=90,last_call_timeout=1,store_type=tcp,note=a=b"
)


def torchrun() -> Any:
    return importlib.import_module("torch.distributed.run")


class BothLaunchers(LaunchTest):
    ending_deadline_s = 120

    def become_torchrun(self, words: list[str]) -> None:
        os.chdir(self.folder)
        os.environ.clear()
        os.environ.update(self.env)
        with open("torchrun.log", "a") as log:
            for stream in (1, 2):
                os.dup2(log.fileno(), stream)
        torchrun().main(words)

    def run_torchrun(self, nodes: list[list[str]]) -> None:
        """In copies of this process, so that torch is imported only once."""
        fork = multiprocessing.get_context("fork")
        copies = [fork.Process(target=self.become_torchrun, args=(words,)) for words in nodes]
        for copy in copies:
            copy.start()
            self.addCleanup(copy.kill)
        for copy in copies:
            copy.join(self.ending_deadline_s)
            self.assertEqual(copy.exitcode, 0, (self.folder / "torchrun.log").read_text())

    def take_results(self, chosen: set[str]) -> dict[str, Any]:
        """What each rank has seen but for the `chosen` variables, and the lines of each log."""
        results: dict[str, Any] = {}
        for file in sorted(self.folder.glob("seen.*")):
            arguments, variables = self.told("seen", int(file.suffix[1:]))
            file.unlink()
            error_file = Path(variables.pop("TORCHELASTIC_ERROR_FILE"))
            kept = {name: variables[name] for name in variables.keys() - OURS_ALONE - chosen}
            results[file.name] = (arguments, kept, error_file.parts[-3:])
        for file in self.folder.glob("logs/*/attempt_0/**/*.log"):
            results["/".join(file.parts[-2:])] = sorted(file.read_text().splitlines())
        shutil.rmtree(self.folder / "logs", ignore_errors=True)
        return results

    def compare(self, *lines: str, chosen: str = "") -> None:
        """Runs a node for each line. `chosen` are the variables that each launcher makes up."""
        self.script(SCRIPT)
        nodes = [shlex.split(line) for line in lines]
        self.run_torchrun(nodes)
        theirs = self.take_results(set(chosen.split()))
        self.assertIn("seen.0", theirs)
        self.finish(*[self.start(*words) for words in nodes])
        self.maxDiff = None
        self.assertEqual(self.take_results(set(chosen.split())), theirs)

    def test_every_flag_of_its_parser_is_known(self) -> None:
        actions = [each for each in torchrun().get_args_parser()._actions if each.dest != "help"]
        words = [
            word
            for action in actions
            for name in action.option_strings
            for word in ([name] if action.nargs == 0 else [name, "1"])
        ]
        self.assertGreater(len(words), 80)
        self.assertIn("--nnodes", self.launch(*words, "--help")[0])

    def test_variables_and_arguments(self) -> None:
        self.compare(
            "--nproc_per_node=2 --max_restarts=3 --master_port=29601 --rdzv_id=job --role=w "
            "--start-method=fork --event-log-handler=null --logs-specs=default --local-addr= "
            "--signals-to-handle=SIGTERM,SIGXCPU s.py -- "
            "'gpu${local_rank}' '$local_rank.' '$local_ranks' '${local_rank' '$$5' '$HOME' -- '$'"
        )

    def test_logs_and_virtual_ranks(self) -> None:
        self.env["CUDA_VISIBLE_DEVICES"] = "5,3,4"
        self.compare(
            "--stand --nproc-per-node 3 --virtual-local-rank --log-dir logs -r 3 -t 0:3,1:1,2:3 "
            "--local-ranks-filter 0,1 --duplicate-stdout-filters 1,,5,none "
            "--duplicate_stderr_filters step -m s",
            chosen="MASTER_ADDR MASTER_PORT TORCHELASTIC_RUN_ID",
        )

    def test_fixed_nodes_that_name_the_first_in_different_ways(self) -> None:
        self.compare(
            "--nnodes=2 --rdzv-endpoint=localhost:29602 --nproc-per-node=2 s.py",
            "--nnodes=2 --node_rank=1 --master_addr=127.0.0.9 --master_port=29602 s.py",
        )

    def test_c10d_with_all_its_keys(self) -> None:
        line = "--nnodes=2 --rdzv-backend=c10d --rdzv-endpoint=localhost --local-addr=127.0.0.1"
        self.compare(
            *[f"{line} --rdzv-conf={TIMEOUTS},is_host={hosts} s.py" for hosts in "tn"],
            chosen="MASTER_PORT",
        )

    def test_c10d_through_a_file(self) -> None:
        line = (
            "--nnodes=2 --rdzv-backend=c10d --rdzv-endpoint=meet --rdzv-conf=store_type=file "
            "--local-addr=127.0.0.1 s.py"
        )
        self.compare(line, line, chosen="MASTER_PORT")


if __name__ == "__main__":
    isolate("comparing with torchrun")
    if importlib.util.find_spec("torch") is None:
        sys.exit(print("SKIPPED: comparing with torchrun, which needs torch"))
    torchrun()
    unittest.main()
