"""`troupe launch` under real DDP.

PyTorch's store listens on every interface, so this runs itself where there is only loopback.
"""

import subprocess
import sys
import unittest

from launching import LAUNCH, LaunchTest, isolate

TRAINING = """
    import torch, torch.distributed as dist
    if not dist.is_initialized():
        dist.init_process_group("gloo")
    torch.manual_seed(0)
    net = torch.nn.Linear(4, 1)
    first = 0
    if os.path.exists("saved"):
        first, weights = torch.load("saved")
        net.load_state_dict(weights)
    parallel = torch.nn.parallel.DistributedDataParallel(net)
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
    for step in range(first, 20):
        if [step, rank, restarts] == json.loads(sys.argv[1]):
            os.kill(os.getpid(), signal.SIGKILL)
        torch.manual_seed(2 * step + rank)
        x = torch.randn(8, 4)
        optimizer.zero_grad()
        (parallel(x) - x.sum(1, True)).square().mean().backward()
        optimizer.step()
        if rank == 0 and step == 9:
            torch.save((10, net.state_dict()), "saved")
    tell("result", [first, net.weight.tolist()])
    dist.destroy_process_group()
"""


class PyTorchScripts(LaunchTest):
    # A run with a restart imports torch four times, which is 10 s of work on two idle cores.
    ending_deadline_s = 120

    def test_ddp_is_killed_restarts_and_resumes_to_the_same_weights(self) -> None:
        self.script(TRAINING)
        self.env["GLOO_SOCKET_IFNAME"] = "lo"
        self.launch("--nproc-per-node=2", "s.py", "null")
        first, weights = self.told("result")
        self.assertEqual(first, 0)
        for weight in weights[0]:
            self.assertAlmostEqual(weight, 1, delta=0.2)
        for flags in ([], ["--standby", "--master-port=29601", "--init-method=tcp"]):
            (self.folder / "saved").unlink()
            err = self.launch("--nproc-per-node=2", "--max-restarts=1", *flags, "s.py", "[14,1,0]")[
                1
            ]
            self.assertRegex(err, r"rank 1 .* failed first: it was killed by signal 9")
            self.assertEqual(self.told("result", 1), [10, weights])

    def test_ddp_on_two_hosts_survives_a_kill_on_the_second(self) -> None:
        there = self.second_host()
        self.script(TRAINING)
        flags = "--nnodes=2 --rdzv-backend=c10d --rdzv-endpoint=10.77.0.1 --max-restarts=1 s.py"
        nodes = [
            self.start(*flags.split(), "[14,1,0]", launcher=[*host, *LAUNCH])
            for host in (there, [])
        ]
        for node in nodes:
            self.assertRegex(
                self.end(node)[1], r"rank 1 .* failed first: it was killed by signal 9"
            )
        self.assertEqual(self.told("result", 0)[0], 10)
        self.assertEqual(self.told("result", 0), self.told("result", 1))


if __name__ == "__main__":
    isolate("launching PyTorch's scripts")
    if subprocess.run([sys.executable, "-c", "import torch"], capture_output=True).returncode:
        sys.exit(print("SKIPPED: launching PyTorch's scripts, which needs torch"))
    unittest.main()
