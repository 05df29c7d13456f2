// One process's sites and call tree, as the views need them.

const DEEPEST_STACK = 128;

class Profile {
  constructor(process) {
    this.process = process;
    this.sites = process.sites;
    const text = atob(process.tree), raw = new Uint8Array(text.length);
    for (let i = 0; i < text.length; i++) raw[i] = text.charCodeAt(i);
    this.tree = new Uint32Array(raw.buffer);
    this.nodeCount = Math.max(1, this.tree.length / 2);
    this.locations = process.locations.map(({ frames }) =>
      frames.map(([name, title, file, line, module, isHelper]) => ({ name, title, file, line, module, isHelper })));
    this.stacks = this.sites.stacks.map((stack) => this.programsPart(stack));
    this.memos = new Map();
  }

  // Keeps the latest result of each kind.
  memo(kind, key, make) {
    if (this.memos.get(kind)?.key !== key) this.memos.set(kind, { key, value: make() });
    return this.memos.get(kind).value;
  }

  // A damaged tree gives a shorter stack, never an endless one.
  caller(node) {
    return this.tree[2 * node] < node ? this.tree[2 * node] : 0;
  }

  location(node) {
    return this.tree[2 * node + 1];
  }

  framesAt(node) {
    return this.locations[this.location(node)] ?? this.locations[0] ?? [];
  }

  programsPart(node) {
    if (node >= this.nodeCount) return 0;
    while (this.caller(node) && this.process.locations[this.location(node)]?.is_entry_point)
      node = this.caller(node);
    return node;
  }

  // Innermost first.
  frames(stack) {
    const frames = [];
    for (let node = this.programsPart(stack), depth = 0; node && depth < DEEPEST_STACK; depth++) {
      frames.push(...this.framesAt(node));
      node = this.caller(node);
    }
    return frames;
  }

  // The few frames that tell a site from the others.
  tellingFrames(stack) {
    const frames = this.frames(stack), own = frames.filter((frame) => !frame.isHelper);
    return (own.length ? own : frames).slice(0, 3);
  }

  rowsIn(domain) {
    return this.memo("rows", domain, () =>
      [...this.sites.domains.keys()].filter((row) => this.sites.domains[row] === domain));
  }

  // By node: whether a frame from there outwards has the text.
  nodesWith(search) {
    return this.memo("search", search, () => {
      const found = this.locations.map((frames) => frames.some((frame) => frameHas(frame, search)));
      const nodes = new Uint8Array(this.nodeCount);
      for (let node = 1; node < this.nodeCount; node++)
        nodes[node] = nodes[this.caller(node)] || found[this.location(node)];
      return nodes;
    });
  }

  rowsWith(domain, search) {
    if (!search) return this.rowsIn(domain);
    const nodes = this.nodesWith(search);
    return this.rowsIn(domain).filter((row) =>
      nodes[this.stacks[row]] || this.sites.tasks[row]?.toLowerCase().includes(search));
  }

  age(birthMs, row) {
    const isKnown = birthMs[row] != null && this.sites.live_blocks[row];
    return isKnown ? Math.max(0, this.process.seconds - birthMs[row] / 1000) : null;
  }
}

function frameHas(frame, search) {
  return `${frame.title}\n${frame.file ?? ""}:${frame.line ?? ""}\n${frame.module ?? ""}`.toLowerCase().includes(search);
}

function place(frame) {
  if (!frame.file) return frame.name.startsWith(`${frame.module}+`) ? "" : frame.module ?? "";
  return frame.file.split("/").pop() + (frame.line ? `:${frame.line}` : "");
}

function stackList(frames) {
  if (!frames.length) return h("p.quiet", "No stack was recorded.");
  return h("ol.stack", frames.map((frame) =>
    h(frame.isHelper ? "li.quiet" : "li",
      h("code", { title: frame.title }, frame.name), h("span.place", { title: frame.file }, place(frame)))));
}
