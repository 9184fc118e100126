"""The logic of bin/troupe, bin/test and their set-up."""

import os
import signal
import tempfile
import unittest
from pathlib import Path

from fake_machine import DEADLINE_S, Machine, make_libtorch


class SetUp(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.machine = Machine(Path(folder.name).resolve())

    def succeed(self, *arguments: str) -> tuple[str, str]:
        """Checks that the program ran as it was called; returns set-up's words and its calls."""
        result = self.machine.run(*arguments)
        expected = "".join(f"<{word}>" for word in (self.machine.folder, *arguments, "typed"))
        self.assertEqual((result.returncode, result.stdout), (0, expected), result.stderr)
        return result.stderr, self.machine.take_calls()

    def give_gpu(self, driver_cuda: str) -> None:
        self.machine.add_tool("nvidia-smi")
        self.machine.write("driver", driver_cuda)

    def test_help_installs_nothing(self) -> None:
        for arguments in (["--help"], ["run", "job.ini", "-h"], ["help"]):
            result = self.machine.run(*arguments)
            self.assertEqual(result.returncode, 0)
            self.assertIn("Usage: troupe", result.stdout)
        self.assertEqual(self.machine.run().returncode, 2)
        self.assertIn("Usage: bin/test", self.machine.run("--help", script="bin/test").stdout)
        self.assertEqual(self.machine.take_calls(), "")
        self.assertFalse((self.machine.checkout / "build").exists())

    def test_a_command_without_workers_fetches_no_libtorch(self) -> None:
        for arguments in (["status", "a b", ""], ["run", "no-such.ini"]):
            _, calls = self.succeed(*arguments)
            self.assertNotRegex(calls, "pip|venv|worker_program|dataset|rapidcheck|clang")

    def test_kubernetes_is_fetched_once_on_request_and_a_missing_micromamba_is_named(self) -> None:
        def set_up_tests() -> str:
            result = self.machine.run(script="bin/test")
            self.assertEqual(result.returncode, 0, result.stderr)
            return result.stderr + self.machine.take_calls()

        self.assertNotIn("micromamba", set_up_tests())
        self.machine.env["TROUPE_KUBERNETES"] = "ON"
        self.assertIn("needs micromamba. Unpack", set_up_tests())
        self.machine.add_tool("micromamba")
        self.assertRegex(set_up_tests(), "micromamba create .* conda-forge kubernetes-server")
        self.assertNotIn("micromamba", set_up_tests())

    def test_the_s3_client_comes_once_micromamba_is_there(self) -> None:
        self.assertNotIn("micromamba", "".join(self.succeed("status")))
        self.machine.add_tool("micromamba")
        self.assertRegex(self.succeed("status")[1], "micromamba create .* conda-forge aws-c-auth")
        self.assertEqual(self.succeed("status"), ("", ""))

    def test_asking_for_s3_or_its_server_fails_without_micromamba(self) -> None:
        for name in ("TROUPE_S3_SERVER", "TROUPE_S3"):
            self.machine.env[name] = "ON"
            result = self.machine.run(script="bin/test")
            self.assertEqual(result.returncode, 1)
            self.assertIn(f"{name}=ON needs micromamba. Unpack", result.stderr)
        self.machine.add_tool("micromamba")
        self.assertEqual(self.machine.run(script="bin/test").returncode, 0)
        self.assertRegex(self.machine.take_calls(), "(?s)aws-c-auth.*minio-server.*TROUPE_S3=ON")

    def test_a_first_run_tells_its_plan_and_fetches_only_what_it_needs(self) -> None:
        said, calls = self.succeed("run", "job.ini")
        self.assertRegex(said, r"(?s)It will:.*apt.*550 MB.*build.*minutes.*installing")
        self.assertRegex(calls, r"satisfy g\+\+.*libcaf-dev.*python3-venv.*ccache")
        self.assertIn("--no-deps torch==2.11.0\n", calls)
        self.assertIn(" cuda-toolkit[cudart,cupti]==13.0.2\n", calls)
        self.assertNotRegex(calls, "sudo|nccl|numpy|dataset|rapidcheck|clang")

    def test_a_script_brings_the_python_package_and_keeps_its_own_words(self) -> None:
        self.machine.write("train.py", "")
        calls = self.succeed("run", "train.py", "--help")[1]
        self.assertRegex(calls, r"(?s)nanobind.*troupe_python")
        self.assertEqual(self.succeed("run", "train.py"), ("", ""))

    def test_the_data_set_comes_when_a_job_names_it(self) -> None:
        self.succeed("run", "job.ini")
        self.machine.write("job.ini", f"[data]\ntrain = {self.machine.data_set}/images.gz\n")
        self.assertEqual(self.succeed("run", "job.ini", "--set", "data.train=mine"), ("", ""))
        self.assertIn("satisfy dataset-fashion-mnist", self.succeed("run", "job.ini")[1])

    def test_the_text_is_written_once_when_a_job_names_it(self) -> None:
        self.assertNotIn("bible", self.succeed("run", "job.ini")[1])
        self.machine.write("job.ini", "[data]\ntrain = ../build/data/bible-kjv.txt\n")
        self.assertIn("satisfy bible-kjv", self.succeed("run", "job.ini")[1])
        text = self.machine.checkout / "build/data/bible-kjv.txt"
        self.assertEqual(text.read_text(), "In the beginning\n")
        self.assertEqual(self.succeed("run", "job.ini"), ("", ""))

    def test_a_current_build_starts_silently_even_through_a_link(self) -> None:
        self.succeed("run", "job.ini")
        (self.machine.checkout / "config/mine.ini").touch()
        for arguments in (["run", "job.ini"], ["status"], ["run", "--help"]):
            self.assertEqual(self.succeed(*arguments), ("", ""))
        (self.machine.tools / "troupe").symlink_to(self.machine.checkout / "bin/troupe")
        result = self.machine.run("status", script="../tools/troupe")
        self.assertEqual((result.returncode, result.stderr), (0, ""))

    def test_a_changed_or_removed_source_is_noticed(self) -> None:
        self.succeed("status")
        source = self.machine.checkout / "net/gate.cpp"
        os.utime(source, (1, 1))
        self.assertIn("ninja", self.succeed("status")[1])
        source.unlink()
        self.assertIn("ninja", self.succeed("status")[1])

    def test_a_failed_build_never_counts_as_current(self) -> None:
        self.succeed("status")
        self.machine.write("broken-source")
        (self.machine.checkout / "net/new.cpp").touch()
        for _ in range(2):
            result = self.machine.run("status")
            self.assertEqual((result.returncode, result.stdout), (1, ""))
            self.assertIn("the build failed", result.stderr)

    def test_a_rebuild_leaves_the_programs_of_a_running_job_alone(self) -> None:
        def worker() -> Path:
            self.succeed("run", "job.ini")
            return Path((self.machine.folder / "ran-from").read_text().strip(), "troupe-worker")

        first = worker()
        before = first.read_text()
        (self.machine.checkout / "net/new.cpp").touch()
        self.assertNotEqual(worker().read_text(), before)
        self.assertEqual(first.read_text(), before)

    def test_libtorch_is_torch_root_then_the_active_python_then_the_wheel(self) -> None:
        active = make_libtorch(self.machine.folder / "active", minor=10)
        self.machine.write("active-torch", str(active))
        calls = self.succeed("agent")[1]
        self.assertIn(f"-DTORCH_ROOT={active} ", calls)
        self.assertNotIn("pip", calls)

        named = make_libtorch(self.machine.folder / "named")
        self.machine.env["TORCH_ROOT"] = "named"
        self.assertIn(f"-DTORCH_ROOT={named} ", self.succeed("agent")[1])

        old = make_libtorch(self.machine.folder / "old", minor=9)
        self.machine.env["TORCH_ROOT"] = str(old)
        result = self.machine.run("agent")
        self.assertEqual(result.returncode, 2)
        self.assertIn("holds no libtorch 2.10 or later", result.stderr)

        del self.machine.env["TORCH_ROOT"]
        self.machine.write("active-torch", str(old))
        self.assertRegex(self.succeed("agent")[1], "-DTORCH_ROOT=.*build/venv")

    def test_the_nearest_wheel_stands_in_for_the_pinned_one(self) -> None:
        self.machine.write("torch-versions", "2.14.0, 2.10.1, 2.10.0, 2.9.1")
        self.assertIn("taking 2.10.1", self.succeed("agent")[0])

    def test_a_user_installs_through_sudo(self) -> None:
        self.machine.write("uid", "1000")
        self.assertRegex(self.succeed("status")[1], "sudo .*apt-get.*satisfy")

    def test_without_sudo_or_apt_what_is_missing_is_listed(self) -> None:
        self.machine.write("uid", "1000")
        for tool, gives_command in (("sudo", True), ("apt-get", False)):
            (self.machine.tools / tool).unlink()
            result = self.machine.run("run", "job.ini")
            self.assertEqual(result.returncode, 1)
            self.assertRegex(result.stderr, "(?s)Boost 1.81 or later.*CMake 3.25 or later")
            self.assertEqual("apt-get satisfy" in result.stderr, gives_command)
            self.assertNotRegex(self.machine.take_calls(), "apt-get|pip install")

    def test_of_two_at_once_the_second_waits_and_downloads_nothing(self) -> None:
        first, _ = self.machine.start_and_hold("pip")
        second = self.machine.start("run", "job.ini")
        assert second.stderr is not None
        self.assertIn("waiting for another set-up", second.stderr.readline())
        self.machine.release("pip")
        for process in (first, second):
            self.assertIn("<run><job.ini>", process.communicate("", DEADLINE_S)[0])
        calls = self.machine.take_calls()
        self.assertEqual((calls.count("satisfy"), calls.count("torch==")), (1, 1))

    def test_an_interrupted_apt_is_finished_next_time(self) -> None:
        process, _ = self.machine.start_and_hold("apt")
        os.killpg(process.pid, signal.SIGKILL)
        process.communicate("", DEADLINE_S)
        self.machine.release("apt")
        self.machine.take_calls()
        self.assertRegex(self.succeed("status")[1], r"(?s)dpkg --configure.*satisfy.* g\+\+")

    def test_a_signal_ends_the_step_under_way_and_the_next_call_goes_on(self) -> None:
        for step, number in (("pip", signal.SIGINT), ("ninja", signal.SIGTERM)):
            process, pid = self.machine.start_and_hold(step)
            process.send_signal(number)
            self.assertIn("interrupted", process.communicate("", DEADLINE_S)[1])
            self.assertEqual(process.returncode, 128 + number)
            self.assertRaises(ProcessLookupError, os.kill, pid, 0)
            self.machine.release(step)
        self.succeed("run", "job.ini")
        self.assertTrue(list(self.machine.checkout.glob("build/venv/**/libtorch_cpu.so")))

    def test_a_gpu_brings_all_of_torch_and_the_cuda_module(self) -> None:
        self.give_gpu("13.0")
        self.machine.write("toolkit")
        said, calls = self.succeed("agent")
        self.assertNotIn("cannot be used", said)
        self.assertRegex(calls, r"(?s) torch numpy\n.*\[crt,cccl\].*worker_program troupe_cuda")

    def test_a_gpu_that_cannot_be_used_is_reported_with_the_cure(self) -> None:
        self.give_gpu("12.4")
        said, calls = self.succeed("agent")
        self.assertIn("runs only CUDA 12. Update the driver", said)
        self.assertNotIn("numpy", calls)
        self.machine.write("driver", "13.0")
        for name, cuda, words in (("a", False, "CPUs only"), ("b", True, "CUDA 13 toolkit")):
            libtorch = make_libtorch(self.machine.folder / name, cuda=cuda)
            self.machine.env["TORCH_ROOT"] = str(libtorch)
            self.assertIn(words, self.succeed("agent")[0])

    def test_bin_test_adds_what_tests_need_and_hands_its_arguments_to_ctest(self) -> None:
        result = self.machine.run("-R", "a b", script="bin/test")
        self.assertEqual(result.returncode, 0, result.stderr)
        calls = self.machine.take_calls()
        for words in ("librapidcheck-dev", "numpy safetensors", "nvidia-nccl-cu13==2.28.9"):
            self.assertIn(words, calls)
        self.assertRegex(calls, "-DTROUPE_TEST_PYTHON=.*build/venv/bin/python")
        self.assertTrue(calls.endswith("ctest --preset default -R a b\n"))


if __name__ == "__main__":
    # A shell that starts a test in the background has SIGINT ignored, and children inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    unittest.main()
