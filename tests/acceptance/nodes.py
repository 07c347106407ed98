"""Machines made of namespaces: each has a network, a host name, mounts and process ids of its own.

Their only link is a bridge in one more namespace, and none has a route, so nothing that they send can leave.
"""

import os
import signal
import subprocess
from contextlib import ExitStack, contextmanager

import psutil
import pytest

from tests.services import program

# The shell reaps orphans. It ends, and with it all of its namespace, when this process does.
HOLD = ["sh", "-c", "echo ready; cat; :"]


def skip_unless_possible():
    for name in ("ip", "tc", "unshare", "nsenter"):
        program(name, ["/usr/sbin", "/sbin"])
    if os.geteuid() != 0:
        pytest.skip("needs root, to make namespaces")
    if subprocess.call(["unshare", "--net", "ip", "link", "add", "bridge", "type", "bridge"]):
        pytest.skip("needs the right to make network namespaces and bridges")


class Machine:
    def __init__(self, name, address=None):
        self.name, self.address, self._started = name, address, []
        command = ["unshare", "--net", "--uts", "--pid", "--fork", "--mount-proc", *HOLD]
        self._holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._holder.stdout.readline() == b"ready\n"
        (self._first,) = psutil.Process(self._holder.pid).children()
        self.pid = self._first.pid
        self.run("sh", "-c", 'echo "$0" > /proc/sys/kernel/hostname', name)
        self.run("ip", "link", "set", "lo", "up")

    def command(self, *words):
        return ["nsenter", f"--target={self.pid}", "--net", "--uts", "--pid", "--mount", *map(str, words)]

    def run(self, *words):
        subprocess.run(self.command(*words), check=True)

    def start(self, *words, log, env):
        with log.open("ab") as output:
            # As a service would be. Ray's workers are niced, and would starve beside all else in this session.
            process = subprocess.Popen(
                self.command(*words), stdout=output, stderr=output, env=env, start_new_session=True
            )
        self._started.append(process)
        return process

    @contextmanager
    def without(self, folder):
        """As if a share were not mounted here."""
        self.run("mount", "-t", "tmpfs", "empty", folder)
        try:
            yield
        finally:
            self.run("umount", "--lazy", folder)

    def kill(self):
        """With its first process, the kernel kills all the others."""
        if self._holder.poll() is None:
            self._first.send_signal(signal.SIGKILL)
        self._holder.communicate()
        for process in self._started:
            process.wait()


class Network(ExitStack):
    def __init__(self, scratch):
        super().__init__()
        self._scratch, self._ports = scratch, {}
        self._switch = self._own(Machine("switch"))
        self._switch.run("ip", "link", "add", "name", "switch", "up", "type", "bridge")

    def add(self, name, knows_its_address=False):
        """Debian and Ubuntu give a machine's own name a loopback address."""
        number = len(self._ports) + 1
        machine, port = self._own(Machine(name, f"10.77.0.{number}")), f"port{number}"
        self._ports[machine] = port
        in_switch = ["nsenter", f"--target={self._switch.pid}", "--net"]  # and no more, so that it knows the pid
        cable = ["ip", "link", "add", port, "type", "veth", "peer", "name", "eth0", "netns", str(machine.pid)]
        subprocess.run([*in_switch, *cable], check=True)
        self._switch.run("ip", "link", "set", port, "master", "switch", "up")
        machine.run("ip", "address", "add", f"{machine.address}/24", "dev", "eth0")
        machine.run("ip", "link", "set", "eth0", "up")
        for file, text in {
            "/etc/hosts": f"127.0.0.1 localhost\n{machine.address if knows_its_address else '127.0.1.1'} {name}\n",
            "/etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",  # no name server is asked
        }.items():
            (own := self._scratch / f"{port}-{file.rpartition('/')[2]}").write_text(text)
            machine.run("mount", "--bind", own, file)
        return machine

    def cut(self, machine):
        """Its packets vanish, and neither side is told."""
        self._switch.run("ip", "link", "set", self._ports[machine], "nomaster")

    @contextmanager
    def slowed(self, machine, rate):
        queue = ["dev", self._ports[machine], "root"]
        self._switch.run("tc", "qdisc", "add", *queue, "tbf", "rate", rate, "burst", "64kb", "latency", "200ms")
        try:
            yield
        finally:
            self._switch.run("tc", "qdisc", "del", *queue)

    def _own(self, machine):
        self.callback(machine.kill)
        return machine
