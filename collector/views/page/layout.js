// The page around the panels.

const UNTRACKED = "Resident, but in no tracked block: code, stacks, fragmentation, raw mmap, other allocators";
const WINDOWS = [["5m", "5 minutes"], ["15m", "15 minutes"], ["1h", "1 hour"], ["6h", "6 hours"], ["24h", "24 hours"]];
const LISTED_PER_PROGRAM = 12;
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

function link(selector, { scroll, current, ...changes }, ...children) {
  const onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    go(changes);
    if (scroll) document.getElementById("panel").scrollIntoView({ block: "nearest" });
  };
  return h(selector, { href: addressOf(changes), "aria-current": current && "true", onclick }, children);
}

function searchBox() {
  return h("input", {
    id: "search", type: "search", placeholder: "Search", "aria-label": "Search", value: view.search ?? "",
    oninput: (event) => go({ search: event.target.value }, { replaces: true }),
  });
}

function downloads(process) {
  if (!isLive) return null;
  const query = new URLSearchParams({ process: process.id, ...(view.since && { since: view.since }) });
  const stem = `${process.program.replace(/[^\w.-]/g, "_")}-${process.pid}`;
  const files = [
    [`api/v1/capture?${query}`, "capture", "Capture", "everything, for report, diff and top"],
    [`api/v1/report?format=html&${query}`, "html", "This page", "as one file"],
    [`api/v1/report?${query}`, "json", "JSON", "every figure"],
    [`debug/pprof/heap?${query}`, "pb.gz", "pprof", "for go tool pprof"],
    [`api/v1/report?format=folded&${query}`, "folded", "Folded stacks", "for other flame graphs"],
  ];
  return h("details.menu", h("summary.primary", "Save"), h("div", files.map(([href, extension, name, purpose]) =>
    h("a", { href, download: `${stem}.${extension}`, onclick: (_, a) => (a.closest("details").open = false) }, h("b", name), h("span.quiet", purpose)))));
}

function topBar(process) {
  const time = overview ? clock(overview.taken_at, { withDay: !isLive }) : "";
  const [kind, text] = !isLive ? ["saved", `Saved ${time}`] : trouble ? ["stale", time ? `Stale since ${time}` : "No answer"]
    : isFrozen ? ["saved", `Frozen at ${time}`] : ["live", `Live ${time}`];
  const button = (text, onclick) => h("button.plain", { type: "button", onclick }, text);
  return h("header",
    h("span.brand", "itt-collector"), h(`span.status.${kind}`, text),
    isLive && button(isFrozen ? "Resume" : "Freeze", () => ((isFrozen = !isFrozen), render(), refresh())),
    button(isDark() ? "Light" : "Dark", switchTheme),
    process && downloads(process));
}

function choosing(process) {
  return { process: process.id, program: process.program, domain: null, zoom: null, site: null };
}

function processList(chosen) {
  const programs = new Map();
  for (const process of [...overview.processes].sort((a, b) => b.running - a.running || b.started_at - a.started_at))
    (programs.get(process.program) ?? programs.set(process.program, []).get(process.program)).push(process);
  const ordered = [...programs].sort(([a, [p]], [b, [q]]) => q.running - p.running || a.localeCompare(b));
  const entry = (process) => link("a.process", { ...choosing(process), current: process === chosen },
    h(process.running ? "i.dot.on" : "i.dot", { title: process.running ? "running" : "ended" }),
    h("span", process.pid, !process.complete && h("span.warning", { title: "Its figures are incomplete" }, " !")),
    h("span.number", about(process, bytes(process.live_bytes))),
    h(process.running && process.growth_bytes > 0 ? "span.number.rising" : "span.number.quiet", process.running ? about(process, signedBytes(process.growth_bytes)) : "ended"));
  const group = ([program, processes]) => {
    const listed = processes.filter((process, i) => i < LISTED_PER_PROGRAM || process.running || process === chosen);
    return [h("h2", { title: program }, named(program)), listed.map(entry),
      listed.length < processes.length && h("p.hint", `and ${count(processes.length - listed.length)} that ended earlier`)];
  };
  const label = (p) => [p.id, `${p.program} · ${p.pid} · ${p.running ? about(p, bytes(p.live_bytes)) : "ended"}`];
  return h("nav", { "aria-label": "Processes" },
    h("div.wide-only", ordered.map(group), overview.omitted_processes > 0 && h("p.hint", `${count(overview.omitted_processes)} older ones are no longer kept.`)),
    h("div.narrow-only", select("Process", ordered.flatMap(([, processes]) => processes.map(label)), chosen?.id,
      (id) => go(choosing(overview.processes.find((process) => process.id === id))))));
}

function windowOptions(process) {
  const own = !isLive && overview.has_own_window ? "as saved" : "since warm-up";
  const options = [["", own], ...WINDOWS.filter(([key]) => isLive || key in process.windows).map(([key, text]) => [key, `last ${text}`])];
  if (isLive && view.since && !options.some(([key]) => key === view.since))
    options.push([view.since, view.since.includes("T") ? `since ${clock(Date.parse(view.since) / 1000)}` : `last ${view.since}`]);
  return options;
}

