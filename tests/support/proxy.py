"""A TCP proxy from one loopback port to another, which can hold traffic, change it and cut connections."""

import socket
import threading
from contextlib import suppress


class Proxy:
    """Bytes pass each way only while `requests` or `replies` is set.

    Each key of `in_requests` and `in_replies` is replaced by its value on the way.
    """

    def __init__(self, target):
        self.in_requests, self.in_replies = {}, {}
        self._target, self._sockets = target, set()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.requests, self.replies = threading.Event(), threading.Event()
        self.release()
        threading.Thread(target=self._accept, daemon=True).start()

    def release(self):
        self.requests.set()
        self.replies.set()

    def cut(self):
        """What was being held is lost."""
        _shut(*self._sockets.copy())
        self.release()

    def close(self):
        _shut(self._listener)
        self._listener.close()
        self.cut()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=self._listener.accept()[:1], daemon=True).start()

    def _serve(self, client):
        with suppress(OSError), client, socket.create_connection(("127.0.0.1", self._target)) as server:
            self._sockets.update((client, server))
            back = threading.Thread(target=_pump, args=(server, client, self.replies, self.in_replies), daemon=True)
            back.start()
            _pump(client, server, self.requests, self.in_requests)
            back.join()
            self._sockets.difference_update((client, server))


def _pump(source, sink, gate, replacements):
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 16):
            gate.wait()
            for old, new in replacements.copy().items():
                data = data.replace(old, new)
            sink.sendall(data)
    _shut(source, sink)


def _shut(*sockets):
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
