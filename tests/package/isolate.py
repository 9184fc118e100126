"""Usage: isolate.py BUILD_FOLDER TORCH_ROOT [UNITTEST OPTIONS]

Makes the archive, and runs test_package.py on it in a private mount namespace, if one is allowed.
The temporary folder is removed from outside that namespace, where nothing is mounted in it.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parent.parent


def namespace_command() -> list[str]:
    for options in (["--mount"], ["--mount", "--map-root-user"]):
        command = ["unshare", *options, "--propagation=private"]
        trial = [*command, "mount", "-t", "tmpfs", "none", str(CHECKOUT)]
        if subprocess.run(trial, capture_output=True).returncode == 0:
            return command
    print("SKIPPED: hiding the checkout from the archive's test, which needs a mount namespace")
    return []


def main() -> int:
    build, torch, *options = sys.argv[1:]
    os.umask(0o022)
    with tempfile.TemporaryDirectory(prefix="troupe-package-") as name:
        work = Path(name).resolve()
        work.chmod(0o755)
        subprocess.run(["cpack", "--config", f"{build}/CPackConfig.cmake", "-B", work], check=True)
        install = ["cmake", "--install", os.path.abspath(build), "--prefix", "files/by cmake"]
        subprocess.run(install, cwd=work, check=True, stdout=subprocess.DEVNULL)
        shutil.copytree(HERE, work / "tests")
        shutil.copytree(HERE.parent / "formats/1", work / "files/job")
        namespace = namespace_command()
        variables = {
            "PACKAGE_WORK": str(work),
            "PACKAGE_TORCH": str(Path(torch).resolve()),
            "PACKAGE_HIDE": str(CHECKOUT) if namespace else "",
        }
        python = [os.path.realpath(sys.executable), "-B", f"{work}/tests/test_package.py"]
        return subprocess.run(
            [*namespace, *python, "--verbose", *options], cwd=work, env=os.environ | variables
        ).returncode


if __name__ == "__main__":
    sys.exit(main())
