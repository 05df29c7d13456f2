// The parts of the page around the tabs' panels: the top bar, the heading and the main figures.

const UNTRACKED_EXPLANATION =
  "Resident, but in no tracked block: code, stacks, fragmentation, raw mmap, other allocators";
const NOTABLE_UNTOUCHED_BYTES = 4 << 20;
const WINDOWS = [
  ["5m", "5 minutes"],
  ["15m", "15 minutes"],
  ["1h", "1 hour"],
  ["6h", "6 hours"],
  ["24h", "24 hours"],
];
// Each tab is [key in the URL, title, function that builds its panel], and may have a fourth item,
// a function that gives the number in its badge.
const TABS = [
  ["flame", "Flame graph", flamePanel],
  ["sites", "Sites", sitesPanel],
  ["tasks", "Memory by task", tasksPanel],
  ["spans", "Spans", spansPanel, (p) => p.spans.length],
  ["counters", "Counters", countersPanel, (p) => p.counters.length + p.histograms.length],
  ["modules", "Modules", modulesPanel],
  ["records", "Records", recordsPanel, (p) => p.records.length],
  ["anomalies", "Anomalies", anomaliesPanel, (p) => anomalyCounts(p).length],
];

const SITE_TABS = ["flame", "sites", "tasks"];

// A link that applies `changes` to the view. It has a real address, so that it can be opened in a
// new tab. `current` marks it as the selected one, and `scroll` brings the panel into sight.
function link(selector, { scroll, current, ...changes }, ...children) {
  const onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    changeView(changes);
    if (scroll) document.getElementById("panel").scrollIntoView({ block: "nearest" });
  };
  return h(
    selector,
    { href: addressOf(changes), "aria-current": current && "true", onclick },
    children,
  );
}

function searchBox() {
  return h("input", {
    id: "search",
    type: "search",
    placeholder: "Search",
    "aria-label": "Search",
    value: view.search ?? "",
    oninput: (event) => changeView({ search: event.target.value }, { replaces: true }),
  });
}

// The Save menu. A page that was saved as a file has no daemon to download from.
function saveMenu({ process, scope, measure }) {
  if (!isLive) return null;
  const query = {
    ...view,
    id: process.id,
    process: process.id,
    // The moments of a live page are soon dropped, and its links must outlast them.
    moment: isFrozen ? process.moment : null,
    domain: scope?.name,
    measure,
  };
  const stem = `${process.program.replace(/[^\w.-]/g, "_")}-${isProgram(process) ? "all" : process.pid}`;
  const files = [
    ["capture", "capture", "Capture", "everything, for report, diff and top"],
    ["html", "html", "This page", "as one file"],
    ["json", "json", "JSON", "every figure of these sites"],
    ["pprof", "pb.gz", "pprof", "this view, for go tool pprof"],
    ["folded", "folded", "Folded stacks", "this view, for other flame graphs"],
  ];
  return h(
    "details.menu",
    h("summary.primary", "Save"),
    h(
      "div",
      files.map(([format, extension, name, purpose]) =>
        h(
          "a",
          {
            href: daemonUrl("save", { ...query, format }),
            download: `${stem}.${extension}`,
            onclick: (_, a) => {
              a.closest("details").open = false;
            },
          },
          h("b", name),
          h("span.quiet", purpose),
        ),
      ),
    ),
  );
}

function topBar(context) {
  const takenAt = context?.process.taken_at ?? overview?.taken_at;
  const time = takenAt ? formatTime(takenAt, { withDay: !isLive }) : "";
  const [kind, text] = !isLive
    ? ["saved", `Saved ${time}`]
    : daemonProblem && !isFrozen
      ? ["stale", time ? `Stale since ${time}` : "No answer"]
      : isFrozen
        ? ["saved", `Frozen at ${time}`]
        : ["live", `Live ${time}`];
  const button = (text, onclick) => h("button.plain", { type: "button", onclick }, text);
  return h(
    "header",
    h("span.brand", "itt-collector"),
    h(`span.status.${kind}`, text),
    isLive &&
      button(isFrozen ? "Resume" : "Freeze", () => {
        isFrozen = !isFrozen;
        render();
        refresh({ isPoll: isFrozen });
      }),
    button(isDark() ? "Light" : "Dark", switchTheme),
    context && saveMenu(context),
  );
}

