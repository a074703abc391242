"""An S3 server on this machine."""

import contextlib
import socket
import subprocess
import sys
from collections.abc import Iterator

from harness import lasting_address
from rig import eventually


def is_listening(host: str, port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


def environment_for(address: str) -> dict[str, str]:
    """With credentials and an endpoint, no client looks for either anywhere else."""
    host = address.split(":")[0]
    return {
        "AWS_ACCESS_KEY_ID": "id",
        "AWS_SECRET_ACCESS_KEY": "secret",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ALLOW_HTTP": "true",
        "AWS_ENDPOINT_URL": f"http://{address}",
        "NO_PROXY": host,
        "no_proxy": host,
    }


@contextlib.contextmanager
def s3_server() -> Iterator[str]:
    """Gives the server's address."""
    address = lasting_address()
    host, port = address.split(":")
    store = subprocess.Popen([sys.executable, "-m", "moto.server", "-H", host, "-p", port], stderr=subprocess.DEVNULL)
    try:
        eventually(lambda: is_listening(host, int(port)), "the store", 120)
        yield address
    finally:
        store.kill()
        store.wait()
