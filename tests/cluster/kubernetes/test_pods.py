"""The pods' own commands, probes and variables keep a job's steps when pods come and go."""

import json
import os
import secrets
import signal
import sys
import tempfile
import unittest
from pathlib import Path
from typing import Any

from launching import isolate
from pod import Pod
from pod_network import PodNetwork
from shipped import manifest, wait_until

JOB = """
[job]
model = mlp
workers = 2
steps = endless
batch = 8
log-every = 1
[model]
hidden = 8
[data]
train = rows.csv
"""


class Pods(unittest.TestCase):
    def setUp(self) -> None:
        temporary = tempfile.TemporaryDirectory(prefix="troupe-test-")
        self.addCleanup(temporary.cleanup)
        self.folder = Path(temporary.name)
        self.key = secrets.token_hex(32)
        self.write("secrets/troupe-key/cluster.key", self.key)
        self.write("job/job.ini", JOB)
        self.write("job/rows.csv", "x,label\n" + "".join(f"{i},{i % 2}\n" for i in range(64)))
        self.network = PodNetwork(manifest("Service"))
        self.pods: list[Pod] = []
        self.addCleanup(self.print_history)

    def print_history(self) -> None:
        print(*(each for each in self.events() if each["event"] != "step"), sep="\n")

    def write(self, name: str, text: str) -> None:
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)

    def start(self, workload: Any, suffix: str) -> Pod:
        name = f"{workload['metadata']['name']}-{suffix}"
        pod = Pod(name, workload["spec"]["template"], self.folder, self.network)
        self.addCleanup(lambda: print(f"== {name}\n{pod.log.read_text()}"))
        self.addCleanup(pod.destroy)
        for claim in workload["spec"].get("volumeClaimTemplates", []):
            pod.claim(claim["metadata"]["name"])
        pod.start()
        self.pods.append(pod)
        return pod

    def start_agent(self) -> Pod:
        return self.start(manifest("Deployment"), str(len(self.pods)))

    def start_supervisor(self) -> None:
        self.supervisor = self.start(manifest("StatefulSet"), "0")
        self.supervisor.await_probe("startupProbe")
        self.network.serve(manifest("StatefulSet")["spec"]["template"], self.supervisor.address)

    def troupe(self, *words: str) -> str:
        done = self.supervisor.execute("troupe", *words)
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stdout

    def events(self, kind: str = "") -> list[Any]:
        file = self.folder / "claims/data/runs/first/events.jsonl"
        lines = file.read_text().split("\n")[:-1] if file.exists() else []
        return [each for each in map(json.loads, lines) if kind in ("", each["event"])]

    def await_training_on(self, *agents: Pod) -> None:
        def job() -> Any:
            return json.loads(self.troupe("status", "1", "--json"))

        def has_formed() -> bool:
            now = job()
            self.assertNotEqual(now["state"], "failed", now["reason"])
            nodes = {each["node"] for each in now["workers"] if each["rank"] >= 0}
            return now["state"] == "training" and nodes == {each.name for each in agents}

        wait_until(f"the job trains on {[each.name for each in agents]}", has_formed)
        step = job()["step"]
        wait_until(f"the job is past step {step}", lambda: job()["step"] > step)

    def test_a_job_loses_no_step_while_every_pod_is_replaced(self) -> None:
        first, second = self.start_agent(), self.start_agent()
        self.assertFalse(first.passes("readinessProbe"))
        self.start_supervisor()
        first.await_probe("readinessProbe")
        second.await_probe("readinessProbe")
        self.troupe("run", "--detach", "--out", "/troupe/runs/first", "job.ini")
        self.await_training_on(first, second)

        # A deleted agent drains within its grace period.
        third = self.start_agent()
        third.await_probe("readinessProbe")
        self.assertEqual(first.delete(), 0)
        self.await_training_on(second, third)
        self.assertEqual(self.events("lost"), [])

        # The supervisor comes back at another address, and the workers stay.
        self.assertTrue(self.supervisor.passes("livenessProbe"))
        self.network.withdraw()
        self.assertEqual(self.supervisor.delete(), 0)
        self.assertEqual(len(self.events("checkpoint")), 1)
        self.start_supervisor()
        second.await_probe("readinessProbe")
        third.await_probe("readinessProbe")
        self.await_training_on(second, third)
        self.assertEqual(len(self.events("adopted")), 1)
        self.assertEqual(self.events("lost"), [])

        # An agent that cannot drain is killed when a short grace period ends.
        second.freeze()
        self.assertEqual(second.delete(grace_s=1), -signal.SIGKILL)
        self.await_training_on(third)
        self.assertEqual([each["node"] for each in self.events("lost")], [second.name])

        # The last agent leaves a checkpoint, from which a new one goes on.
        self.assertEqual(third.delete(), 0)
        wait_until("it has saved", lambda: len(self.events("checkpoint")) == 2)
        self.await_training_on(self.start_agent())

        self.troupe("cancel", "1")
        wait_until("the job has ended", lambda: self.events("finished"))
        steps = [each["step"] for each in self.events("step")]
        self.assertEqual(steps, list(range(1, self.events("finished")[0]["step"] + 1)))
        for pod in self.pods:
            self.assertNotIn(self.key, pod.log.read_text())


if __name__ == "__main__":
    if os.geteuid() != 0:
        sys.exit(print("SKIPPED: imitating pods, which needs root to become their user"))
    isolate("imitating pods")
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    os.umask(0o022)
    unittest.main()
