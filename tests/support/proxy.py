"""A loopback link that a test can cut, stall and mend."""

import socket
import struct
import threading
from contextlib import suppress

from app.demo.local.ports import LOOPBACK, free_port


class Proxy:
    """Relays TCP from `address` to a loopback `target`. Runs in threads, so suits any test."""

    def __init__(self, target):
        self.target_port = int(str(target).rpartition(":")[2])
        self.port = free_port()
        self.address = f"{LOOPBACK}:{self.port}"
        self.bytes_up = self.bytes_down = self.connections = 0
        self._sockets = set()
        self._lock = threading.Lock()
        self._up_open, self._down_open = threading.Event(), threading.Event()
        self._listener = None
        self.mend()

    def cut(self):
        """Drop every connection, and refuse new ones."""
        with self._lock:
            doomed = [*self._sockets, *filter(None, [self._listener])]
            self._sockets, self._listener = set(), None
        for connection in doomed:
            _close(connection)
        self._up_open.set()
        self._down_open.set()

    def stall(self, *, replies_only=False):
        """Keep connections open but pass nothing; or let requests land and hold their replies."""
        self._down_open.clear()
        if not replies_only:
            self._up_open.clear()

    def mend(self):
        if not self._listener:
            self._listener = socket.create_server((LOOPBACK, self.port))
            _in_thread(self._accept, self._listener)
        self._up_open.set()
        self._down_open.set()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.cut()

    def _accept(self, listener):
        with suppress(OSError):
            while True:
                self._connect(listener, listener.accept()[0])

    def _connect(self, listener, client):
        try:
            server = socket.create_connection((LOOPBACK, self.target_port))
        except OSError:
            client.close()
            return
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with self._lock:
            if listener is not self._listener:
                client.close()
                server.close()
                return
            self._sockets |= {client, server}
            self.connections += 1
        _in_thread(self._relay, _chunks(client), client, server, self._up_open, "bytes_up")
        _in_thread(
            self._relay, self._replies(server), server, client, self._down_open, "bytes_down"
        )

    def _replies(self, server):
        return _chunks(server)

    def _relay(self, chunks, source, destination, is_open, counter):
        with suppress(OSError):
            for chunk in chunks:
                is_open.wait()
                destination.sendall(chunk)
                with self._lock:
                    setattr(self, counter, getattr(self, counter) + len(chunk))
        is_open.wait()
        with self._lock:
            self._sockets -= {source, destination}
        _close(source)
        _close(destination)


class KafkaProxy(Proxy):
    """For one plaintext broker. Its replies name the proxy instead, so that clients stay on it."""

    def _replies(self, server):
        broker, proxy = (
            LOOPBACK.encode() + struct.pack(">i", port) for port in (self.target_port, self.port)
        )
        with server.makefile("rb") as stream:
            while size := stream.read(4):
                yield size + stream.read(int.from_bytes(size)).replace(broker, proxy)


def _chunks(connection):
    return iter(lambda: connection.recv(65536), b"")


def _close(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
    connection.close()


def _in_thread(function, *arguments):
    threading.Thread(target=function, args=arguments, daemon=True).start()
