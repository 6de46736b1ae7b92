"""Several hosts on this machine: network namespaces on one bridge, which can reach nothing else."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest
from builds import wait_for

PORT = 29_500
KINDS = ("--net", "--uts", "--mount")  # of namespace: a host has its own name and /etc/hosts too


def can_make_hosts():
    """It takes Linux, root and iproute2."""
    has_tools = all(map(shutil.which, ("unshare", "nsenter", "ip")))
    return (
        has_tools
        and subprocess.run(["unshare", *KINDS, "true"], capture_output=True).returncode == 0
    )


needs_hosts = pytest.mark.skipif(not can_make_hosts(), reason="needs network namespaces")


def address_of(host):
    return f"198.51.100.{host + 1}"


class Namespace:
    """It lasts as long as the pipe to its first process, and so never outlives us."""

    def __init__(self):
        command = ["unshare", *KINDS, "sh", "-c", "ip link set lo up && echo && exec cat"]
        self.holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self.holder.stdout.readline()
        self.enter = ["nsenter", *KINDS, "--wd=.", f"--target={self.holder.pid}"]

    def run(self, *commands):
        subprocess.run([*self.enter, "sh", "-ec", "\n".join(commands)], check=True)

    def close(self):
        self.holder.communicate()


class Hosts(ExitStack):
    """A context with that many hosts. Each has an eth0, which is `link{host}` on the switch."""

    def __init__(self, count, delay_ms=0):
        """`delay_ms` is from any host to any other, one way. It needs Debian's vde2."""
        super().__init__()
        self.started = []
        self.callback(self._end_all)
        self.switch, *self.hosts = (self._namespace() for _ in range(count + 1))
        self.switch.run("ip link add switch up type bridge")
        names = Path(self.enter_context(tempfile.TemporaryDirectory()), "hosts")
        lines = (
            f"{address_of(host)} host{host}\n::ffff:{address_of(host)} host{host}\n"
            for host in range(count)
        )
        names.write_text("127.0.0.1 localhost\n" + "".join(lines))
        for number, host in enumerate(self.hosts):
            link = f"link{number}"
            self.switch.run(
                f"ip link add {link} up type veth peer name eth0 netns {host.holder.pid}",
                f"ip link set {link} master switch",
            )
            host.run(
                f"ip address add {address_of(number)}/24 dev eth0",
                "ip link set eth0 up",
                f"hostname host{number}",
                f"mount --bind {shlex.quote(str(names))} /etc/hosts",
            )
            if delay_ms:
                self._delay(number, delay_ms / 2)

    def cut(self, host):
        """Its packets vanish, and no connection is told."""
        self.switch.run(f"ip link set link{host} nomaster")

    def start(self, host, command, log, **variables):
        environment = os.environ | variables
        with Path(log).open("ab") as output:
            process = psutil.Popen(
                [*self.hosts[host].enter, *map(str, command)],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        self.started.append(process)
        return process

    def torchrun(self, *words, each=1, module="rl_pipeline", options=(), logs=Path()):
        """One on every host, with `each` processes. Their output goes to host0.log and so on."""
        command = [sys.executable, "-m", "torch.distributed.run", *options]
        command += [f"--nnodes={len(self.hosts)}", f"--nproc-per-node={each}"]
        command += [f"--master-addr={address_of(0)}", f"--master-port={PORT}"]
        return [
            self.start(
                host,
                [*command, f"--node-rank={host}", "-m", module, *words],
                logs / f"host{host}.log",
            )
            for host in range(len(self.hosts))
        ]

    def inhabitants(self):
        """The processes that are running on the hosts."""
        holders = [host.holder.pid for host in self.hosts]
        ours = {Path(f"/proc/{pid}/ns/net").readlink() for pid in holders}
        found = []
        for process in psutil.process_iter():
            with suppress(OSError):  # it has ended
                if Path(f"/proc/{process.pid}/ns/net").readlink() in ours:
                    found += [process] * (process.pid not in holders)
        return found

    def __exit__(self, *exception):
        for process in self.inhabitants():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        return super().__exit__(*exception)

    def _namespace(self):
        namespace = Namespace()
        self.callback(namespace.close)
        return namespace

    def _end_all(self):
        for process in self.started:
            if process.poll() is None:
                process.kill()
            process.wait()

    def _delay(self, host, milliseconds):
        """With two tap devices and a wirefilter, since not every kernel has netem."""
        near, far, bridge = f"near{host}", f"far{host}", f"bridge{host}"
        self.switch.run(
            f"ip link add {bridge} up type bridge",
            *(f"ip tuntap add {tap} mode tap" for tap in (near, far)),
            f"ip link set link{host} master {bridge}",
            f"ip link set {near} up master {bridge}",
            f"ip link set {far} up master switch",
        )
        folder = Path(self.enter_context(tempfile.TemporaryDirectory()), "hub")
        self._serve("vde_switch", "--hub", "--tap", near, "--sock", folder)
        wait_for(lambda: (folder / "ctl").exists())
        self._serve("wirefilter", "-v", f"{folder}:tap://{far}", "-d", milliseconds)

    def _serve(self, *command):
        """Each of these programs ends when its input does."""
        process = psutil.Popen(
            [*self.switch.enter, *map(str, command)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        self.started.append(process)
