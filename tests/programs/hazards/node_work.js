// Allocates through V8, zlib, OpenSSL, a child process and a worker thread.
const { Worker } = require("node:worker_threads");
const rows = Array.from({ length: 50000 }, (_, i) => Buffer.from(`row ${i}`).toString("hex"));
const packed = require("node:zlib").gzipSync(JSON.stringify(rows));
console.log(require("node:crypto").createHash("sha256").update(packed).digest("hex"));
console.log(require("node:child_process").execFileSync("echo", ["child"]).toString());
const task = `require("node:worker_threads").parentPort.postMessage(6 * 7)`;
new Worker(task, { eval: true }).on("message", console.log);
