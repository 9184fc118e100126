"""Other frameworks under `troupe launch`. bin/framework-check installs them, and runs this.

Each learns y = x1 + ... + x4 from data that differs by rank, so equal weights prove an exchange.
"""

import os
import unittest

from launching import LaunchTest, isolate, own_endpoint

TORCH = """
    import torch
    torch.manual_seed(rank)
    net = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
    def losses(model):
        for step in range(40):
            x = torch.randn(8, 4)
            yield (model(x) - x.sum(1, True)).square().mean()
    def report(framework):
        versions = f"{framework.__version__}, torch {torch.__version__}"
        tell("result", [versions, net.weight.tolist()[0]])
"""
DEEPSPEED = """
    import deepspeed
    settings = {"train_micro_batch_size_per_gpu": 8}
    engine = deepspeed.initialize(model=net, optimizer=optimizer, config=settings)[0]
    for loss in losses(engine):
        engine.backward(loss)
        engine.step()
    report(deepspeed)
"""
ACCELERATE = """
    import accelerate
    accelerator = accelerate.Accelerator(cpu=True)
    model, optimizer = accelerator.prepare(net, optimizer)
    for loss in losses(model):
        optimizer.zero_grad()
        accelerator.backward(loss)
        optimizer.step()
    report(accelerate)
    accelerator.end_training()
"""
HOROVOD = """
    import horovod, horovod.torch as hvd
    hvd.init()
    assert (hvd.rank(), hvd.local_rank()) == (rank, int(os.environ["LOCAL_RANK"]))
    hvd.broadcast_parameters(net.state_dict(), root_rank=0)
    optimizer = hvd.DistributedOptimizer(optimizer, net.named_parameters())
    for loss in losses(net):
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    report(horovod)
"""
TENSORFLOW = """
    import tensorflow as tf
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    tf.random.set_seed(rank)
    with strategy.scope():
        weights = tf.Variable(tf.zeros([4]), aggregation=tf.VariableAggregation.MEAN)
    def step():
        x = tf.random.normal([8, 4])
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.reduce_sum(x * weights - x, 1) ** 2)
        weights.assign_sub(0.1 * tape.gradient(loss, weights))
    train = tf.function(lambda: strategy.run(step))
    for _ in range(40):
        train()
    tell("result", [tf.__version__, weights.numpy().tolist()])
"""


class Frameworks(LaunchTest):
    def use(self, environment: str, script: str) -> None:
        programs = f"{os.environ['FRAMEWORKS']}/{environment}/bin"
        del self.env["PYTHON_EXEC"]
        self.env |= {"PATH": f"{programs}:{self.env['PATH']}", "HOME": str(self.folder)}
        self.env["GLOO_SOCKET_IFNAME"] = "lo"
        self.script(script)

    def check(self, workers: int) -> None:
        versions, weights = self.told("result")
        for rank in range(1, workers):
            self.assertEqual(self.told("result", rank)[1], weights)
        for weight in weights:
            self.assertAlmostEqual(weight, 1, delta=0.05)
        print(f"{self.id().partition('test_')[2]} {versions}: trains on {workers} workers")

    def train(self, environment: str, script: str, *flags: str) -> None:
        self.use(environment, script)
        self.launch("--nproc-per-node=2", *flags, "s.py")
        self.check(2)

    def test_deepspeed(self) -> None:
        self.env["DS_ACCELERATOR"] = "cpu"
        self.train("pytorch", TORCH + DEEPSPEED)

    def test_accelerate(self) -> None:
        self.train("pytorch", TORCH + ACCELERATE)

    def test_tensorflow(self) -> None:
        self.train("tensorflow", TENSORFLOW, "--backend=tensorflow")

    def test_horovod(self) -> None:
        self.train("horovod", TORCH + HOROVOD, "--backend=horovod")
        flags = ["--backend=horovod", "--nnodes=2", f"--rdzv-endpoint={own_endpoint()}"]
        self.finish(
            *(self.start(*flags, f"--node-rank={n}", f"--nproc={n + 1}", "s.py") for n in (0, 1))
        )
        self.check(3)


if __name__ == "__main__":
    isolate("launching other frameworks")
    unittest.main()
