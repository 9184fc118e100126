"""`troupe launch` on two hosts, each a network namespace."""

import json
import subprocess
import unittest

from launching import LAUNCH, TELLER, TROUPE, LaunchTest, is_alive, isolate


class Hosts(LaunchTest):
    def setUp(self) -> None:
        super().setUp()
        self.script(TELLER)
        self.there = self.second_host()

    def test_a_node_that_is_cut_off_kills_its_own_workers(self) -> None:
        (self.folder / "c.ini").write_text("[middleman]\nconnection-timeout = 3s\n")
        flags = "--nnodes=1:2 --max-restarts=1 --config-file=c.ini --rdzv-endpoint=10.77.0.1"
        words = [*flags.split(), "--rdzv-conf=last_call_timeout=0", "s.py"]
        host = self.start(*words)
        self.pids(0)
        other = self.start(*words, launcher=[*self.there, *LAUNCH])
        stranded = self.pids(1)[1]
        subprocess.run(["ip", "link", "set", "wire", "down"], env=self.env, check=True)
        self.assertIn("has been cut off from the supervisor", self.end(other, 1)[1])
        self.assertFalse(is_alive(stranded))
        self.assertEqual(len(self.pids(2)), 1)
        self.finish(host)

    def test_an_agent_that_joined_over_loopback_is_reached_as_the_supervisor_is(self) -> None:
        self.start("supervisor", "--listen=0.0.0.0:7447", launcher=[TROUPE])
        near = self.start("agent", "--supervisor=127.0.0.1:7447", launcher=[TROUPE])
        self.start("agent", "--supervisor=10.77.0.1:7447", launcher=[*self.there, TROUPE])
        assert near.stdout is not None
        self.assertIn("joined", near.stdout.readline())
        self.finish()
        self.env["TROUPE_SUPERVISOR"] = "127.0.0.1:7447"
        self.launch("--nnodes=2", "--backend=tensorflow", "s.py")
        workers = json.loads(self.seen(0, "TF_CONFIG")[0][0])["cluster"]["worker"]
        self.assertEqual({each.split(":")[0] for each in workers}, {"10.77.0.1", "10.77.0.2"})
        self.launch("--nnodes=2", "--backend=horovod", "s.py")
        self.assertEqual(self.seen(0, "HOROVOD_GLOO_IFACE"), [("wire",)] * 2)


if __name__ == "__main__":
    isolate("launching on two hosts")
    unittest.main()
