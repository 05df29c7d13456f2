// The flame graph. Each box is a function, as wide as the bytes that were allocated under it, and
// the functions that it calls are in the row below.
//
// A process can have millions of nodes in its call tree. So a box's children are worked out only
// when the box is wide enough to be drawn.

const FLAME_ROW_PIXELS = 22;
const NARROWEST_PIXELS = 3;
const MOST_BOXES = 4000;
const PIXELS_PER_LETTER = 7;
const FIRST_HUES = { native: 6, python: 105, generated: 255 };
const HUES_PER_LANGUAGE = 32;
const KINDS_OF_CODE = [
  ["native", "Native code"],
  ["python", "Python"],
  ["generated", "Generated code"],
  ["helper", "Standard libraries"],
];
const MEASURES = [
  ["live", "Live"],
  ["peak", "At peak"],
  ["allocated", "Allocated"],
  ["growth", "Growth"],
];
// The path of the box under the pointer or with the focus, which the caption describes. A path is
// the list of function names from the root down to a box.
let pointedPath = null;

class Flame {
  // Adds up `values` (a column of the sites) for the given rows, from each node to its callers.
  constructor(profile, rows, values) {
    const size = profile.nodeCount;
    this.profile = profile;
    this.totals = new Float64Array(size);
    this.firstCallee = new Int32Array(size);
    this.nextSibling = new Int32Array(size);
    for (const row of rows) if (values[row] > 0) this.totals[profile.stacks[row]] += values[row];
    this.stackless = this.totals[0];
    for (let node = size - 1; node > 0; node--) {
      if (!this.totals[node]) continue;
      const caller = profile.caller(node);
      this.totals[caller] += this.totals[node];
      this.nextSibling[node] = this.firstCallee[caller];
      this.firstCallee[caller] = node;
    }
    this.root = { name: "all", value: this.totals[0], cursors: [[0, 0]], path: [] };
  }

  // The boxes below a box, one for each function name. A box can stand for several places in the
  // call tree, which are its `cursors`. Each is a pair: a node, and an index into the frames at
  // that node. Inlining gives a node several frames, of which 0 is the innermost.
  children(box) {
    if (box.children) return box.children;
    const byName = new Map();
    let hidesCallees = false;
    const add = (node, inlined) => {
      const frame = this.profile.framesAt(node)[inlined];
      if (!frame) return;
      if (this.profile.hides(frame)) {
        hidesCallees = true;
        return addCallees(node, inlined);
      }
      if (!byName.has(frame.name))
        byName.set(frame.name, {
          name: frame.name,
          frame,
          value: 0,
          cursors: [],
          path: [...box.path, frame.name],
        });
      byName.get(frame.name).value += this.totals[node];
      byName.get(frame.name).cursors.push([node, inlined]);
    };
    const addCallees = (node, inlined) => {
      if (inlined) return add(node, inlined - 1);
      for (let callee = this.firstCallee[node]; callee; callee = this.nextSibling[callee])
        add(callee, this.profile.framesAt(callee).length - 1);
    };
    for (const cursor of box.cursors) addCallees(...cursor);
    // They are sorted by name, not by size, so that they keep their order when the figures change.
    box.children = [...byName.values()].sort((a, b) => (a.name < b.name ? -1 : 1));
    const addLeaf = (name, value) =>
      value > 0 && box.children.push({ name, value, cursors: [], path: [...box.path, name] });
    if (box === this.root) addLeaf("(no stack)", this.stackless);
    // Below a script's function, the interpreter allocates for that function. Elsewhere, for itself.
    if (hidesCallees && !box.frame?.isScript)
      addLeaf(
        "(interpreter)",
        box.children.reduce((rest, child) => rest - child.value, box.value),
      );
    return box.children;
  }

  // The boxes along a path, starting at the root. It stops early if the rest no longer exists.
  trail(path) {
    const trail = [this.root];
    for (const name of path) {
      const next = this.children(trail.at(-1)).find((box) => box.name === name);
      if (!next) break;
      trail.push(next);
    }
    return trail;
  }

