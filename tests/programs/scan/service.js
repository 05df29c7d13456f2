// An HTTP server that uses buffers, hashes and compression. Its argument is the port.
const crypto = require("node:crypto");
const http = require("node:http");
const zlib = require("node:zlib");

const cache = new Map();

http
  .createServer((_request, response) => {
    const data = crypto.randomBytes(20000);
    cache.set(data[0], crypto.createHash("sha256").update(data));
    zlib.gzip(JSON.stringify([...data.subarray(0, 2000)]), (_error, body) => response.end(body));
  })
  .listen(Number(process.argv[2]), "127.0.0.1");
