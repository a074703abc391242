"""Several plain machines on this one. Each is a local executor with a loopback address of its own."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from harness import Server, Word
from rig import eventually

ADDRESSES = {"left": "127.0.0.2", "right": "127.0.0.3"}


def attach(server: Server, name: str, *flags: Word) -> Any:
    """Adds an executor with one core, and gives its process."""
    own: list[Word] = ["--name", name, "--data", server.data.parent / name, "--resource", "cpu=1"]
    process = server.spawn("executor", "local", *own, *flags)
    eventually(lambda: name in [node["executor"] for node in server.json("nodes")], f"the executor {name}")
    return process


@contextmanager
def two_machines(folder: Path) -> Iterator[Server]:
    with Server(folder / "data") as server:
        server.run("queue", "create", "default", status=(0, 1))
        for name, address in ADDRESSES.items():
            attach(server, name, "--address", address)
        yield server
