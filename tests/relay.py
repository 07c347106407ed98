"""The wire between a client and a real server on loopback: it counts what passes, and can be made faulty."""

import re
import socket
import threading
from collections import Counter
from contextlib import suppress

_REQUEST = re.compile(rb"(GET|HEAD|PUT|POST|DELETE) (/\S*) HTTP/1\.1\r\n")


class Relay:
    """`fault(method, path)` is asked at each request. It may sleep, and gives None, a status, "reset" or "drop".

    "reset" closes the connection unanswered, and "drop" does so in the middle of the answer's body.
    """

    def __init__(self, server_port):
        self.fault = lambda method, path: None
        self.requests, self.bytes_down = Counter(), 0
        self._server_port, self._counting = server_port, threading.Lock()
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=128)
        self._sockets = [self._listener]
        self.port = self._listener.getsockname()[1]
        _in_background(self._accept)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        _close(*self._sockets)

    def reset_counts(self):
        self.requests, self.bytes_down = Counter(), 0

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                server = socket.create_connection(("127.0.0.1", self._server_port))
                self._sockets += [client, server]
                for end in (client, server):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                is_dropping = threading.Event()
                _in_background(self._carry_requests, client, server, is_dropping)
                _in_background(self._carry_answers, client, server, is_dropping)

    def _carry_requests(self, client, server, is_dropping):
        with suppress(OSError):
            while chunk := client.recv(1 << 18):
                if request := _REQUEST.match(chunk):
                    method, path = (part.decode() for part in request.groups())
                    with self._counting:
                        self.requests[method] += 1
                    if (fault := self.fault(method, path)) == "drop":
                        is_dropping.set()
                    elif fault:
                        if fault != "reset":
                            head = f"HTTP/1.1 {fault} Fault\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
                            client.sendall(head.encode())
                        break
                server.sendall(chunk)
        _close(client, server)

    def _carry_answers(self, client, server, is_dropping):
        with suppress(OSError):
            while chunk := server.recv(1 << 18):
                if is_dropping.is_set():
                    head, gap, body = chunk.partition(b"\r\n\r\n")
                    client.sendall(head + gap + body[: len(body) // 2])
                    break
                with self._counting:
                    self.bytes_down += len(chunk)
                client.sendall(chunk)
        _close(client, server)


def _in_background(work, *arguments):
    threading.Thread(target=work, args=arguments, daemon=True).start()


def _close(*sockets):
    for end in sockets:
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
        end.close()
