// One process's allocation sites and their stacks, decoded from what data.py sends.
//
// The sites are a table of columns: `sites.live_bytes[row]` is one figure of one site. Their stacks
// share a call tree, which is an array with two numbers for each node: the node of its caller, and
// an index into `locations`. Node 0 is the root. A stack is identified by its innermost node. A
// location is a return address, and has several frames if calls were inlined there.

const DEEPEST_STACK = 128;

class Profile {
  constructor(process) {
    this.process = process;
    this.sites = process.sites;
    const text = atob(process.tree),
      raw = new Uint8Array(text.length);
    for (let i = 0; i < text.length; i++) raw[i] = text.charCodeAt(i);
    this.tree = new Uint32Array(raw.buffer);
    this.nodeCount = Math.max(1, this.tree.length / 2);
    this.locations = process.locations.map(({ frames }) =>
      frames.map(([name, title, file, line, module, isHelper]) => ({
        name,
        title,
        file,
        line,
        module,
        isHelper,
      })),
    );
    this.stacks = this.sites.stacks.map((stack) => this.withoutEntryPoints(stack));
    this.memos = new Map();
  }

  // Returns make(), or its previous result if the previous call for this `kind` had the same `key`.
  memo(kind, key, make) {
    if (this.memos.get(kind)?.key !== key) this.memos.set(kind, { key, value: make() });
    return this.memos.get(kind).value;
  }

  // The node that called this one. In a sound tree a caller always has the lower number. Anything
  // else is taken for the root, so that a damaged tree cannot cause an endless loop.
  caller(node) {
    return this.tree[2 * node] < node ? this.tree[2 * node] : 0;
  }

  location(node) {
    return this.tree[2 * node + 1];
  }

  framesAt(node) {
    return this.locations[this.location(node)] ?? this.locations[0] ?? [];
  }

  // Skips the innermost nodes of a stack that are entry points of the allocator, such as operator
  // new, and returns the first node that is the program's own.
  withoutEntryPoints(node) {
    if (node >= this.nodeCount) return 0;
    while (this.caller(node) && this.process.locations[this.location(node)]?.is_entry_point)
      node = this.caller(node);
    return node;
  }

  // The frames of a stack, innermost first.
  frames(stack) {
    const frames = [];
    for (
      let node = this.withoutEntryPoints(stack), depth = 0;
      node && depth < DEEPEST_STACK;
      depth++
    ) {
      frames.push(...this.framesAt(node));
      node = this.caller(node);
    }
    return frames;
  }

  // The three frames by which a site is named. Library helpers, such as the internals of a
  // container, are passed over, because many sites share them.
  namingFrames(stack) {
    const frames = this.frames(stack),
      own = frames.filter((frame) => !frame.isHelper);
    return (own.length ? own : frames).slice(0, 3);
  }

  rowsIn(domain) {
    return this.memo("rows", domain, () =>
      [...this.sites.domains.keys()].filter((row) => this.sites.domains[row] === domain),
    );
  }

  // An array that says for each node whether it, or any of its callers, matches the search text.
  nodesWith(search) {
    return this.memo("search", search, () => {
      const found = this.locations.map((frames) => frames.some((frame) => frameHas(frame, search)));
      const nodes = new Uint8Array(this.nodeCount);
      for (let node = 1; node < this.nodeCount; node++)
        nodes[node] = nodes[this.caller(node)] || found[this.location(node)];
      return nodes;
    });
  }

  // The rows of the sites in a domain whose stack or task matches the search text.
  rowsWith(domain, search) {
    if (!search) return this.rowsIn(domain);
    const nodes = this.nodesWith(search);
    return this.rowsIn(domain).filter(
      (row) => nodes[this.stacks[row]] || this.sites.tasks[row]?.toLowerCase().includes(search),
    );
  }

  // A site's age in seconds, from a column of birth times. It is null if the site has no live
  // block.
  age(birthMs, row) {
    const isKnown = birthMs[row] != null && this.sites.live_blocks[row];
    return isKnown ? Math.max(0, this.process.seconds - birthMs[row] / 1000) : null;
  }
}

function frameHas(frame, search) {
  return `${frame.title}\n${frame.file ?? ""}:${frame.line ?? ""}\n${frame.module ?? ""}`
    .toLowerCase()
    .includes(search);
}

// Where a frame is: "file.c:12", or else its module, unless the frame is already named after that.
function sourcePlace(frame) {
  if (!frame.file) return frame.name.startsWith(`${frame.module}+`) ? "" : (frame.module ?? "");
  return frame.file.split("/").pop() + (frame.line ? `:${frame.line}` : "");
}

function stackList(frames) {
  if (!frames.length) return h("p.quiet", "No stack was recorded.");
  return h(
    "ol.stack",
    frames.map((frame) =>
      h(
        frame.isHelper ? "li.quiet" : "li",
        h("code", { title: frame.title }, frame.name),
        h("span.place", { title: frame.file }, sourcePlace(frame)),
      ),
    ),
  );
}
