"""Hosts as network namespaces on one bridge, with links that `tbf` limits in both directions."""

import os
import subprocess
from contextlib import ExitStack, contextmanager

from testbed.isolation import private_folder


class Network:
    """Even the bridge has a namespace of its own, so several networks can stand at once."""

    HEAD = "10.77.0.254"  # On the bridge itself.

    def __init__(self, stack: ExitStack, hosts: int, bits_per_second: float) -> None:
        self._stack = stack
        self._holders: dict[str, int] = {}
        self.hosts = [f"10.77.0.{number + 1}" for number in range(hosts)]
        for address in self.HEAD, *self.hosts:
            # It lasts until its input closes. The line says that the namespace is there.
            holder = self._start([*self._unshare(), "--net", "sh", "-c", "echo; read _"])
            if not holder.stdout.readline():
                raise RuntimeError("cannot make a network namespace")
            self._holders[address] = holder.pid
        limit = f"root handle 1: tbf rate {bits_per_second:.0f}bit burst 6kb"
        ports = "".join(
            f"ip link add name port{n} type veth peer name eth0 netns {self._holders[host]}\n"
            f"ip link set dev port{n} master switch up; tc qdisc add dev port{n} {limit} latency 100ms\n"
            for n, host in enumerate(self.hosts)
        )
        self._set_up(self.HEAD, "switch", f"ip link add name switch type bridge\n{ports}")
        for host in self.hosts:
            # The kernel's default queue, which is deep: TCP gives up if its own host keeps dropping packets.
            queue = "tc qdisc add dev eth0 parent 1:1 pfifo_fast"
            self._set_up(host, "eth0", f"tc qdisc add dev eth0 {limit} latency 100ms; {queue}")

    def _unshare(self) -> list[str]:
        """Without root, all share the user namespace of the bridge."""
        if self._holders:
            return [*self._enter(self.HEAD), "unshare"]
        return ["unshare"] if os.getuid() == 0 else ["unshare", "--map-root-user"]

    def _set_up(self, host: str, device: str, script: str) -> None:
        script += (
            f"\nip address add {host}/24 dev {device}; ip link set dev {device} up; ip link set dev lo up"
        )
        subprocess.run([*self._enter(host), "sh", "-ec", f"PATH=$PATH:/usr/sbin:/sbin\n{script}"], check=True)

    def _enter(self, host: str) -> list[str]:
        user = [] if os.getuid() == 0 else ["--user", "--preserve-credentials"]
        return ["nsenter", f"--target={self._holders[host]}", *user, "--net"]

    def _start(self, command: list, **options) -> subprocess.Popen:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, **options}
        process = self._stack.enter_context(subprocess.Popen(list(map(str, command)), text=True, **pipes))
        self._stack.callback(process.kill)
        return process

    def start(self, host: str, *command, **options) -> subprocess.Popen:
        """It is ended with the network. The kernel shares CPU by session, so each gets its own."""
        command = [*self._enter(host), "setpriv", "--pdeathsig=KILL", *command]
        return self._start(command, start_new_session=True, **options)


@contextmanager
def network(hosts: int, bits_per_second: float):
    private_folder()
    with ExitStack() as stack:
        yield Network(stack, hosts, bits_per_second)
