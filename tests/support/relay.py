"""A TCP relay on loopback that can be cut, and an HTTP proxy that is built on it."""

import contextlib
import socket
import threading
from typing import Self


class Relay:
    def __init__(self, target: str) -> None:
        host, port = target.split(":")
        self._target = (host, int(port))
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._open: list[socket.socket] = []
        self._is_cut = False
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cut()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def cut(self) -> None:
        self._is_cut = True
        while self._open:
            with contextlib.suppress(OSError):
                self._open.pop().shutdown(socket.SHUT_RDWR)

    def mend(self) -> None:
        self._is_cut = False

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._connect, args=[self._listener.accept()[0]], daemon=True).start()

    def _choose_target(self, near: socket.socket) -> tuple[str, int]:
        return self._target

    def _connect(self, near: socket.socket) -> None:
        with contextlib.suppress(OSError), near, socket.create_connection(self._choose_target(near)) as far:
            self._open += [near, far]
            if not self._is_cut:
                threading.Thread(target=self._copy, args=[far, near], daemon=True).start()
                self._copy(near, far)

    @staticmethod
    def _copy(source: socket.socket, sink: socket.socket) -> None:
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


class Proxy(Relay):
    """Answers CONNECT with a tunnel to the same port on loopback, whatever the host."""

    def __init__(self) -> None:
        self.hosts: set[str] = set()
        super().__init__("127.0.0.1:0")

    def _choose_target(self, near: socket.socket) -> tuple[str, int]:
        request = b""
        while not request.endswith(b"\r\n\r\n") and (byte := near.recv(1)):
            request += byte
        host, port = request.split()[1].decode().split(":")
        self.hosts.add(host)
        near.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        return "127.0.0.1", int(port)