// The [value, text] choices for the time from which growth is measured.
function windowOptions(process) {
  const own = !isLive && overview.has_own_window ? "as saved" : "since warm-up";
  const options = [
    ["", own],
    ...WINDOWS.filter(([key]) => isLive || key in process.windows).map(([key, text]) => [
      key,
      `last ${text}`,
    ]),
  ];
  if (isLive && view.since && !options.some(([key]) => key === view.since))
    options.push([
      view.since,
      view.since.includes("T")
        ? `since ${formatTime(Date.parse(view.since) / 1000)}`
        : `last ${view.since}`,
    ]);
  return options;
}

// Which process this is, and for how long it has run.
function identityText(process) {
  const age = formatDuration(process.seconds);
  if (isProgram(process)) return `${process.worker_count} processes added up · up ${age}`;
  if (process.running) return `pid ${process.pid} · up ${age}`;
  const unseen = process.is_end_unseen ? "; it ended while no daemon was watching" : "";
  return `pid ${process.pid} · ${endOf(process)}, after ${age}${unseen}`;
}

function heading({ process, scope, growthWindow }) {
  const chip = (text, kind = "") => h(`span.chip.${kind}`, text);
  return h(
    "div.heading",
    h(
      "div.title",
      h("h1", displayName(process.program)),
      h("span.quiet", identityText(process)),
      chip(
        process.estimated
          ? `sampled at ${formatBytes(process.sample_bytes).replace(".0", "")}`
          : "exact",
      ),
      !process.complete && chip("incomplete", "warning"),
      process.running && process.collection !== "on" && chip(process.collection, "warning"),
      isLive && process.is_reading_symbols && chip("reading symbols…"),
    ),
    h(
      "div.toolbar",
      growthWindow.scopes.length > 1 &&
        dropDown(
          "Domain",
          growthWindow.scopes.map((each) => [each.name, scopeTitle(each)]),
          scope.name,
          (name) => changeView({ domain: name, zoom: null }),
        ),
      dropDown("Growth", windowOptions(process), view.since ?? "", (since) =>
        changeView({ since }),
      ),
    ),
  );
}

function scopeTitle(scope) {
  return scope.domains.map(displayName).join(" + ");
}

// Says what the live bytes leave out or include, where that matters, and otherwise their blocks.
function liveNote(scope) {
  const { live_bytes: live, untouched_bytes: untouched, mapped_bytes: mapped } = scope;
  if (scope.unverified_bytes) return `and ${formatBytes(scope.unverified_bytes)} unverified`;
  const idle = markEstimate(scope, formatBytes(untouched));
  if (scope.leaves_out_untouched) return `and ${idle} untouched or swapped out`;
  if (untouched > Math.max(NOTABLE_UNTOUCHED_BYTES, live / 2))
    return `${idle} of it untouched or swapped out`;
  if (mapped && scope.domains.length === 1) return `resident, of ${formatBytes(mapped)} mapped`;
  return markEstimate(scope, countWithNoun(scope.live_blocks, "block"));
}

function tile(name, value, note, { isRising = false, title } = {}) {
  return h(
    "div.tile",
    { title },
    h("dt", name),
    h(isRising ? "dd.rising" : "dd", value),
    h("dd.note", note),
  );
}

function scopeTiles({ process, scope, growthWindow }) {
  if (!scope) return tile("Live", UNKNOWN, "no heap events");
  const { baseline_seconds: baseline, resident_growth: resident } = growthWindow;
  const isSum = scope.domains.length > 1,
    hasMappings = scope.domains.includes(process.mapping_domain);
  const ofMappings =
    resident && hasMappings ? resident.by_part.mappings + resident.by_part.stacks : 0;
  const grown = scope.growth_bytes == null ? null : scope.growth_bytes + (isSum ? ofMappings : 0);
  const unit = hasMappings && !isSum ? "mapped, " : "";
  const peakNote = isProgram(process)
    ? "of the largest process"
    : countWithNoun(scope.allocations, "allocation");
  return [
    tile(
      `${process.running ? "Live" : "Unfreed"} in ${scopeTitle(scope)}`,
      markEstimate(scope, formatBytes(scope.live_bytes)),
      liveNote(scope),
    ),
    tile(
      "Growth",
      markEstimate(scope, formatSignedBytes(grown)),
      baseline == null
        ? "no history to compare with"
        : `${unit}in the last ${formatDuration(process.seconds - baseline)}`,
      { isRising: isClearRise(scope, grown, scope.live_bytes) },
    ),
    tile(
      isSum ? `Peak of ${scope.peak_domain}` : "Peak",
      markEstimate(scope, formatBytes(scope.peak_bytes)),
      unit + peakNote,
    ),
  ];
}

