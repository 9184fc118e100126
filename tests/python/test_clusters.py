"""Several nodes, a supervisor that restarts, and the simulated GPU."""

import json
import os
import unittest

from harness import ScriptTest

SCRIPT = """
    device = "cpu"
    if "TROUPE_CUDA_MODULE" in os.environ and IN_JOB:
        torch._register_device_module("sim", object())
        device = "sim"
    torch.manual_seed(0)
    middle = nn.BatchNorm1d({width}), nn.Linear({width}, {width}), nn.Tanh()
    model = nn.Sequential(nn.Linear(6, {width}), *middle, nn.Linear({width}, 3)).double().to(device)
    loader = DataLoader(make_samples(), batch_size=20, shuffle=True)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9)
    job = troupe.Job(model=model, optimizer=optimizer)
    for epoch in job.epochs(10_000):
        for step in job.steps(loader, micro_batch=5):
            for x, y in step:
                step.backward(cross_entropy(model(x.to(device)), y.to(device)))
            optimizer.step()
            pace()
        if job.once(lambda: os.path.islink("enough") and epoch >= int(os.readlink("enough"))):
            break
    note("last", epoch)
    keep(model)
"""


class Clusters(ScriptTest):
    def end_as_in_one_process(self) -> None:
        (self.folder / "enough").symlink_to("0")
        self.end()
        last = self.notes("last")[0]
        (self.folder / "enough").unlink()
        (self.folder / "enough").symlink_to(str(last))
        self.assert_every_step_once(5 * last + 5)
        self.assert_model(self.alone())

    def test_a_job_on_two_nodes_outlives_its_supervisor_and_a_worker(self) -> None:
        # Two buckets, so that one leaves during backward.
        self.script(SCRIPT.format(width=1100))
        self.slow_down()
        supervisor = self.start_cluster("a", "b")
        self.start(2, cpus=1)
        first = self.trains_on(2)
        self.assertEqual(self.events("ranked")[-1]["backend"], "tcp")
        self.assertEqual((self.folder / "state/jobs/1.python").stat().st_mode & 0o777, 0o600)
        supervisor.kill()
        supervisor.wait()
        self.start_supervisor()
        self.assertEqual(self.trains_on(2), first)
        self.kill(first[0])
        self.trains_on(2)
        self.assertEqual(json.loads(self.command("status", "1", "--json"))["model"], "train.py")
        self.end_as_in_one_process()

    @unittest.skipUnless("SIMULATED_GPU" in os.environ, "the CUDA module is left out")
    def test_a_job_on_the_simulated_gpu_outlives_a_worker(self) -> None:
        self.script(SCRIPT.format(width=8))
        module = os.environ["SIMULATED_GPU"]
        del self.env["CUDA_VISIBLE_DEVICES"]
        self.env |= {
            "TROUPE_CUDA_MODULE": module,
            "LD_LIBRARY_PATH": os.path.join(os.path.dirname(module), "fake-nvml"),
            "FAKE_NVML_GPUS": "3",
        }
        self.slow_down()
        self.start(2)
        self.kill(self.trains_on(2)[0])
        self.trains_on(2)
        self.assertEqual({each["backend"] for each in self.events("ranked")}, {"nccl"})
        self.end_as_in_one_process()


if __name__ == "__main__":
    unittest.main()
