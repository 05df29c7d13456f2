"""A web service with a bounded cache and a pool of threads. Its argument is the port.

Once the file that $PLANT_LEAK names exists, it also keeps a record of every request.
"""

import collections
import concurrent.futures
import functools
import http.server
import json
import os
import random
import sqlite3
import sys
import zlib

POOL = concurrent.futures.ThreadPoolExecutor(8)
RECENT = collections.deque(maxlen=200)
AUDIT = []


@functools.lru_cache(maxsize=200)
def product(number):
    database = sqlite3.connect(":memory:")
    (description,) = database.execute("select hex(randomblob(2000))").fetchone()
    database.close()
    return {"number": number, "description": description}


def planted_hoard(reply):
    if os.path.exists(os.environ["PLANT_LEAK"]):
        AUDIT.append(reply[:10000])


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        numbers = [random.randrange(500) for _ in range(3)]
        reply = json.dumps(list(POOL.map(product, numbers)))
        RECENT.append(dict(self.headers))
        planted_hoard(reply)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(zlib.compress(reply.encode(), 1).hex().encode())

    def log_message(self, *_):
        pass


http.server.ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
