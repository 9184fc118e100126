"""What someone gets who has only the archive. isolate.py starts this."""

import json
import os
import re
import shutil
import signal
import struct
import time
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import other_machine
from other_machine import (
    CXX,
    DEADLINE_S,
    DEVELOPMENT_HEADERS,
    FILES,
    HIDDEN,
    JOB,
    NOBODY,
    PREFIX,
    TORCH,
    WORK,
    User,
    Word,
    libraries_of,
    new_folder,
    old_libtorch,
    python_with,
    torch_version,
)

TROUPE = PREFIX / "bin/troupe"
PROJECT = WORK / "tests/project"
WITH_TORCH = {"TORCH_ROOT": TORCH}
LONG = ("--set", "job.steps=1000000000", "--set", "job.checkpoint-every=1000000")
LEAST_ACCURACY = {"own-model": 0.9, "own-loop": 0.9}


class PackageTest(unittest.TestCase):
    def train(self, user: User, program: Path, *options: Word, job: Path = JOB) -> str:
        output = user.run(program, "run", job, "--out", "out", *options)
        self.assertGreater((user.home / "out/model.safetensors").stat().st_size, 0)
        return output

    def refusal(self, user: User, *options: Word) -> str:
        return user.run(TROUPE, "run", JOB, *options, status=2)


class Archive(PackageTest):
    def test_an_unprivileged_user_trains_on_a_bare_machine(self) -> None:
        user = User(WITH_TORCH, bare=True)
        job = PREFIX / "share/troupe/config/fashion-mnist.ini"
        self.train(user, TROUPE, "--workers", "2", "--set", "job.steps=20", job=job)
        if HIDDEN:
            self.assertEqual(os.listdir(HIDDEN), [])
            if Path("/proc/self/uid_map").read_text().split()[2] != "1":
                self.assertEqual((user.home / "out/model.safetensors").stat().st_uid, NOBODY)

    def test_it_holds_the_manifests_for_kubernetes(self) -> None:
        shipped = os.listdir(PREFIX / "share/troupe/config/kubernetes")
        self.assertLessEqual({"kustomization.yaml", "agents.yaml", "Dockerfile"}, set(shipped))

    def test_cmake_install_gives_the_same_files_and_works_through_a_link(self) -> None:
        def listing(prefix: Path) -> list[Path]:
            return sorted(path.relative_to(prefix) for path in prefix.rglob("*"))

        self.assertEqual(listing(FILES / "by cmake"), listing(PREFIX))
        user = User(WITH_TORCH, bare=True)
        (user.home / "link").symlink_to(FILES / "by cmake/bin/troupe")
        self.train(user, user.home / "link")

    def test_libraries_come_from_the_archive_with_their_licences(self) -> None:
        runtimes = libraries_of(TORCH / "lib/libtorch_cpu.so").keys() | {"libtorch_cpu.so"}
        for binary in ("bin/troupe", "bin/troupe-worker", "lib/libtroupe.so"):
            found = libraries_of(PREFIX / binary)
            self.assertEqual("libtorch_cpu.so" in found, binary != "bin/troupe")
            for name in found.keys() - runtimes:
                self.assertEqual(Path(found[name]).resolve(), PREFIX / "lib/troupe" / name)
        if shutil.which("dpkg-query"):
            licences = " ".join(os.listdir(PREFIX / "share/troupe/licenses"))
            for library in (PREFIX / "lib/troupe").glob("*.so*"):
                stem = re.split(r"[._]", library.name)[0]
                self.assertIn({"libcrypto": "libssl", "libz": "zlib"}.get(stem, stem), licences)

    def test_the_s3_module_has_its_libraries_and_their_licences(self) -> None:
        module = PREFIX / "lib/s3/libtroupe_s3.so"
        if not module.exists() and os.environ.get("TROUPE_S3") != "ON":
            self.skipTest("this build has no S3 module")
        found = libraries_of(module)
        self.assertIn("libs2n.so.1", found)
        for name in found.keys() - libraries_of(TORCH / "lib/libtorch_cpu.so").keys():
            self.assertTrue(Path(found[name]).resolve().is_relative_to(PREFIX), name)
        licences = " ".join(os.listdir(PREFIX / "share/troupe/licenses"))
        for library in set(module.parent.iterdir()) - {module}:
            self.assertIn(library.name.removeprefix("lib").partition(".")[0], licences)

    def test_the_cuda_module_binds_to_nothing_of_its_host(self) -> None:
        module = PREFIX / "lib/libtroupe_cuda.so"
        if not module.exists():
            self.skipTest("this build has no CUDA module")
        symbols = User({}).run("nm", "--dynamic", "--format=just-symbols", module).split()
        self.assertEqual([s for s in symbols if "troupe" in s], ["troupe_cuda_module_4"])

    def test_each_header_compiles_alone_and_the_umbrella_has_all(self) -> None:
        include = PREFIX / "include"
        self.assertEqual(os.listdir(include), ["troupe"])
        folders = (include, TORCH / "include", TORCH / "include/torch/csrc/api/include")

        def included_by(header: Path) -> str:
            flags = ("-std=c++20", "-fsyntax-only", "-Wall", "-Wextra", "-Werror", "-H", "-xc++")
            paths = (f"-I{folders[0]}", *(f"-isystem{folder}" for folder in folders[1:]))
            source = f"#include <troupe/{header.name}>\n"
            return User({}).run(CXX, *flags, *paths, "-", typed=source)

        headers = sorted((include / "troupe").iterdir())
        with ThreadPoolExecutor(2) as pool:
            seen = dict(zip(headers, pool.map(included_by, headers), strict=True))
        for header, files in seen.items():
            self.assertTrue(str(header) in seen[include / "troupe/troupe.hpp"], header.name)
            foreign = re.findall(rf"^\.+ (/.*/(?:{'|'.join(DEVELOPMENT_HEADERS)})/.*)", files, re.M)
            self.assertEqual([file for file in foreign if not file.startswith(str(TORCH))], [])