  // The boxes to draw when zoomed to `path`, row by row. `left` and `width` are shares of the whole
  // width.
  layOut(path, pixels) {
    const trail = this.trail(path),
      zoomed = trail.at(-1);
    const placed = trail.map((box, depth) => ({
      box,
      depth,
      left: 0,
      width: 1,
      isAbove: box !== zoomed,
    }));
    for (let i = placed.length - 1; i < placed.length && placed.length < MOST_BOXES; i++) {
      let { box, depth, left } = placed[i];
      for (const child of this.children(box)) {
        const width = child.value / zoomed.value;
        if (width * pixels >= NARROWEST_PIXELS)
          placed.push({ box: child, depth: depth + 1, left, width });
        left += width;
      }
    }
    return placed;
  }

  // A box merges all calls from its function. This gives the frame, and so the source line, with
  // the most bytes.
  heaviestFrame(box) {
    if (!box.frame) return null;
    const [node, inlined] = box.cursors.reduce((a, b) =>
      this.totals[b[0]] > this.totals[a[0]] ? b : a,
    );
    return this.profile.framesAt(node)[inlined];
  }
}

// The path of the box that is zoomed to. It comes from the URL, and so may be malformed.
function zoomPath() {
  try {
    return [JSON.parse(view.zoom ?? "[]")].flat();
  } catch {
    return [];
  }
}

function zoomTo(path) {
  changeView({ zoom: path.length ? JSON.stringify(path) : null });
}

// In a deep stack, the callers of the zoomed box can fill the graph's frame and push it out of sight.
function scrollToZoomedBox() {
  const box = document.querySelector(".box[tabindex='0']");
  if (box) box.closest(".flame-scroller").scrollTop = box.offsetTop - 4 * FLAME_ROW_PIXELS;
}

// A hue in the range of the box's language. It depends only on the name, so that a function keeps
// its colour.
function hue({ name, frame }) {
  const hash = [...name.slice(0, 40)].reduce((sum, c) => (sum * 31 + c.charCodeAt(0)) % 9973, 7);
  return FIRST_HUES[frame?.language ?? "native"] + (hash % HUES_PER_LANGUAGE);
}

// Which of KINDS_OF_CODE a box is. That decides its colour.
function kindOfCode({ frame }) {
  return !frame || frame.origin <= ORIGIN.standard ? "helper" : frame.language;
}

// Says what the colours of these boxes mean.
function colourKey(placed) {
  const drawn = new Set(placed.map(({ box }) => kindOfCode(box)));
  const middleHue = (kind) => (FIRST_HUES[kind] ?? 0) + HUES_PER_LANGUAGE / 2;
  return KINDS_OF_CODE.filter(([kind]) => drawn.has(kind)).map(([kind, text]) =>
    h("span", h(`i.swatch.${kind}`, { style: `--hue:${middleHue(kind)}` }), text),
  );
}

// Moves the focus to a neighbouring box when an arrow key is pressed.
function moveInFlame(event, placed) {
  const buttons = [...event.target.parentNode.children],
    at = buttons.indexOf(event.target),
    here = placed[at];
  if (!here) return;
  const overlaps = (other) =>
    other.left < here.left + here.width - 1e-9 && here.left < other.left + other.width - 1e-9;
  const level = (step) =>
    placed.filter((other) => other.depth === here.depth + step && overlaps(other));
  const beside = (step) => placed[at + step]?.depth === here.depth && placed[at + step];
  const targets = {
    ArrowUp: level(-1)[0],
    ArrowDown: level(1).sort((a, b) => b.width - a.width)[0],
    ArrowLeft: beside(-1),
    ArrowRight: beside(1),
  };
  if (!(event.key in targets)) return;
  event.preventDefault();
  if (targets[event.key]) buttons[placed.indexOf(targets[event.key])].focus();
}

function flameCaption(flame, box, scope, format) {
  const frame = flame.heaviestFrame(box);
  return h(
    "p.caption",
    { "aria-live": "off" },
    h("span", h("code", frame?.title ?? box.name), frame && languageTag(frame)),
    h("span.place", placeText(frame ? sourcePlace(frame) : "")),
    h(
      "b",
      `${markEstimate(scope, format(box.value))} (${formatPercent(box.value / flame.root.value)})`,
    ),
  );
}

