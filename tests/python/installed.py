"""For .ci/wheel, in an environment in which pip has installed troupe."""

import ctypes
import os
import re
import subprocess
import unittest
from importlib import metadata
from pathlib import Path

from harness import BAD_INPUT, TROUPE, ScriptTest

import troupe

PACKAGE = Path(troupe.__file__).parent


class Wheel(unittest.TestCase):
    def test_it_needs_only_the_c_and_cxx_runtimes_and_torch(self) -> None:
        for binary in [*PACKAGE.glob("bin/*"), *PACKAGE.rglob("*.so")]:
            listing = subprocess.check_output(["ldd", binary], text=True)
            for name in re.findall(r"(\S+) => /(?:usr/)?lib", listing):
                self.assertRegex(name, r"^lib(c|m|z|dl|rt|pthread|gcc_s|stdc\+\+)\.so", binary)

    def test_its_s3_module_loads(self) -> None:
        module = PACKAGE / "lib/s3/libtroupe_s3.so"
        if not module.exists() and os.environ.get("TROUPE_S3") != "ON":
            self.skipTest("this build has no S3 module")
        self.assertTrue(ctypes.CDLL(str(module)).troupe_s3_module_1)


class Installed(ScriptTest):
    def setUp(self) -> None:
        super().setUp()
        del self.env["PYTHON_EXEC"]

    def test_it_is_typed_and_has_a_module_for_gpus(self) -> None:
        self.assertIn("site-packages", PACKAGE.parts)
        self.assertEqual(troupe.__version__, metadata.version("troupe-train"))
        for name in ("py.typed", "_core.pyi", "lib/libtroupe_nccl.so"):
            self.assertTrue((PACKAGE / name).exists(), name)

    def test_a_script_trains(self) -> None:
        self.script("""
            model = make_model()
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
            job = troupe.Job(model=model, optimizer=optimizer)
            for step in job.steps(DataLoader(make_samples(), batch_size=20)):
                for x, y in step:
                    step.backward(cross_entropy(model(x), y))
                optimizer.step()
            keep(model)
        """)
        self.run_job(2)
        self.assert_model(self.alone())

    def test_a_built_in_model_trains_or_says_which_torch_it_needs(self) -> None:
        needed = (PACKAGE / "lib/troupe/libtorch.txt").read_text().splitlines()[1]
        job = str(PACKAGE / "share/config/fashion-mnist.ini")
        self.process = self.spawn(TROUPE, "run", job, "--out=out", "--set=job.epochs=1")
        if metadata.version("torch").partition("+")[0] == needed:
            self.end()
            self.assertGreater(self.events("evaluated")[0]["accuracy"], 0.8)
        else:
            self.assertIn(f"pip install torch=={needed}", self.end(BAD_INPUT))


if __name__ == "__main__":
    unittest.main()