class FindingLibtorch(PackageTest):
    def test_it_takes_the_torch_of_python(self) -> None:
        user = User(python_with(TORCH))
        shutil.copytree(old_libtorch(), user.home / "torch")  # Python would look here first.
        self.train(user, TROUPE)

    def test_it_falls_back_to_where_it_was_built(self) -> None:
        other_machine.record_libtorch(PREFIX, TORCH)
        self.addCleanup(other_machine.record_libtorch, PREFIX, FILES / "gone")
        self.train(User(python_with(old_libtorch())), TROUPE)

    def test_with_none_it_says_what_to_install(self) -> None:
        for user in (User({}, bare=True), User(python_with(None))):
            self.assertIn(
                f"found no libtorch; run `pip install torch=={torch_version()}`", self.refusal(user)
            )

    def test_another_version_is_named(self) -> None:
        old = old_libtorch()
        for variables in (python_with(old), python_with(TORCH) | {"TORCH_ROOT": str(old)}):
            message = self.refusal(User(variables))
            self.assertIn(f"{old} is libtorch 1.2.3", message)
            self.assertIn(f"pip install torch=={torch_version()}", message)
        self.assertIn("has no lib/libtorch_cpu.so", self.refusal(User({"TORCH_ROOT": FILES})))

    def test_cmake_finds_it_in_the_same_way_and_as_torchs_package_does(self) -> None:
        old = old_libtorch()
        for output in (
            User(python_with(TORCH)).configure(PROJECT),
            User(python_with(old)).configure(PROJECT, f"-DCMAKE_PREFIX_PATH={TORCH}/share/cmake"),
        ):
            self.assertIn(f"Torch_DIR is {TORCH}/share/cmake/Torch", output)
        output = User(python_with(None)).configure(PROJECT, status=1)
        self.assertIn(f"pip install torch=={torch_version()}", output)
        # This is what an earlier find_package(Torch) leaves.
        output = User(WITH_TORCH).configure(PROJECT, f"-DTORCH_INSTALL_PREFIX={old}", status=1)
        self.assertIn(f"{old} is libtorch 1.2.3", output)


