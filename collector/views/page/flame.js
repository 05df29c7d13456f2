// The flame graph: callers above callees, merged by function. Only what is wide enough is built.

const FLAME_ROW = 22, NARROWEST_PIXELS = 3, MOST_BOXES = 4000;
const MEASURES = [["live", "Live"], ["peak", "At peak"], ["allocated", "Allocated"], ["growth", "Growth"]];
let pointedBox = null;

class Flame {
  constructor(profile, rows, values) {
    const size = profile.nodeCount;
    this.profile = profile;
    this.totals = new Float64Array(size);
    this.firstCallee = new Int32Array(size);
    this.nextSibling = new Int32Array(size);
    for (const row of rows) if (values[row] > 0) this.totals[profile.stacks[row]] += values[row];
    const stackless = this.totals[0];
    for (let node = size - 1; node > 0; node--) {
      if (!this.totals[node]) continue;
      const caller = profile.caller(node);
      this.totals[caller] += this.totals[node];
      this.nextSibling[node] = this.firstCallee[caller];
      this.firstCallee[caller] = node;
    }
    this.root = { name: "all", value: this.totals[0], cursors: [[0, 0]], path: [] };
    if (stackless)
      this.children(this.root).push({ name: "(no stack)", value: stackless, cursors: [], path: ["(no stack)"] });
  }

  // A cursor is a node of the call tree, and which of the functions inlined there is meant.
  children(box) {
    if (box.children) return box.children;
    const byName = new Map();
    const add = (node, inlined) => {
      const frame = this.profile.framesAt(node)[inlined];
      if (!frame) return;
      if (!byName.has(frame.name))
        byName.set(frame.name, { name: frame.name, frame, value: 0, cursors: [], path: [...box.path, frame.name] });
      byName.get(frame.name).value += this.totals[node];
      byName.get(frame.name).cursors.push([node, inlined]);
    };
    for (const [node, inlined] of box.cursors)
      if (inlined) add(node, inlined - 1);
      else
        for (let callee = this.firstCallee[node]; callee; callee = this.nextSibling[callee])
          add(callee, this.profile.framesAt(callee).length - 1);
    // By name, so that boxes keep their places from one update to the next.
    return (box.children = [...byName.values()].sort((a, b) => (a.name < b.name ? -1 : 1)));
  }

  // From the root, for as far as the path still exists.
  trail(path) {
    const trail = [this.root];
    for (const name of path) {
      const next = this.children(trail.at(-1)).find((box) => box.name === name);
      if (!next) break;
      trail.push(next);
    }
    return trail;
  }

  layOut(path, pixels) {
    const trail = this.trail(path), zoomed = trail.at(-1);
    const placed = trail.map((box, depth) => ({ box, depth, left: 0, width: 1, isAbove: box !== zoomed }));
    for (let i = placed.length - 1; i < placed.length && placed.length < MOST_BOXES; i++) {
      let { box, depth, left } = placed[i];
      for (const child of this.children(box)) {
        const width = child.value / zoomed.value;
        if (width * pixels >= NARROWEST_PIXELS) placed.push({ box: child, depth: depth + 1, left, width });
        left += width;
      }
    }
    return placed;
  }

  // The line at which most of its bytes pass through its function.
  heaviestFrame(box) {
    if (!box.frame) return null;
    const [node, inlined] = box.cursors.reduce((a, b) => (this.totals[b[0]] > this.totals[a[0]] ? b : a));
    return this.profile.framesAt(node)[inlined];
  }
}

function zoomPath() {
  try {
    return [JSON.parse(view.zoom ?? "[]")].flat();
  } catch {
    return [];
  }
}

function zoomTo(path) {
  go({ zoom: path.length ? JSON.stringify(path) : null });
}

function hue(name) {
  return [...name.slice(0, 40)].reduce((sum, c) => (sum * 31 + c.charCodeAt(0)) % 9973, 7) % 32 + 6;
}

