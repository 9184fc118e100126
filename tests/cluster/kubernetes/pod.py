"""Runs a pod's template in namespaces, in place of a kubelet and a container runtime.

It does not apply resource limits, seccomp or network policies.
"""

import os
import signal
import subprocess
from pathlib import Path
from typing import Any

from launching import TROUPE, children_of
from pod_network import PodNetwork
from shipped import DEADLINE_S, wait_until

CONTAINER = Path(__file__).with_name("container.sh")
# What stands for the image, apart from the system's programs: troupe's build and libtorch.
IMAGE = os.environ["IMAGE_FOLDERS"].split(":")


class Pod:
    """`cluster` holds job/ for the image, secrets/NAME/ and claims/NAME/."""

    def __init__(self, name: str, template: Any, cluster: Path, network: PodNetwork) -> None:
        self.name, self.spec, self.cluster = name, template["spec"], cluster
        (self.container,) = self.spec["containers"]
        self.user = self.spec["securityContext"]
        assert self.spec["shareProcessNamespace"], "only this kind of pod is imitated"
        # The pause container. Its children are reaped, and it ends with this process.
        namespaces = ["--net", "--uts", "--ipc", "--pid", "--kill-child"]
        pause = 'echo "$0" >/proc/sys/kernel/hostname && echo && exec env --ignore-signal=CHLD cat'
        self.sandbox = subprocess.Popen(
            ["unshare", *namespaces, "sh", "-c", pause, name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self.sandbox.stdout and self.sandbox.stdout.readline()
        (self.pause,) = children_of(self.sandbox.pid)
        self.address = network.attach(self.pause)
        self.folder = cluster / "pods" / self.address
        (self.folder / "root").mkdir(parents=True)
        (self.folder / "hosts").write_text(f"{network.hosts()}{self.address} {name}\n")
        (self.folder / "hosts").chmod(0o644)
        self.log = self.folder / "log"
        self.main: subprocess.Popen[bytes] | None = None
        self.volumes = {each["name"]: self.make_volume(each) for each in self.spec["volumes"]}

    def make_volume(self, volume: Any) -> Path:
        folder: Path = self.folder / volume["name"]
        folder.mkdir()
        self.give_to_group(folder, 0o2777)
        if "emptyDir" not in volume:
            for source in (self.cluster / "secrets" / volume["secret"]["secretName"]).iterdir():
                (folder / source.name).write_bytes(source.read_bytes())
                self.give_to_group(folder / source.name, volume["secret"]["defaultMode"] | 0o440)
        return folder

    def claim(self, name: str) -> None:
        """Adds a volume that outlives the pod."""
        self.volumes[name] = self.cluster / "claims" / name
        self.volumes[name].mkdir(parents=True, exist_ok=True)
        self.give_to_group(self.volumes[name], 0o2775)

    def give_to_group(self, path: Path, mode: int) -> None:
        os.chown(path, 0, self.user["fsGroup"])
        path.chmod(mode)

    def variables(self, container: Any) -> dict[str, str]:
        fields = {"status.podIP": self.address}
        return {"PATH": f"{Path(TROUPE).parent}:/usr/bin:/bin"} | {
            each["name"]: each.get("value") or fields[each["valueFrom"]["fieldRef"]["fieldPath"]]
            for each in container.get("env", [])
        }

    def inside(self, container: Any, command: list[str]) -> list[str]:
        mounts = [(self.folder / "hosts", "/etc/hosts", "ro"), (self.cluster / "job", "/job", "ro")]
        mounts += [
            (self.volumes[each["name"]], each["mountPath"], "ro" if each.get("readOnly") else "rw")
            for each in container["volumeMounts"]
        ]
        # Last, as a checkout may be under /tmp.
        mounts += [(Path(folder), folder, "ro") for folder in IMAGE]
        words = [
            *("nsenter", f"--target={self.pause}", "--net", "--uts", "--ipc", "--pid"),
            *("unshare", "--mount", "bash", CONTAINER, self.folder / "root"),
            *(self.user[key] for key in ("runAsUser", "runAsGroup", "fsGroup")),
            *(word for mount in mounts for word in mount),
            "--",
            *(f"{name}={value}" for name, value in self.variables(container).items()),
        ]
        return [*map(str, words), *command]

    def command_of(self, container: Any) -> list[str]:
        words = container["command"]
        for name, value in self.variables(container).items():
            words = [word.replace(f"$({name})", value) for word in words]
        return self.inside(container, words)

    def start(self) -> None:
        with self.log.open("w") as log:
            for each in self.spec["initContainers"]:
                subprocess.run(self.command_of(each), stdout=log, stderr=log, check=True)
            self.main = subprocess.Popen(self.command_of(self.container), stdout=log, stderr=log)

    def execute(self, *command: str) -> subprocess.CompletedProcess[str]:
        """As `kubectl exec`."""
        words = self.inside(self.container, list(command))
        return subprocess.run(words, capture_output=True, text=True, timeout=DEADLINE_S)

    def passes(self, probe: str) -> bool:
        assert self.main and self.main.poll() is None, f"{self.name} has ended"
        return self.execute(*self.container[probe]["exec"]["command"]).returncode == 0

    def await_probe(self, probe: str) -> None:
        wait_until(f"{self.name} passes its {probe}", lambda: self.passes(probe))

    def send(self, number: int) -> None:
        """Signals the container's first process."""
        assert self.main
        (pid,) = children_of(self.main.pid)
        os.kill(pid, number)

    def freeze(self) -> None:
        """Stops that process, upon which nsenter stops itself."""
        assert self.main
        self.send(signal.SIGSTOP)
        os.waitid(os.P_PID, self.main.pid, os.WSTOPPED)

    def delete(self, grace_s: int | None = None) -> int:
        """SIGTERM, and SIGKILL after the grace period. Returns the container's status."""
        assert self.main
        if grace_s is None:
            grace_s = self.spec["terminationGracePeriodSeconds"]
        self.send(signal.SIGTERM)
        try:
            self.main.wait(grace_s)
        except subprocess.TimeoutExpired:
            self.send(signal.SIGKILL)
        self.destroy()
        return self.main.returncode

    def destroy(self) -> None:
        """Ends pid 1, upon which the kernel sends SIGKILL to all that is left in the pod."""
        if self.main:
            self.main.send_signal(signal.SIGCONT)
        if self.sandbox.returncode is None:
            self.sandbox.communicate(timeout=DEADLINE_S)
        if self.main:
            self.main.wait(DEADLINE_S)
