"""A coordinator and its workers, on loopback or each in a network namespace of its own."""

import contextlib
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import requests

from support.programs import run_program, wait_until, wait_while_alive

# Runs a command as the root of new user, network and mount namespaces.
UNSHARE = ["unshare", "--map-root-user", "--net", "--mount"]


def namespaces_work():
    probe = "ip link add hub type bridge && ip link add type veth && mount -B /etc/hosts /etc/hosts"
    return subprocess.run([*UNSHARE, "sh", "-c", probe], capture_output=True).returncode == 0


class Program:
    """A process with its log."""

    def __init__(self, command, log_file):
        with log_file.open("w") as log:
            self.process = subprocess.Popen(list(map(str, command)), stderr=log)
        self.command, self.pid = command, self.process.pid
        self.log = log_file.read_text

    def find(self, pattern):
        """Waits for a match in the log."""
        return wait_while_alive(self.process, lambda: re.search(pattern, self.log()), self.log)

    def end(self):
        self.process.kill()
        self.process.wait()


class Cluster(contextlib.ExitStack):
    """Ends all that it has started."""

    def __init__(self, binary):
        super().__init__()
        self.binary = binary
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.token = self.folder / "token"
        self.token.write_text("a token\n")
        self.programs = []

    def start(self, *command):
        program = Program(command, self.folder / f"{len(self.programs)}.log")
        self.programs.append(program)
        self.callback(program.end)
        return program

    def serve(self, model, *flags, port=0):
        """Returns once workers can join, at `self.port`."""
        flags = ["--port", 0, "--worker-port", port, "--token-file", self.token, *flags]
        self.head = self.start(self.binary, "serve", model, "--threads", 1, *flags)
        self.port = int(self.head.find(r"Workers join on port (\d+)")[1])
        self.url = self.head.find(r"Listening on (\S+)")[1]
        self.admin_url = self.head.find(r"Status at (http://[\d.:]+)")[1]

    def worker(self, *flags, address=None, token=None, prefix=()):
        address = address or f"127.0.0.1:{self.port}"
        flags = ["--coordinator", address, "--token-file", token or self.token, *flags]
        return self.start(*prefix, self.binary, "worker", "--threads", 1, *flags)

    def replicas(self):
        """Those that are ready."""
        replicas = requests.get(f"{self.admin_url}/status").json()["replicas"]
        return [replica for replica in replicas if replica["state"] == "ready"]

    def await_replicas(self, count):
        self.head.find(r"Ready\.")
        wait_until(lambda: len(self.replicas()) == count, self.logs)

    def logs(self):
        return "\n".join(f"{each.command}\n{each.log()[-3000:]}" for each in self.programs)


class Stream(threading.Thread):
    """A streamed chat answer, read in the background."""

    def __init__(self, url, body):
        super().__init__(daemon=True)
        self.url, self.body = url, body
        self.text, self.times, self.whole, self.last = "", [], False, None
        self.begun = threading.Event()
        self.start()

    def run(self):
        url, body = f"{self.url}/v1/chat/completions", self.body | {"stream": True}
        with requests.post(url, json=body, stream=True, timeout=300) as response:
            for self.last in filter(None, response.iter_lines(chunk_size=None)):
                if self.last.startswith(b'data: {"id"'):
                    (choice,) = json.loads(self.last[6:])["choices"]
                    self.text += choice["delta"].get("content") or ""
                    self.whole = choice["finish_reason"] is not None
                    self.times.append(time.monotonic())
                self.begun.set()

    def result(self):
        self.join()
        assert self.whole and self.last == b"data: [DONE]", self.last
        return self.text


class Relay:
    """A way to the coordinator over loopback. While it is cut, it passes nothing on."""

    prefix = ()

    def __init__(self, cluster):
        self.listener = cluster.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.address = f"127.0.0.1:{self.listener.getsockname()[1]}"
        self.whole = threading.Event()
        self.cut, self.mend = self.whole.clear, self.whole.set
        self.mend()
        threading.Thread(target=self.accept, args=[cluster.port], daemon=True).start()

    def accept(self, port):
        with contextlib.suppress(OSError):
            while True:
                ends = self.listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                for pair in ends, ends[::-1]:
                    threading.Thread(target=self.copy, args=pair, daemon=True).start()

    def copy(self, source, sink):
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while (data := source.recv(1 << 16)) and self.whole.wait():
                sink.sendall(data)
        self.whole.wait()
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


class Hub:
    """A bridge, at ADDRESS, in a namespace that this program has to itself."""

    ADDRESS, NAME = "10.77.0.1", "head.test"

    @staticmethod
    def move_into_namespaces():
        """Starts this program again inside them, unless it is there."""
        if os.environ.get("QUAROT_TEST_UNSHARED") != str(os.getpid()):
            os.environ["QUAROT_TEST_UNSHARED"] = str(os.getpid())
            os.execvp(UNSHARE[0], [*UNSHARE, sys.executable, *sys.orig_argv[1:]])

    def __init__(self, cluster):
        assert os.environ["QUAROT_TEST_UNSHARED"] == str(os.getpid())
        self.hosts = cluster.folder / "hosts"
        self.hosts.touch()
        run_program("mount", "--bind", self.hosts, "/etc/hosts")
        ip("link set lo up", "link add hub up type bridge", f"addr add {self.ADDRESS}/24 dev hub")
        ip("link set hub address 02:00:00:00:00:01")  # it would otherwise follow its ports

    def publish_name(self):
        self.hosts.write_text(f"{self.ADDRESS} {self.NAME}\n")


class Host:
    """A network namespace on the hub. A cut drops its packets without a word."""

    def __init__(self, cluster, number):
        holder = cluster.start("unshare", "--net", "sh", "-c", "echo up >&2; exec sleep infinity")
        holder.find("up")
        self.prefix = ["nsenter", "--target", holder.pid, "--net"]
        self.address, self.link = f"{Hub.NAME}:{cluster.port}", f"host{number}"
        ip(f"link add {self.link} master hub up type veth peer name eth0 netns {holder.pid}")
        inside = [
            "link set lo up",
            "link set eth0 up",
            f"addr add 10.77.0.{number + 2}/24 dev eth0",
        ]
        ip(*inside, prefix=self.prefix)

    def cut(self):
        ip(f"link set {self.link} nomaster")

    def isolate(self):
        """Parts it from other isolated hosts, but not from the coordinator."""
        ip(f"link set {self.link} type bridge_slave isolated on")

    def mend(self):
        ip(
            f"link set {self.link} master hub",
            f"link set {self.link} type bridge_slave isolated off",
        )


def ip(*commands, prefix=()):
    for command in commands:
        run_program(*prefix, "ip", *command.split())
