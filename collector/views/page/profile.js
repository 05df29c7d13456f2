// One process's allocation sites and their stacks, decoded from what data.py sends.
//
// The sites are a table of columns: `sites.live_bytes[row]` is one figure of one site. Their stacks
// share a call tree, which is an array with two numbers for each node: the node of its caller, and
// an index into `locations`. Node 0 is the root. A stack is identified by its innermost node. A
// location is a return address, and has several frames if calls were inlined there.

const DEEPEST_STACK = 128;

function fromBase64(base64) {
  const text = atob(base64),
    bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return bytes.buffer;
}

// A column arrives as `count` unsigned numbers of 1, 2, 4 or 8 bytes each, or empty if all are 0.
function decodeColumn(base64, count) {
  const buffer = fromBase64(base64);
  if (!buffer.byteLength) return new Uint8Array(count);
  const Type = { 1: Uint8Array, 2: Uint16Array, 4: Uint32Array }[buffer.byteLength / count];
  if (Type) return new Type(buffer);
  const halves = new Uint32Array(buffer);
  return new Float64Array(count).map((_, row) => halves[2 * row] + 2 ** 32 * halves[2 * row + 1]);
}

// A plain array of `convert(number)` for each number of a column.
function convertColumn(base64, count, convert) {
  const numbers = decodeColumn(base64, count),
    values = new Array(count);
  for (let row = 0; row < count; row++) values[row] = convert(numbers[row]);
  return values;
}

function decodeSites(sent) {
  const column = (name) => decodeColumn(sent[name], sent.count);
  // These store each value plus one, so that 0 can stand for unknown.
  const optional = (name) => convertColumn(sent[name], sent.count, (n) => (n ? n - 1 : null));
  return {
    slots: column("slot"),
    stacks: column("stack"),
    domains: convertColumn(sent.domain, sent.count, (index) => sent.domains[index]),
    tasks: convertColumn(sent.task, sent.count, (index) => sent.tasks[index]),
    live_blocks: column("live_blocks"),
    live_bytes: column("live_bytes"),
    unverified_bytes: column("unverified_bytes"),
    peak_bytes: column("peak_bytes"),
    allocations: column("allocations"),
    allocated_bytes: column("allocated_bytes"),
    mean_birth_ms: optional("mean_birth_ms"),
    first_birth_ms: optional("first_birth_ms"),
    lost_bytes: optional("lost_bytes"),
  };
}

// In a column of growth, 0 is unknown, 2n + 1 is n, and 2n is -n.
function decodeWindows(windows, count) {
  const signed = (number) => (number % 2 ? (number - 1) / 2 : number ? -number / 2 : null);
  return Object.fromEntries(
    Object.entries(windows).map(([name, sent]) => [
      name,
      { ...sent, growth: convertColumn(sent.growth, count, signed) },
    ]),
  );
}

class Profile {
  constructor(process) {
    this.process = { ...process, windows: decodeWindows(process.windows, process.sites.count) };
    this.sites = decodeSites(process.sites);
    this.tree = new Uint32Array(fromBase64(process.tree));
    this.nodeCount = Math.max(1, this.tree.length / 2);
    this.locations = process.locations.map(({ frames }) =>
      frames.map(([name, title, file, line, module, isHelper, plainName]) => ({
        name,
        plainName: plainName || name, // without the arguments of a template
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

  // The rows of the sites in a domain whose stack or task matches the search text. If `task` is
  // given, only the sites of exactly that task count.
  rowsWith(domain, search, task) {
    const { tasks } = this.sites;
    const rows =
      task == null ? this.rowsIn(domain) : this.rowsIn(domain).filter((row) => tasks[row] === task);
    if (!search) return rows;
    const nodes = this.nodesWith(search);
    return rows.filter(
      (row) => nodes[this.stacks[row]] || tasks[row]?.toLowerCase().includes(search),
    );
  }

  // A site's age in seconds, from a column of birth times. It is null if the site has no live
  // block.
  age(birthMs, row) {
    const isKnown = birthMs[row] != null && this.sites.live_blocks[row];
    return isKnown ? Math.max(0, this.process.seconds - birthMs[row] / 1000) : null;
  }
}

// analysis/search.py searches the same texts, for `top` and for the files of the Save menu.
function frameHas(frame, search) {
  return `${frame.plainName}\n${frame.title}\n${frame.file ?? ""}:${frame.line ?? ""}\n${frame.module ?? ""}`
    .toLowerCase()
    .includes(search);
}

// Where a frame is: "file.c:12", or else its module, unless the frame is already named after that.
function sourcePlace(frame) {
  if (!frame.file) return frame.name.startsWith(`${frame.module}+`) ? "" : (frame.module ?? "");
  return frame.file.split("/").pop() + (frame.line ? `:${frame.line}` : "");
}

// A place as an element that can wrap, but never within or before its line number.
function placeText(place) {
  const [, start, end] = place.match(/^(.*?)(.{0,12}:\d+)?$/su);
  return [start, end && h("span.unbroken", end)];
}

// The program's own functions get their whole names. Those of library helpers can fill a screen, so
// they are shown only in a tooltip.
function stackList(frames) {
  if (!frames.length) return h("p.quiet", "No stack was recorded.");
  return h(
    "ol.stack",
    frames.map((frame) =>
      h(
        frame.isHelper ? "li.quiet" : "li",
        h(
          "code",
          { title: frame.title },
          frame.isHelper ? frame.name : (frame.title ?? frame.name),
        ),
        h("span.place", { title: frame.file }, placeText(sourcePlace(frame))),
      ),
    ),
  );
}
