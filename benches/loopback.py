"""A Redis or Valkey server of the benchmark's own, on loopback."""

import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress


def ask(port: int, command: str) -> str:
    with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)) as link:
        link.sendall(command.encode() + b"\r\n")
        return link.recv(1 << 16).decode()
    return ""


@contextmanager
def running() -> Iterator[int]:
    """Gives its port."""
    program = shutil.which("valkey-server") or shutil.which("redis-server")
    if program is None:
        raise SystemExit("the benchmark needs redis-server or valkey-server")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = [program, "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with (
        tempfile.TemporaryDirectory() as directory,
        subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL) as server,
    ):
        try:
            while server.poll() is None and not ask(port, "PING"):
                time.sleep(0.01)
            yield port
        finally:
            server.kill()
