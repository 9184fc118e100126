"""`troupe launch` on two hosts, each a network namespace."""

import json
import subprocess
import sys
import unittest

from launching import LAUNCH, TELLER, TROUPE, LaunchTest, is_alive, isolate

# What init_process_group does first: rank 0 serves the store, and every rank connects to it.
MEETER = """
    import socket
    where = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    if rank == 0:
        store = socket.create_server(("", where[1]))
        tell("serves")
    wait_for("serves.0")
    own = socket.create_connection(where)
    own.send(b"%d" % rank)
    if rank == 0:
        tell("met", sorted(store.accept()[0].recv(1).decode() for _ in range(2)))
    tell("env0", dict(os.environ))
    wait_for("met.0")
"""

# As a Kubernetes service or `docker -p` does, it passes one port on.
FORWARDER = """
import contextlib, socket, threading
def pump(source, sink):
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)
service = socket.create_server(("10.77.0.2", 29500))
while True:
    near = service.accept()[0]
    try:
        far = socket.create_connection(("10.77.0.1", 29500))
    except OSError:
        near.close()
        continue
    for ends in ((near, far), (far, near)):
        threading.Thread(target=pump, args=ends).start()
"""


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

    def test_one_forwarded_port_is_enough_and_node_0_may_call_itself_localhost(self) -> None:
        self.script(MEETER)
        self.start("-c", FORWARDER, launcher=[*self.there, sys.executable])
        host = self.start("--nnodes=2", "--master-addr=localhost", "s.py")
        words = ["--nnodes=2", "--node-rank=1", "--master-addr=10.77.0.2", "s.py"]
        self.hear(host, "made the cluster key")
        self.finish(host, self.start(*words, launcher=[*self.there, *LAUNCH]))
        self.assertEqual(self.told("met"), ["0", "1"])
        self.assertEqual(self.seen(0, "MASTER_PORT"), [("29500",)] * 2)

    def test_a_host_whose_name_is_loopback_hands_out_its_real_address(self) -> None:
        self.script(MEETER)
        flags = ("--nnodes=2", "--rdzv-backend=c10d")
        host = self.start(*flags, "--rdzv-endpoint=127.0.1.1", "s.py")
        words = [*flags, "--rdzv-endpoint=10.77.0.1", "s.py"]
        own_choice = {"TP_SOCKET_IFNAME": "mine"}
        self.finish(host, self.start(*words, launcher=[*self.there, *LAUNCH], env=own_choice))
        self.assertEqual(
            self.seen(0, "MASTER_ADDR", "GLOO_SOCKET_IFNAME", "TP_SOCKET_IFNAME"),
            [("10.77.0.1", "wire", "wire"), ("10.77.0.1", "wire", "mine")],
        )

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
        addresses = sorted(node["address"] for node in self.status()["nodes"])
        self.assertEqual(addresses, ["10.77.0.1", "10.77.0.2"])
        self.launch("--nnodes=2", "--backend=horovod", "s.py")
        self.assertEqual(self.seen(0, "HOROVOD_GLOO_IFACE"), [("wire",)] * 2)


if __name__ == "__main__":
    isolate("launching on two hosts")
    unittest.main()
