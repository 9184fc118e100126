"""What `troupe launch` sets up for each framework, and for GPUs, with no framework installed."""

import http.client
import json
import unittest

from launching import TELLER, LaunchTest, own_endpoint

# It says how it was asked to make a process group.
STAND_IN_FOR_TORCH = """
import os, types
asked = []
cuda = types.SimpleNamespace(
    is_available=lambda: os.environ["CUDA_VISIBLE_DEVICES"] != "", set_device=asked.append)
distributed = types.SimpleNamespace(
    init_process_group=lambda name, **how: asked.append([name, how]))
"""


class Gpus(LaunchTest):
    def test_workers_see_the_sorted_union_or_their_own_or_what_was_there(self) -> None:
        self.use_fake_gpus()
        self.env["CUDA_VISIBLE_DEVICES"] = "2,0,1"
        self.script(TELLER)
        self.finish()
        for flags, expected in {
            "--nproc-per-node=gpu": ["2,0,1"] * 3,
            "--nproc-per-node=2 --gpus-per-worker=1": ["GPU-aa11,GPU-bb22"] * 2,
            "--nproc-per-node=2 --gpus-per-worker=1 --own-gpus-only": ["GPU-aa11", "GPU-bb22"],
            "--nproc-per-node=gpu --gpus-per-worker=2": ["GPU-aa11,GPU-bb22"],
            "--gpus-per-worker=0": [""],
        }.items():
            self.launch(*flags.split(), "s.py")
            self.assertEqual([ids for (ids,) in self.seen(0, "CUDA_VISIBLE_DEVICES")], expected)
        err = self.launch("--nproc-per-node=2", "--gpus-per-worker=2", "s.py", status=2)[1]
        self.assertIn("makes 4 for this node, but it has 3", err)


class Torch(LaunchTest):
    def test_a_process_group_is_made_over_nccl_with_gpus_and_gloo_without(self) -> None:
        self.use_fake_gpus()
        (self.folder / "torch.py").write_text(STAND_IN_FOR_TORCH)
        self.script("import torch; tell('asked', [torch.asked, os.environ['MASTER_PORT']])")
        place = {"rank": 1, "world_size": 2}
        self.launch("--nproc-per-node=2", "--gpus-per-worker=0", "--init-method=env://", "s.py")
        self.assertEqual(self.told("asked", 1)[0], [["gloo", place | {"init_method": "env://"}]])
        self.launch("--nproc-per-node=2", "--gpus-per-worker=1", "--init-method=tcp", "s.py")
        asked, port = self.told("asked", 1)
        self.assertEqual(asked, [1, ["nccl", place | {"init_method": f"tcp://127.0.0.1:{port}"}]])


class TensorFlow(LaunchTest):
    def test_tensorflow_gets_a_port_for_each_worker_and_nothing_for_a_lone_one(self) -> None:
        self.script("tell('config', os.environ.get('TF_CONFIG'))")
        self.launch("--backend=tensorflow", "s.py")
        self.assertIsNone(self.told("config"))
        self.launch("--backend=tensorflow", "--nproc-per-node=3", "s.py")
        configs = [json.loads(self.told("config", rank)) for rank in range(3)]
        self.assertEqual(len(set(configs[0]["cluster"]["worker"])), 3)
        for rank, config in enumerate(configs):
            task = {"type": "worker", "index": rank}
            self.assertEqual(config, {"cluster": configs[0]["cluster"], "task": task})


class Horovod(LaunchTest):
    def ask(self, method: str, path: str, body: bytes | None = None) -> tuple[int, bytes]:
        host, port = self.seen(0, "HOROVOD_GLOO_RENDEZVOUS_ADDR", "HOROVOD_GLOO_RENDEZVOUS_PORT")[0]
        connection = http.client.HTTPConnection(host, int(port), timeout=60)
        self.addCleanup(connection.close)
        connection.request(method, path, body)
        response = connection.getresponse()
        return response.status, response.read()

    def test_cross_ranks_on_uneven_nodes_and_a_rendezvous_that_ends_with_the_job(self) -> None:
        self.script(TELLER)
        flags = ["--backend=horovod", "--nnodes=3", f"--rdzv-endpoint={own_endpoint()}"]
        nodes = [
            self.start(*flags, f"--node-rank={rank}", f"--nproc-per-node={workers}", "s.py")
            for rank, workers in enumerate((2, 1, 3))
        ]
        names = [
            f"HOROVOD_{part}" for part in ("LOCAL_RANK", "LOCAL_SIZE", "CROSS_RANK", "CROSS_SIZE")
        ]
        places = ["".join(place) for place in self.seen(0, *names)]
        self.assertEqual(places, ["0203", "1202", "0113", "0323", "1312", "2301"])
        self.assertEqual(self.seen(0, "HOROVOD_GLOO_IFACE", "HOROVOD_SIZE"), [("lo", "6")] * 6)
        self.assertEqual(len(set(self.seen(0, "HOROVOD_HOSTNAME"))), 3)

        self.assertEqual(self.ask("GET", "/cross_1/0")[0], 404)
        self.assertEqual(self.ask("PUT", "/cross_1/0", b"\0\xff")[0], 200)
        self.ask("DELETE", "/cross_1/0")
        self.assertEqual(self.ask("GET", "/cross_1/0"), (200, b"\0\xff"))
        self.ask("DELETE", "/cross_1/1")
        self.assertEqual(self.ask("GET", "/cross_1/0")[0], 404)
        self.assertEqual(self.ask("GET", "/nonsense")[0], 400)
        self.finish(*nodes)
        self.assertRaises(ConnectionRefusedError, self.ask, "GET", "/global/0")


if __name__ == "__main__":
    unittest.main()
