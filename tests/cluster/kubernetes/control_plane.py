"""etcd, an API server and the controllers, on loopback. With no kubelet, pods stay pending.

It needs a network namespace of its own, where the usual ports are free.
"""

import contextlib
import json
import os
import secrets
import subprocess
from pathlib import Path
from typing import Any

from shipped import DEADLINE_S, wait_until

PROGRAMS = Path(os.environ["KUBERNETES"])


class ControlPlane(contextlib.ExitStack):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder
        self.env = {"HOME": str(folder), "KUBECONFIG": str(folder / "kubeconfig")}
        self.servers: dict[str, subprocess.Popen[bytes]] = {}

    def start(self) -> None:
        token = secrets.token_hex(16)
        (self.folder / "tokens").write_text(f"{token},admin,admin,system:masters\n")
        server = {"server": "https://127.0.0.1:6443", "certificate-authority": "apiserver.crt"}
        config = {
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        (self.folder / "kubeconfig").write_text(json.dumps(config))
        self.serve("etcd")
        self.serve(
            "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/24",
            "--cert-dir=.",
            "--token-auth-file=tokens",
            "--service-account-issuer=test",
            "--service-account-key-file=apiserver.key",
            "--service-account-signing-key-file=apiserver.key",
        )
        wait_until("the API server is ready", self.is_ready)
        self.serve(
            "kube-controller-manager",
            "--kubeconfig=kubeconfig",
            "--controllers=serviceaccount,deployment,replicaset,statefulset,disruption",
            "--leader-elect=false",
            "--secure-port=0",
        )

    def serve(self, name: str, *options: str) -> None:
        with (self.folder / f"{name}.log").open("w") as log:
            self.servers[name] = subprocess.Popen(
                [PROGRAMS / name, *options], cwd=self.folder, env=self.env, stdout=log, stderr=log
            )
        self.enter_context(self.servers[name])
        self.callback(self.servers[name].kill)

    def is_ready(self) -> bool:
        return self.attempt("get", "--raw=/readyz").returncode == 0

    def attempt(self, *words: str, text: str = "") -> subprocess.CompletedProcess[str]:
        for name, server in self.servers.items():
            assert server.poll() is None, (self.folder / f"{name}.log").read_text()
        return subprocess.run(
            [PROGRAMS / "kubectl", "--warnings-as-errors", *words],
            env=self.env,
            input=text,
            capture_output=True,
            text=True,
            timeout=DEADLINE_S,
        )

    def kubectl(self, *words: str, text: str = "") -> str:
        done = self.attempt(*words, text=text)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def get(self, *words: str) -> Any:
        return json.loads(self.kubectl("get", *words, "--output=json"))
