"""A pod network with one Service. Its router is this process's own network namespace."""

import subprocess
from typing import Any

ROUTER = "10.77.0.1"
SERVICE = "10.96.0.10"


def feed(lines: str, *command: str) -> None:
    subprocess.run(command, input=lines, text=True, check=True)


class PodNetwork:
    def __init__(self, service: Any) -> None:
        self.service = service
        self.last_host = 1
        with open("/proc/sys/net/ipv4/ip_forward", "w") as switch:
            switch.write("1")
        # So a Service that leads to no pod refuses connections.
        for address in (ROUTER, SERVICE):
            feed(f"address replace {address}/32 dev lo\n", "ip", "-batch", "-")

    def attach(self, pid: int) -> str:
        """Gives the process's namespace an address that none has had before."""
        self.last_host += 1
        address, link = f"10.77.0.{self.last_host}", f"pod{self.last_host}"
        outside = f"""link add {link} type veth peer name eth0 netns {pid}
            link set {link} up
            route add {address} dev {link}
            """
        inside = f"""link set lo up
            address add {address}/32 dev eth0
            link set eth0 up
            route add default via {ROUTER} dev eth0 onlink
            """
        feed(outside, "ip", "-batch", "-")
        feed(inside, "nsenter", "--net", f"--target={pid}", "ip", "-batch", "-")
        return address

    def hosts(self) -> str:
        """Lines of /etc/hosts, in place of the cluster's DNS."""
        return f"127.0.0.1 localhost\n{SERVICE} {self.service['metadata']['name']}\n"

    def serve(self, template: Any, address: str) -> None:
        """Leads new connections to that pod, as kube-proxy does."""
        spec = self.service["spec"]
        assert spec["selector"].items() <= template["metadata"]["labels"].items()
        (port,) = spec["ports"]
        (container,) = template["spec"]["containers"]
        target = {each["name"]: each["containerPort"] for each in container["ports"]}
        rules = f"""flush ruleset
            add table ip service
            add chain ip service in {{ type nat hook prerouting priority -100; }}
            add rule ip service in ip daddr {SERVICE} tcp dport {port["port"]} \
                dnat to {address}:{target[port["targetPort"]]}
            """
        feed(rules, "nft", "-f", "-")

    def withdraw(self) -> None:
        """As when the pod begins to end: only the connections that exist still reach it."""
        # Without its last NAT rule the kernel would stop translating those too, so the rule stays.
        feed("insert rule ip service in return\n", "nft", "-f", "-")
