"""`troupe launch` with a TROUPE_HOME that is full, read-only or on an odd file system."""

import os
import subprocess
import unittest

from launching import TELLER, LaunchTest, isolate


class Homes(LaunchTest):
    def setUp(self) -> None:
        super().setUp()
        self.script(TELLER)
        self.home = self.folder / "home"
        self.home.mkdir()
        self.mount("-t", "tmpfs", "-o", "size=8k", "none")
        self.addCleanup(subprocess.check_call, ["umount", "--lazy", str(self.home)])

    def mount(self, *words: str) -> None:
        subprocess.run(["mount", *words, self.home], check=True)

    def fill(self) -> None:
        self.assertRaises(OSError, (self.home / "filler").write_bytes, bytes(1 << 20))

    def in_stand_in(self, pattern: str) -> int:
        return len(list(self.folder.glob(f"tmp/troupe-home-*/{pattern}")))

    def start_two_nodes(self) -> list[subprocess.Popen[str]]:
        nodes = [self.start("--nnodes=2", f"--node-rank={rank}", "s.py") for rank in (0, 1)]
        self.assertEqual(len(self.pids(0)), 2)
        self.assertEqual(self.job()["world_size"], 2)
        return nodes

    def test_a_full_home_gets_the_key_in_use_once_it_has_room(self) -> None:
        self.fill()
        nodes = self.start_two_nodes()
        self.assertEqual(self.in_stand_in("cluster.key"), 1)
        (self.home / "filler").unlink()
        self.assertEqual(self.job()["state"], "training")
        self.assertTrue((self.home / "cluster.key").exists())
        self.finish(*nodes)

    def test_a_key_in_a_read_only_volume_is_used_and_not_copied(self) -> None:
        (self.home / "data").write_text("secret")
        (self.home / "data").chmod(0o400)
        (self.home / "cluster.key").symlink_to("data")
        self.mount("-o", "remount,bind,ro")
        nodes = self.start_two_nodes()
        self.assertEqual((self.in_stand_in("supervisors/*"), self.in_stand_in("*.key")), (1, 0))
        self.finish(*nodes)

    def test_a_file_system_may_lack_locks_links_or_modes(self) -> None:
        self.env["LD_PRELOAD"] = os.environ["ODD_FILE_SYSTEM"]
        self.env["ASAN_OPTIONS"] = "verify_asan_link_order=0"
        for lack, moved in (("locks", "supervisors/*"), ("links", "*.key"), ("modes", "*.key")):
            self.env["LACKS"] = lack
            nodes = self.start_two_nodes()
            self.assertEqual(self.in_stand_in(moved), 1)
            self.finish(*nodes)
            for pattern in ("env0.*", "done", "**/cluster.key"):
                for file in self.folder.glob(pattern):
                    file.unlink()


if __name__ == "__main__":
    isolate("launching with an odd home")
    unittest.main()
