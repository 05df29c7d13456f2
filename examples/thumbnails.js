// A node service with a leak, which `make demo` runs if node is installed. Its frames are generated
// code, which the dashboard names from node's perf map.
const thumbnails = new Map();

function renderThumbnail(id) {
  thumbnails.set(id, Buffer.alloc(16384, id)); // the leak: nothing is ever evicted
}

let uploads = 0;
setInterval(function handleUpload() {
  renderThumbnail(uploads++);
}, 100);
