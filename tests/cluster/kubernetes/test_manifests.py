"""A real API server takes the manifests, and its controllers make pods of them."""

import json
import sys
import tempfile
import unittest
from pathlib import Path
from typing import Any

from control_plane import PROGRAMS, ControlPlane
from launching import isolate
from shipped import FOLDER, manifest, wait_until


class Manifests(unittest.TestCase):
    api: ControlPlane

    @classmethod
    def setUpClass(cls) -> None:
        temporary = tempfile.TemporaryDirectory(prefix="troupe-test-")
        cls.addClassCleanup(temporary.cleanup)
        cls.api = ControlPlane(Path(temporary.name))
        cls.addClassCleanup(cls.api.close)
        cls.api.start()
        wait_until("pods can be made", lambda: cls.api.get("serviceaccounts")["items"])
        levels = [f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn")]
        cls.api.kubectl("label", "namespace", "default", *levels)

    def refusal(self, workload: Any) -> str:
        workload["metadata"]["name"] = "spoilt"
        done = self.api.attempt("create", "--dry-run=server", "-f-", text=json.dumps(workload))
        return done.stderr if done.returncode != 0 else ""

    def selected(self, labels: dict[str, str]) -> list[str]:
        selector = ",".join(f"{name}={value}" for name, value in labels.items())
        return [each["metadata"]["name"] for each in self.api.get("pods", "-l", selector)["items"]]

    def test_the_server_finds_a_misspelt_field_and_a_pod_of_root(self) -> None:
        agents = manifest("Deployment")
        pod = agents["spec"]["template"]["spec"]
        pod["securityContext"]["runAsUser"] = 0
        wait_until("root is refused", lambda: "runAsUser=0" in self.refusal(agents))
        pod["gracePeriod"] = 1
        self.assertIn("unknown field", self.refusal(agents))

    def test_the_manifests_make_restricted_pods_that_the_selectors_find(self) -> None:
        key = ("secret", "generic", "troupe-key", "--from-file=cluster.key=/dev/stdin")
        self.api.kubectl("create", *key, text="not a real key")
        self.api.kubectl("apply", "--validate=strict", "-k", str(FOLDER))
        agents = manifest("Deployment")["spec"]["replicas"]
        wait_until("all pods exist", lambda: len(self.api.get("pods")["items"]) == agents + 1)
        for pod in self.api.get("pods")["items"]:
            for container in pod["spec"]["initContainers"] + pod["spec"]["containers"]:
                self.assertEqual(container["image"], "registry.example/troupe:1")
        served = manifest("Service")["spec"]["selector"]
        self.assertEqual(self.selected(served), ["troupe-supervisor-0"])
        guarded = manifest("NetworkPolicy")["spec"]["podSelector"]["matchLabels"]
        self.assertEqual(len(self.selected(guarded)), agents + 1)
        wait_until(
            "the budget covers the agents",
            lambda: self.api.get("pdb/troupe-agent")["status"]["expectedPods"] == agents,
        )

        self.api.kubectl("delete", "-k", str(FOLDER))
        self.assertEqual(list(self.api.get("secret/troupe-key")["data"]), ["cluster.key"])
        claim = self.api.get("pvc/data-troupe-supervisor-0")["metadata"]
        self.assertFalse(claim.keys() & {"ownerReferences", "deletionTimestamp"})


if __name__ == "__main__":
    if not (PROGRAMS / "kube-apiserver").exists():
        sys.exit(
            print("SKIPPED: Kubernetes's check of manifests; TROUPE_KUBERNETES=ON installs it")
        )
    isolate("Kubernetes's check of manifests")
    unittest.main()
