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

// The live bytes of a site in `mappingDomain` are the resident ones, and its `mapped_bytes` are its
// whole size. Other sites have no `mapped_bytes`.
function decodeSites(sent, mappingDomain) {
  const column = (name) => decodeColumn(sent[name], sent.count);
  // These store each value plus one, so that 0 can stand for unknown.
  const optional = (name) => convertColumn(sent[name], sent.count, (n) => (n ? n - 1 : null));
  const domains = convertColumn(sent.domain, sent.count, (index) => sent.domains[index]);
  let live = column("live_bytes"),
    mapped = [];
  if (mappingDomain != null) {
    const resident = optional("resident_bytes"),
      sizes = live;
    mapped = domains.map((domain, row) => (domain === mappingDomain ? sizes[row] : null));
    live = domains.map((domain, row) => (domain === mappingDomain ? resident[row] : sizes[row]));
  }
  return {
    slots: column("slot"),
    stacks: column("stack"),
    domains,
    tasks: convertColumn(sent.task, sent.count, (index) => sent.tasks[index]),
    live_blocks: column("live_blocks"),
    live_bytes: live,
    mapped_bytes: mapped,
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
    this.sites = decodeSites(process.sites, process.mapping_domain);
    this.tree = new Uint32Array(fromBase64(process.tree));
    this.nodeCount = Math.max(1, this.tree.length / 2);
    this.locations = process.locations.map(({ frames }) =>
      frames.map(([name, title, file, line, module, language, origin, isScript, plainName]) => ({
        name,
        plainName: plainName || name, // without the arguments of a template
        title,
        file,
        line,
        module,
        language,
        origin,
        isScript,
        isStart: title === "main" || title === "<module>",
      })),
    );
    this.hasScripts = this.locations.some((frames) => frames.some((frame) => frame.isScript));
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

  // Whether a frame is left out of stacks and graphs. Between any two lines of a script lie many
  // frames of its interpreter, which say nothing about the program.
  hides(frame) {
    return this.hasScripts && frame.origin === ORIGIN.interpreter && !view.frames;
  }

  // The frames of a stack that are not hidden. A stack that has no others keeps those.
  shownFrames(stack) {
    const frames = this.frames(stack),
      shown = frames.filter((frame) => !this.hides(frame));
    return shown.length ? shown : frames;
  }

  isMapping(row) {
    return this.sites.mapped_bytes[row] != null;
  }

  // Whether a site's figure is an estimate, for markEstimate and isClearRise. Mappings are never
  // left to sampling, but their growth is scaled to the share of them that is resident.
  accuracyOf(row, figure) {
    if (!this.isMapping(row)) return this.process;
    const isScaled = this.sites.live_bytes[row] < this.sites.mapped_bytes[row];
    return { estimated: figure === "growth" && isScaled, sample_bytes: 0 };
  }

  // The columns of the sites' shares of the peak, and of all that they have allocated. For mappings
  // these are only address space, so a scope that adds up several domains leaves those out.
  pastColumns(scope) {
    const isWhole = scope.counted_domains.length === scope.domains.length;
    const inScope = (column) =>
      isWhole ? column : Array.from(column, (size, row) => (this.isMapping(row) ? null : size));
    return this.memo("past", scope.name, () => ({
      peak: this.process.has_peak_shares ? inScope(this.sites.peak_bytes) : [],
      allocated: inScope(this.sites.allocated_bytes),
    }));
  }

  rowsIn(scope) {
    const { domains } = this.sites;
    return this.memo("rows", scope.name, () =>
      [...domains.keys()].filter((row) => scope.domains.includes(domains[row])),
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

  // The rows of the sites in a scope whose stack or task matches the search text. If `task` is
  // given, only the sites of exactly that task count.
  rowsWith(scope, search, task) {
    const { tasks } = this.sites;
    const rows =
      task == null ? this.rowsIn(scope) : this.rowsIn(scope).filter((row) => tasks[row] === task);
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