// The notice that says why the flame graph is empty.
function emptyFlameNotice(measure, { process, growthWindow }) {
  if (measure === "growth")
    return growthWindow.baseline_seconds == null
      ? emptyNotice("Growth is unknown", "There is no history yet, or none since the last gap.")
      : emptyNotice(
          "No site has grown in this time",
          "Try a longer time above. If resident memory rises, see which part does.",
        );
  if (measure === "peak" && !process.has_peak_shares)
    return emptyNotice("The shares of the peak are unknown", "No daemon saw some of the samples.");
  return emptyNotice(
    "Nothing to show",
    process.estimated
      ? `No block has been sampled. A site shows once it holds about ${formatBytes(process.sample_bytes)}.`
      : "No block counts for this measure. Try Allocated.",
  );
}

function flameBoxes(flame, placed, width, search) {
  const zoomed = placed.find((entry) => !entry.isAbove);
  const point = (box) => {
    if (pointedPath?.join("\n") === box.path.join("\n")) return;
    pointedPath = box.path;
    render();
  };
  const boxes = placed.map((entry) => {
    const { box } = entry,
      isMatch = search && box.frame && frameHas(flame.heaviestFrame(box), search);
    const look = isMatch ? "match" : entry.isAbove || search ? "faded" : kindOfCode(box);
    return h(
      `button.box.${look}`,
      {
        type: "button",
        title: box.frame?.title,
        tabindex: entry === zoomed ? 0 : -1,
        "aria-label": printable(`${box.name}, ${formatBytes(box.value)}`),
        style: `left:${100 * entry.left}%;width:${100 * entry.width}%;top:${FLAME_ROW_PIXELS * entry.depth}px;--hue:${hue(box)}`,
        onclick: () => {
          zoomTo(box.path);
          document.querySelector(".box[tabindex='0']")?.focus({ preventScroll: true });
        },
        onpointermove: () => point(box),
        onfocusin: () => point(box),
      },
      entry.width * width > 24
        ? shortened(box.name, Math.floor((entry.width * width) / PIXELS_PER_LETTER))
        : "",
    );
  });
  return h(
    "div.flame",
    {
      role: "group",
      "aria-label": "Flame graph",
      style: `height:${FLAME_ROW_PIXELS * (placed.at(-1).depth + 1)}px`,
      onkeydown: (event) => moveInFlame(event, placed),
    },
    boxes,
  );
}

function flamePanel(context, width) {
  const { profile, scope, measure, growthWindow, search } = context,
    { sites } = profile;
  const values = {
    live: sites.live_bytes,
    ...profile.pastColumns(scope),
    growth: growthWindow.growth,
  }[measure];
  const flame = profile.memo(
    "flame",
    JSON.stringify([scope.name, measure, view.since, view.task, view.frames]),
    () => new Flame(profile, profile.rowsWith(scope, "", view.task), values),
  );
  const format = measure === "growth" ? formatSignedBytes : formatBytes,
    path = zoomPath();
  const toolbar = h(
    "div.toolbar",
    h(
      "div.segments",
      { role: "group", "aria-label": "Measure" },
      MEASURES.map(([key, text]) =>
        h(
          "button",
          {
            type: "button",
            "aria-pressed": String(key === measure),
            onclick: () => changeView({ measure: key }),
          },
          text,
        ),
      ),
    ),
    searchBox(),
    taskFilter(),
    interpreterToggle(profile),
    h(
      "button.plain",
      { type: "button", disabled: !path.length, onclick: () => zoomTo([]) },
      "Reset zoom",
    ),
  );
  if (!flame.root.value) return [toolbar, emptyFlameNotice(measure, context)];
  const placed = flame.layOut(path, width);
  const matched =
    search &&
    profile
      .rowsWith(scope, search, view.task)
      .reduce((sum, row) => sum + Math.max(0, values[row] ?? 0), 0);
  return [
    toolbar,
    flameCaption(flame, flame.trail(pointedPath ?? path).at(-1), scope, format),
    h(
      "div.flame-scroller",
      {
        onpointerleave: () => {
          pointedPath = null;
          render();
        },
      },
      flameBoxes(flame, placed, width, search),
    ),
    h(
      "p.hint.flame-footer",
      h(
        "span",
        search
          ? `${markEstimate(scope, format(matched))} (${formatPercent(matched / flame.root.value)}) is under frames that match.`
          : "Click or Enter zooms, the arrow keys move, Esc zooms out and / searches.",
      ),
      !search && colourKey(placed),
    ),
  ];
}
