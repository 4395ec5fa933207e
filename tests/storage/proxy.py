"""Stands before an HTTP server on 127.0.0.1, and makes it slow or unreliable."""

from __future__ import annotations

import os
import random
import socket
import threading
import time
from contextlib import suppress

SLOW_DOWN = b"<Error><Code>SlowDown</Code><Message>Reduce your request rate.</Message></Error>"
THROTTLED = b"HTTP/1.1 503 Slow Down\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%s"
METHODS = (b"GET /", b"HEAD /", b"PUT /", b"POST /", b"DELETE /")


class Proxy:
    """Each request waits for `delay` seconds. Of all requests, the share `throttled` is refused,
    and the share `unanswered` is carried out but loses its answer."""

    def __init__(
        self, server_port: int, delay: float = 0, throttled: float = 0, unanswered: float = 0
    ) -> None:
        self.server_port, self.delay = server_port, delay
        self.throttled, self.unanswered = throttled, unanswered
        self.requests = 0
        self.listener = socket.create_server(("127.0.0.1", 0), backlog=256)
        self.port: int = self.listener.getsockname()[1]
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self) -> None:
        while True:
            client, _ = self.listener.accept()
            threading.Thread(target=self.serve, args=[client], daemon=True).start()

    def serve(self, client: socket.socket) -> None:
        with client, suppress(OSError):
            with socket.create_connection(("127.0.0.1", self.server_port)) as server:
                for end in (client, server):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                while self.exchange(client, server):
                    pass

    def exchange(self, client: socket.socket, server: socket.socket) -> bool:
        """One request and its answer. Gives whether the connection stays open."""
        request = read_head(client)
        if not request.startswith(METHODS):
            return False
        self.requests += 1
        time.sleep(self.delay)
        if random.random() < self.throttled:
            if length_of(request):
                client.recv(length_of(request), socket.MSG_WAITALL)
            client.sendall(THROTTLED % (len(SLOW_DOWN), SLOW_DOWN))
            return False
        server.sendall(request)
        forward(client, server, length_of(request))
        answer = read_head(server)
        if not answer or random.random() < self.unanswered:
            return False
        client.sendall(answer)
        if b"transfer-encoding: chunked" in answer.lower():
            tail = b""
            while not tail.endswith(b"0\r\n\r\n") and (piece := server.recv(1 << 16)):
                client.sendall(piece)
                tail = (tail + piece)[-5:]
        elif not request.startswith(b"HEAD"):
            forward(server, client, length_of(answer))
        return b"connection: close" not in answer.lower()


def read_head(source: socket.socket) -> bytes:
    """Takes nothing of the body. It is empty if the connection has ended."""
    head = b""
    while seen := source.recv(1 << 14, socket.MSG_PEEK):
        end = (head + seen).find(b"\r\n\r\n")
        head += source.recv(len(seen) if end < 0 else end + 4 - len(head))
        if end >= 0:
            return head
    return b""


def length_of(head: bytes) -> int:
    _, _, rest = head.lower().partition(b"\r\ncontent-length:")
    return int(rest.split(b"\r\n")[0] or 0)


def forward(source: socket.socket, target: socket.socket, length: int) -> None:
    """The bytes stay in the kernel, so that the proxy takes little from a benchmark."""
    outlet, inlet = os.pipe()
    try:
        while length:
            count = os.splice(source.fileno(), inlet, min(length, 1 << 20))
            if not count:
                raise ConnectionError("the body is cut short")
            length -= count
            while count:
                count -= os.splice(outlet, target.fileno(), count)
    finally:
        os.close(outlet)
        os.close(inlet)
