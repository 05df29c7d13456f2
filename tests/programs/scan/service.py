"""A threaded HTTP server that allocates much for each request. Its argument is the port."""

import http.server
import json
import sqlite3
import ssl
import sys
import zlib

CACHE = {}


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        database = sqlite3.connect(":memory:")
        rows = database.execute("select hex(randomblob(2000))").fetchall()
        database.close()
        CACHE[rows[0][0][:2]] = rows, ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(zlib.compress(json.dumps(rows).encode()))

    def log_message(self, *_):
        pass


http.server.ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
