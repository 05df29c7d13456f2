"""A TCP relay on loopback whose connections can be made to stall, as a dropped SSH tunnel's do."""

import contextlib
import select
import socket
import socketserver
import threading
import urllib.parse


class _Connection(socketserver.BaseRequestHandler):
    def handle(self):
        generation = self.server.generation
        with contextlib.suppress(OSError), socket.create_connection(self.server.origin) as origin:
            peers = {self.request: origin, origin: self.request}
            while True:
                (sender, *_), _, _ = select.select(list(peers), [], [])
                if not (data := sender.recv(1 << 16)):
                    return
                if generation == self.server.generation:
                    peers[sender].sendall(data)


class Relay(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, url):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.generation = 0
        self.lead_to(url)
        self.url = f"http://127.0.0.1:{self.server_address[1]}/"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def lead_to(self, url):
        """Later connections go to this URL's port."""
        self.origin = ("127.0.0.1", urllib.parse.urlsplit(url).port)

    def stall_open_connections(self):
        """They stay open, but pass nothing on. Later connections work."""
        self.generation += 1

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