function figureTiles(context) {
  const { process } = context,
    resident = process.resident_bytes ?? process.last_resident_bytes;
  const whose = isProgram(process) ? "a shared page counts once" : "the whole process";
  return h(
    "dl.tiles",
    { id: "figures" },
    tile(
      "Resident",
      formatBytes(resident),
      process.running || resident == null ? whose : "when last seen",
    ),
    scopeTiles(context),
    !process.memory &&
      tile(
        "Untracked",
        markEstimate(process, formatBytes(process.untracked_bytes)),
        "resident, in no block",
        { title: UNTRACKED_EXPLANATION },
      ),
  );
}

function tabs(context, width) {
  const { heaps, spans } = context.process;
  // Only sites are added up over a program's workers. The other tabs are in each worker's view.
  const offered = TABS.filter(([key]) => !isProgram(context.process) || SITE_TABS.includes(key));
  const tabNamed = (name) => offered.find(([key]) => key === name);
  const firstWithContent = heaps.length ? "flame" : spans.length ? "spans" : "counters";
  const [chosen, , panel] = tabNamed(view.tab) ?? tabNamed(firstWithContent) ?? offered[0];
  const needsHeap = SITE_TABS.includes(chosen) && !heaps.length;
  return h(
    "section.card",
    { id: "panel" },
    h(
      "div.tabs",
      offered.map(([key, text, , number]) =>
        link(
          "a",
          { tab: key, current: key === chosen },
          text,
          number?.(context.process) > 0 && h("span.badge", formatCount(number(context.process))),
        ),
      ),
    ),
    needsHeap
      ? emptyNotice(
          "No heap events",
          "To see malloc, start the program with ",
          h("code", "env $(itt-collector env --malloc)"),
          ".",
        )
      : panel(context, width),
  );
}

function processView(context, width) {
  const { answer } = context.growthWindow;
  return [
    heading(context),
    answer && h("p", { id: "answer" }, answer),
    h(
      "div.caveats",
      context.process.caveats.map((text) =>
        h(text.startsWith("INCOMPLETE") ? "p.caveat" : "p.hint", text),
      ),
    ),
    figureTiles(context),
    suspectsCard(context),
    lostCard(context),
    memoryCard(context, width),
    fragmentationCard(context),
    workersCard(context),
    tabs(context, width),
  ];
}

function noProcessNotice() {
  if (!isLive) return emptyNotice("This report has no process");
  return h(
    "section.card",
    emptyNotice(
      "No process is seen yet",
      "Start one like this, and it shows up here:",
      h("pre", "env $(itt-collector env --malloc) ./your-program"),
      "If it does not, ",
      h("code", "itt-collector doctor PID"),
      " says why.",
    ),
  );
}

// What fills the main column.
function mainContent(chosen, context, width) {
  if (!overview) return null;
  if (context) return processView(context, width);
  if (!chosen) return overview.processes.length || view.process ? goneNotice() : noProcessNotice();
  if (isLive) return h("p.quiet", "Loading…");
  return emptyNotice(
    "This file has no details of that process",
    "Save them with ",
    h("code", `itt-collector report --format html --process ${chosen.pid}`),
    ".",
  );
}

// Builds the page. `chosen` is the selected entry of the list of processes, and `context` is null
// until its details have loaded.
function wholePage(chosen, context, width) {
  const hasProcesses = overview?.processes.length > 0;
  return h(
    "div",
    { id: "app" },
    topBar(context),
    siteDialog(context),
    h(
      "div.columns",
      hasProcesses ? processList(chosen) : h("span"),
      h(
        daemonProblem && !isFrozen ? "main.stale" : "main",
        h(
          "div",
          { role: "alert" },
          [daemonProblem, viewNotice].map((text) => text && h("p.caveat", text)),
        ),
        h(
          "div",
          overview?.notes.map((note) => h("p.caveat", `${note}.`)),
        ),
        mainContent(chosen, context, width),
      ),
    ),
  );
}