function moveInFlame(event, placed) {
  const buttons = [...event.target.parentNode.children], at = buttons.indexOf(event.target), here = placed[at];
  if (!here) return;
  const overlaps = (other) => other.left < here.left + here.width - 1e-9 && here.left < other.left + other.width - 1e-9;
  const level = (step) => placed.filter((other) => other.depth === here.depth + step && overlaps(other));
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

function flameCaption(flame, box, process, spell) {
  const frame = flame.heaviestFrame(box);
  return h("p.caption", { "aria-live": "off" },
    h("code", frame?.title ?? box.name), h("span.place", frame ? place(frame) : ""),
    h("b", `${about(process, spell(box.value))} (${percent(box.value / flame.root.value)})`));
}

function nothingMeasured(measure, { process, window }) {
  if (measure === "growth")
    return window.baseline_seconds == null
      ? empty("Growth is unknown", "There is no history yet, or none since the last gap.")
      : empty("No site has grown in this time", "Try a longer time above. If RSS rises, look at the untracked band.");
  if (measure === "peak" && !process.has_peak_shares)
    return empty("The shares of the peak are unknown", "No daemon saw some of the samples.");
  return empty("Nothing to show", process.estimated
    ? `No block has been sampled. A site shows once it holds about ${bytes(process.sample_bytes)}.`
    : "No block counts for this measure. Try Allocated.");
}

function flameBoxes(flame, placed, width, search) {
  const zoomed = placed.find((entry) => !entry.isAbove);
  const point = (box) => {
    if (pointedBox?.join("\n") !== box.path.join("\n")) (pointedBox = box.path), render();
  };
  const boxes = placed.map((entry) => {
    const { box } = entry, isMatch = search && box.frame && frameHas(flame.heaviestFrame(box), search);
    const look = isMatch ? "match" : entry.isAbove || search ? "faded" : !box.frame || box.frame.isHelper ? "helper" : "";
    return h(`button.box.${look}`, {
      type: "button", tabindex: entry === zoomed ? 0 : -1, "aria-label": printable(`${box.name}, ${bytes(box.value)}`),
      style: `left:${100 * entry.left}%;width:${100 * entry.width}%;top:${FLAME_ROW * entry.depth}px;--hue:${hue(box.name)}`,
      onclick: () => {
        zoomTo(box.path);
        document.querySelector(".box[tabindex='0']")?.focus({ preventScroll: true });
      },
      onpointermove: () => point(box), onfocusin: () => point(box),
    }, entry.width * width > 24 ? box.name : "");
  });
  return h("div.flame", {
    role: "group", "aria-label": "Flame graph", style: `height:${FLAME_ROW * (placed.at(-1).depth + 1)}px`,
    onkeydown: (event) => moveInFlame(event, placed),
  }, boxes);
}

function flamePanel(context, width) {
  const { profile, process, domain, window, search } = context, { sites } = profile;
  const measure = MEASURES.some(([key]) => key === view.measure) ? view.measure : "live";
  const values = { live: sites.live_bytes, peak: process.has_peak_shares ? sites.peak_bytes : [], allocated: sites.allocated_bytes, growth: window.growth }[measure];
  const flame = profile.memo("flame", [domain, measure, view.since].join("\n"), () => new Flame(profile, profile.rowsIn(domain), values));
  const spell = measure === "growth" ? signedBytes : bytes, path = zoomPath();
  const toolbar = h("div.toolbar",
    h("div.segments", { role: "group", "aria-label": "Measure" }, MEASURES.map(([key, text]) =>
      h("button", { type: "button", "aria-pressed": String(key === measure), onclick: () => go({ measure: key }) }, text))),
    searchBox(),
    h("button.plain", { type: "button", disabled: !path.length, onclick: () => zoomTo([]) }, "Reset zoom"));
  if (!flame.root.value) return [toolbar, nothingMeasured(measure, context)];
  const matched = search && profile.rowsWith(domain, search).reduce((sum, row) => sum + Math.max(0, values[row] ?? 0), 0);
  return [
    toolbar,
    flameCaption(flame, flame.trail(pointedBox ?? path).at(-1), process, spell),
    h("div.flame-scroller", { onpointerleave: () => ((pointedBox = null), render()) },
      flameBoxes(flame, flame.layOut(path, width), width, search)),
    h("p.hint", search
      ? `${about(process, spell(matched))} (${percent(matched / flame.root.value)}) is under frames that match.`
      : "Click or Enter zooms, the arrow keys move, Esc zooms out and / searches."),
  ];
}
