"""An S3 server that is reached over several links, each of which is capped."""

import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench.job import ROOT
from bench.process import running

LINK_BITS_PER_SECOND = 200_000_000
PORT = 9000


def _run(command: str) -> None:
    path = f"{os.environ['PATH']}:/usr/sbin:/sbin"
    subprocess.run(command.split(), env={"PATH": path}, check=True)


@contextmanager
def capped_store(folder: Path, links: int) -> Iterator[list[dict[str, str]]]:
    """Gives, for each link, the variables of a client that uses it. The bucket is "bucket"."""
    # The server has a network namespace of its own, and the links end with that.
    command = [
        "unshare",
        "--net",
        "sh",
        "-c",
        'PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@"',
        "sh",
    ]
    command += [f"{ROOT}/tests/support/s3_server.sh", str(folder / "s3"), f"0.0.0.0:{PORT}"]
    with running(command, folder / "s3.log", {}) as server:
        server.wait_for("listening", lambda: re.search("^API:", server.log.read_text(), re.M))
        variables = dict(re.findall(r"^(AWS_\w+)=(.*)$", server.log.read_text(), re.M))
        pid = server.popen.pid
        clients = []
        for link in range(links):
            name, subnet = f"s{pid}-{link}", f"10.{pid % 256}.{link}"
            _run(f"ip link add {name} type veth peer name {name} netns {pid}")
            for host, side in enumerate(("", f"nsenter --net --target {pid}"), 1):
                _run(f"{side} ip address add {subnet}.{host}/24 dev {name}")
                _run(f"{side} ip link set {name} up")
                _run(
                    f"{side} tc qdisc add dev {name} root tbf rate {LINK_BITS_PER_SECOND} "
                    "burst 1mb latency 200ms"
                )
            clients.append(variables | {"AWS_ENDPOINT_URL": f"http://{subnet}.2:{PORT}"})
        yield clients
