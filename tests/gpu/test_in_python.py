"""The simulated GPU loads into Python, beside the CUDA libraries that `import torch` brings."""

import ctypes
import sys
import types
import unittest

try:
    import torch
except (ImportError, OSError, ValueError):
    print("SKIPPED: the simulated GPU in Python needs all of PyTorch")
    sys.exit()


class InPython(unittest.TestCase):
    def test_a_module_has_the_gradients_that_it_has_on_the_cpu(self) -> None:
        ctypes.CDLL(sys.argv[1])
        torch._register_device_module("sim", types.SimpleNamespace())
        network = torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.LayerNorm(3))
        rows = torch.randn(5, 4)

        def gradient_on(device: str) -> list[float]:
            network.to(device).zero_grad()
            network(rows.to(device)).pow(3).sum().backward()
            return list(network[0].bias.grad.cpu().tolist())

        for there, here in zip(gradient_on("sim"), gradient_on("cpu"), strict=True):
            self.assertAlmostEqual(there, here, places=4)
        with self.assertRaisesRegex(RuntimeError, "on the same device"):
            network.to("sim")(rows)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