class OwnProgram(PackageTest):
    built: Path
    mine: Path

    @classmethod
    def setUpClass(cls) -> None:
        cls.built = User(WITH_TORCH).build(PROJECT)
        cls.mine = cls.built / "mine"

    def test_it_is_the_command_and_its_own_worker(self) -> None:
        user = User({}, bare=True)
        self.assertIn(f"Usage: {self.mine} COMMAND", user.run(self.mine, "--help"))
        self.assertEqual(user.run(self.mine, "run", JOB, *LONG, "--detach"), "1\n")
        self.addCleanup(user.run, self.mine, "cancel", "1")
        worker = Path("/proc", str(self.await_worker(user)))
        self.assertEqual((worker / "cmdline").read_text(), f"{self.mine}\0")
        (search,) = re.findall(
            r"(?:^|\0)LD_LIBRARY_PATH=([^\0]*)", (worker / "environ").read_text()
        )
        if (module := PREFIX / "lib/libtroupe_cuda.so").exists():
            found = libraries_of(module, search)
            self.assertEqual(found["libtorch_cuda.so"], f"{TORCH}/lib/libtorch_cuda.so")
            if (TORCH.parent / "nvidia/nccl").exists():
                self.assertIn(str(TORCH.parent), found["libnccl.so.2"])

    def await_worker(self, user: User) -> int:
        deadline = time.monotonic() + DEADLINE_S
        while time.monotonic() < deadline:
            workers = json.loads(user.run(self.mine, "status", "1", "--json"))["workers"]
            if workers and workers[0].get("pid"):
                return int(workers[0]["pid"])
        raise TimeoutError

    def test_its_console_takes_its_own_hint(self) -> None:
        typed = f"run {JOB} {' '.join(LONG)}\n{self.mine} scale 1 1\ncancel 1\n"
        output = User({}, bare=True).run(self.mine, "console", typed=typed)
        self.assertIn("try: scale 1 4", output)
        self.assertNotIn("unknown command", output)

    def test_a_signal_cancels_the_job_whichever_thread_gets_it(self) -> None:
        with User({}, bare=True).start(self.mine, "run", JOB, *LONG) as process:
            try:
                assert process.stdout is not None
                hint = next(line for line in process.stdout if line.startswith("try"))
                self.assertIn(f"{self.mine} scale 1 4", hint)
                process.send_signal(signal.SIGTERM)
                output, _ = process.communicate(timeout=DEADLINE_S)
            finally:
                process.kill()
        self.assertEqual(process.returncode, 130, output)

    def test_its_agent_finds_the_built_in_worker(self) -> None:
        self.train(User({}, bare=True), self.mine, "--set", "job.program=")

    def test_under_troupe_it_keeps_the_libtorch_that_it_was_linked_with(self) -> None:
        self.train(User(python_with(None)), TROUPE, "--set", f"job.program={self.mine}")

    def test_it_still_serves_when_its_libraries_have_moved(self) -> None:
        moved = altered(self.mine, b"/files/", b"/FILES/")
        option = ("--set", f"job.program={moved}")
        self.assertIn("pip install torch==", self.refusal(User(python_with(None)), *option))
        self.train(User(WITH_TORCH, bare=True), TROUPE, *option)

    def test_its_id_covers_the_library(self) -> None:
        copy = shutil.copytree(PREFIX / "lib", new_folder() / "lib", symlinks=True)
        user = User({"LD_LIBRARY_PATH": copy})
        first = User({}).run(self.built / "identify")
        with user.start(self.built / "identify") as process:
            assert process.stdin is not None and process.stdout is not None
            print(file=process.stdin, flush=True)
            self.assertEqual(process.stdout.readline(), first)
            self.assertEqual(process.stdout.readline(), "replaced: 0\n")
            alter_last_instruction((copy / "libtroupe.so").resolve())
            self.assertEqual(process.communicate("\n", DEADLINE_S)[0], "replaced: 1\n")
        self.assertNotEqual(user.run(self.built / "identify"), first)

    def test_its_id_covers_constants_but_not_where_its_libraries_are(self) -> None:
        identify = self.built / "identify"
        user = User({"LD_LIBRARY_PATH": f"{PREFIX}/lib:{TORCH}/lib"})
        first = user.run(identify)
        self.assertNotEqual(user.run(altered(identify, b"replaced: ", b"REPLACED: ")), first)
        self.assertEqual(user.run(altered(identify, b"/files/", b"/FILES/")), first)


def altered(program: Path, old: bytes, new: bytes) -> Path:
    code = program.read_bytes()
    assert old in code
    copy = new_folder() / program.name
    copy.write_bytes(code.replace(old, new))
    copy.chmod(0o755)
    return copy


def alter_last_instruction(library: Path) -> None:
    """Replaces the file, as a linker would."""
    code = bytearray(library.read_bytes())
    table, size, count = struct.unpack_from("=32xQ14xHH", code)
    for entry in range(table, table + size * count, size):
        kind, flags, offset, length = struct.unpack_from("=IIQ16xQ", code, entry)
        if kind == 1 and flags & 1:  # PT_LOAD and PF_X
            code[offset + length - 1] ^= 1
    library.unlink()
    library.write_bytes(code)


class Examples(PackageTest):
    """Each folder of examples/ that has a CMakeLists.txt, and builds one program."""

    def test_each_builds_as_an_outside_project_and_runs_on_a_bare_machine(self) -> None:
        examples = sorted(
            file.parent for file in PREFIX.glob("share/troupe/examples/*/CMakeLists.txt")
        )
        with ThreadPoolExecutor(2) as pool:
            builds = list(pool.map(lambda example: User(WITH_TORCH).build(example), examples))
        for example, build in zip(examples, builds, strict=True):
            with self.subTest(example.name):
                (program,) = (f for f in build.iterdir() if f.is_file() and os.access(f, os.X_OK))
                user = User({}, bare=True)
                if not (example / "job.ini").exists():
                    user.run(program)  # It is a driver.
                    continue
                self.train(user, program, job=example / "job.ini")
                if least := LEAST_ACCURACY.get(example.name):
                    events = (user.home / "out/events.jsonl").read_text().splitlines()
                    scores = [e for e in map(json.loads, events) if e["event"] == "evaluated"]
                    self.assertGreaterEqual(scores[-1]["accuracy"], least)


if __name__ == "__main__":
    other_machine.set_up()
    unittest.main()