function heading({ process, domain }) {
  const chip = (text, kind = "") => h(`span.chip.${kind}`, text);
  return h("div.heading",
    h("div.title", h("h1", named(process.program)),
      h("span.quiet", `pid ${process.pid} · ${process.running ? "up" : "ended after"} ${duration(process.seconds)}`),
      chip(process.estimated ? `sampled at ${bytes(process.sample_bytes).replace(".0", "")}` : "exact"),
      !process.complete && chip("incomplete", "warning"),
      process.running && process.collection !== "on" && chip(process.collection, "warning"),
      isLive && process.is_reading_symbols && chip("reading symbols…")),
    h("div.toolbar",
      process.heaps.length > 1 && select("Domain", process.heaps.map((heap) => [heap.domain, named(heap.domain)]), domain,
        (name) => go({ domain: name, zoom: null })),
      select("Growth", windowOptions(process), view.since ?? "", (since) => go({ since }))));
}

function figures({ process, domain, window }) {
  const heap = process.heaps.find((each) => each.domain === domain), grown = new Map(window.heaps).get(domain);
  const tile = (name, value, note, { kind = "", title } = {}) =>
    h("div.tile", { title }, h("dt", name), h(`dd.${kind}`, value), h("dd.note", note));
  const resident = process.resident_bytes ?? process.last_resident_bytes;
  return h("dl.tiles", { id: "figures" },
    tile(heap ? `${process.running ? "Live" : "Unfreed"} in ${named(domain)}` : "Live", about(process, bytes(heap?.live_bytes)),
      !heap ? "no heap events" : heap.unverified_bytes ? `and ${bytes(heap.unverified_bytes)} unverified` : about(process, counted(heap.live_blocks, "block"))),
    tile("Growth", about(process, signedBytes(grown)),
      window.baseline_seconds == null ? "no history to compare with" : `in the last ${duration(process.seconds - window.baseline_seconds)}`, { kind: grown > 0 ? "rising" : "" }),
    tile("Peak", about(process, bytes(heap?.peak_bytes)), heap ? counted(heap.allocations, "allocation") : ""),
    tile("Resident (RSS)", bytes(resident), process.running || resident == null ? "the whole process" : "when last seen"),
    tile("Untracked", about(process, bytes(process.untracked_bytes)), "resident, in no block", { title: UNTRACKED }));
}

function tabs(context, width) {
  const [chosen, , panel] = TABS.find(([key]) => key === view.tab) ?? TABS[context.process.heaps.length ? 0 : context.process.spans.length ? 3 : 4];
  const needsHeap = TABS.slice(0, 3).some(([key]) => key === chosen) && !context.process.heaps.length;
  return h("section.card", { id: "panel" },
    h("div.tabs", TABS.map(([key, text, , number]) => link("a", { tab: key, current: key === chosen },
      text, number?.(context.process) > 0 && h("span.badge", count(number(context.process)))))),
    needsHeap ? empty("No heap events", "To see malloc, start the program with ", h("code", "env $(itt-collector env --malloc)"), ".")
      : panel(context, width));
}

function processView(context, width) {
  const hidesResident = view.resident === "hidden";
  return [
    heading(context),
    h("div.caveats", context.process.caveats.map((text) => h(text.startsWith("INCOMPLETE") ? "p.caveat" : "p.hint", text))),
    figures(context),
    suspectsCard(context),
    h("section.card", { id: "memory" },
      h("div.heading", h("h2", "Memory over time"),
        link("a.plain", { resident: hidesResident ? null : "hidden" }, hidesResident ? "Show RSS" : "Heap only")),
      memoryChart(context, width)),
    tabs(context, width),
  ];
}

function nobody() {
  if (!isLive) return empty("This report has no process");
  return h("section.card", empty("No process is seen yet", "Start one like this, and it shows up here:",
    h("pre", "env $(itt-collector env --malloc) ./your-program"), "If it does not, ", h("code", "itt-collector doctor PID"), " says why."));
}

function wholePage(chosen, context, width) {
  const missing = !chosen ? empty("That process is no longer known", "Choose another.")
    : isLive ? h("p.quiet", "Loading…")
    : empty("This file has no details of that process", "Save them with ", h("code", `itt-collector report --format html --process ${chosen.pid}`), ".");
  const hasProcesses = overview?.processes.length > 0;
  return h("div", { id: "app" },
    topBar(chosen),
    siteDialog(context),
    h("div.columns",
      hasProcesses ? processList(chosen) : h("span"),
      h("main",
        h("div", { role: "alert" }, trouble && h("p.caveat", trouble)),
        overview?.hidden_processes > 0 && h("p.caveat", `${overview.hidden_note}.`),
        !overview ? null : !hasProcesses ? nobody() : context ? processView(context, width) : missing)));
}
