"""A debuginfod server on loopback that can be told to misbehave."""

import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        build_id = self.path.split("/")[-2]
        self.server.requests.append((build_id, self.headers))
        answer = self.server.answers.get(build_id)
        with contextlib.suppress(ConnectionError):
            if answer is None:
                self.send_error(404)
            elif callable(answer):
                answer(self)
            else:
                self.send(answer)

    def send(self, body, length=None):
        self.send_response(200)
        self.send_header("Content-Length", length or len(body))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class DebugServer(ThreadingHTTPServer):
    """`answers` has, by build id, a file's contents or a function that takes the handler."""

    def __init__(self, answers):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answers, self.requests = answers, []
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.is_stopping = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,)).start()
        return self

    def __exit__(self, *_):
        self.is_stopping.set()
        self.shutdown()
        self.server_close()

    def requests_for(self, build_id):
        return [headers for asked, headers in self.requests if asked == build_id]
