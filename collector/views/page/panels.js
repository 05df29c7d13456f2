// The tabs that are plain tables: tasks, spans, counters, modules, records and anomalies.

const ROWS_AT_FIRST = 500;
const RECORDS_AT_FIRST = 20;
const PARTS_AT_FIRST = 5;
const HISTOGRAMS_AT_FIRST = 20;
const BINS_AT_FIRST = 64;
const ANOMALIES = {
  untracked_free: "Frees of a block not seen allocated (as after a fork or a pause)",
  mismatched_free: "Frees through another domain than the block's",
  duplicate_allocation: "Allocations at the address of a live block",
  failed: "Failed allocations",
  unfinished: "Spans that never ended",
  unmatched_end: "Ends without a beginning",
  repeated_begin: "Beginnings of a frame or region that was open",
  paused_inside: "Spans with a pause or a resume inside",
  impossible_time: "Spans whose timestamps give no duration",
};

// A search box above a table of the items that match. For an item, `texts` gives the strings to
// search in, and `cells` gives the contents of its row.
function searchableTable(search, headings, items, texts, cells) {
  const found = items.filter((item) => texts(item).join("\n").toLowerCase().includes(search));
  const [shown, more] = firstFew(headings.join(), found, ROWS_AT_FIRST);
  return [
    h("div.toolbar", searchBox(), h("span.quiet", countWithNoun(found.length, "row"))),
    table(headings, shown.map(cells)),
    more,
  ];
}

function tasksPanel({ profile, process, scope, growthWindow, search }) {
  const { sites } = profile,
    past = profile.pastColumns(scope),
    columns = [sites.live_bytes, growthWindow.growth, past.peak, sites.allocations, past.allocated];
  const byTask = new Map();
  for (const row of profile.rowsIn(scope)) {
    if (!byTask.has(sites.tasks[row]))
      byTask.set(
        sites.tasks[row],
        columns.map(() => 0),
      );
    const sums = byTask.get(sites.tasks[row]);
    for (const [i, column] of columns.entries()) sums[i] += column[row] ?? 0;
  }
  if (![...byTask.keys()].some((task) => task != null))
    return emptyNotice(
      "No memory was allocated inside a task",
      "Put ",
      h("code", "__itt_task_begin"),
      " and ",
      h("code", "__itt_task_end"),
      " around the phases of your work.",
    );
  const tasks = [...byTask].sort((a, b) => b[1][0] - a[1][0] || b[1][4] - a[1][4]),
    most = tasks[0][1][0];
  return searchableTable(
    search,
    ["Task", "", ">Live", ">Growth", ">At peak", ">Allocations", ">Allocated"],
    tasks,
    ([task]) => [task ?? ""],
    ([task, [live, grown, peak, allocations, allocated]]) => [
      task == null
        ? h("span.quiet", "(outside any task)")
        : link("a", { tab: "sites", task, search: null }, displayName(task)),
      meter(live / most),
      ...[
        formatBytes(live),
        formatSignedBytes(growthWindow.baseline_seconds == null ? null : grown),
        formatBytes(process.has_peak_shares ? peak : null),
        formatCount(allocations),
        formatBytes(allocated),
      ].map((text) => markEstimate(scope, text)),
    ],
  );
}

// How many of a span's instances have a duration. An event without an end has none.
function timedCount(span) {
  return span.duration_histogram.reduce((sum, number) => sum + number, 0);
}

// An upper bound on a quantile of a span's durations. Only a histogram is kept, so the exact value
// is not known.
function quantileBound(span, share) {
  let seen = 0;
  const bucket = span.duration_histogram.findIndex((number) => {
    seen += number;
    return seen >= share * timedCount(span);
  });
  return `≤ ${formatDuration(Math.min(overview.bounds.span[bucket] ?? Infinity, span.longest_seconds))}`;
}

function spansPanel({ process, search }) {
  if (!process.spans.length)
    return emptyNotice(
      "No spans",
      "ITT's tasks, frames, regions, events, waits and markers show here. PyTorch sends them under ",
      h("code", "emit_itt()"),
      ".",
    );
  const spans = [...process.spans].sort((a, b) => b.seconds - a.seconds);
  const times = (span) =>
    span.kind === "marker" || !timedCount(span)
      ? Array(5).fill(UNKNOWN)
      : [
          formatDuration(span.seconds),
          formatDuration(span.seconds / timedCount(span)),
          quantileBound(span, 0.5),
          quantileBound(span, 0.99),
          formatDuration(span.longest_seconds),
        ];
  return searchableTable(
    search,
    [
      "Name",
      "Kind",
      "Domain",
      ">Count",
      ">Total",
      ">Mean",
      ">Median",
      ">99%",
      ">Longest",
      ">Open",
      ">Never ended",
    ],
    spans,
    (span) => [span.name, span.kind, span.domain],
    (span) => [
      span.name || UNKNOWN,
      span.kind,
      span.domain,
      formatCount(span.count),
      ...times(span),
      formatCount(span.open),
      formatCount(span.unfinished),
    ],
  );
}

function countersPanel({ process, search }) {
  if (!process.counters.length && !process.histograms.length)
    return emptyNotice("No counters", "Make one with ", h("code", "__itt_counter_create"), ".");
  const counters = process.counters.map((counter, i) => ({
    ...counter,
    text: process.counter_values[i],
  }));
  const [histograms, more] = firstFew(
    "histograms",
    process.histograms.filter(({ domain, name }) =>
      `${domain}/${name}`.toLowerCase().includes(search),
    ),
    HISTOGRAMS_AT_FIRST,
  );
  const notes = (c) =>
    [
      ...Object.entries(c.context).map((pair) => pair.join(": ")),
      ...(c.destroyed ? ["destroyed"] : []),
    ].join(", ");
  return [
    searchableTable(
      search,
      ["Name", "Domain", "Type", ">Value", ">Added", ">Taken", "Notes"],
      counters,
      (c) => [c.name, c.domain],
      (c) => [
        displayName(c.name),
        c.domain,
        c.type,
        c.text,
        formatCount(c.increments),
        formatCount(c.decrements),
        notes(c),
      ],
    ),
    histograms.map(programHistogram),
    more,
  ];
}

// A histogram that the program has submitted through ITT.
function programHistogram({ domain, name, submissions, bins }) {
  const [shown, more] = firstFew(`bins ${domain}/${name}`, bins, BINS_AT_FIRST);
  return [
    h("h3", `Histogram ${domain}/${name} (${countWithNoun(submissions, "submission")})`),
    bars(shown.map((bin) => [formatCount(bin.x), bin.y])),
    more,
  ];
}

function modulesPanel({ process, search }) {
  if (!process.modules.length)
    return emptyNotice("No modules", "They are listed from the process's next allocation on.");
  return searchableTable(
    search,
    ["Path", "Source", "State", ">Loads", "Build id"],
    process.modules,
    (module) => [module.path, module.build_id],
    (module) => [
      h("code", displayName(module.path)),
      module.source,
      module.loaded ? "loaded" : "unloaded",
      formatCount(module.loads),
      h("code", { title: module.build_id }, module.build_id?.slice(0, 12) ?? UNKNOWN),
    ],
  );
}

function recordsPanel({ profile, process }) {
  if (!process.records.length)
    return emptyNotice(
      "No records",
      "A program asks for one with ",
      h("code", "__itt_heap_record"),
      ". The suspects above need none.",
    );
  const made = Object.values(process.records_made).reduce((sum, count) => sum + count, 0);
  const [shown, more] = firstFew("records", [...process.records].reverse(), RECORDS_AT_FIRST);
  return [
    made > process.records.length &&
      h(
        "p.hint",
        `The program asked for ${formatCount(made)} records. The latest ${process.records.length} are kept.`,
      ),
    shown.map((record) => recordSection(profile, record)),
    more,
  ];
}

function unfreedAmount(process, blocks, size) {
  return `${markEstimate(process, formatBytes(size))} in ${countWithNoun(blocks, "block")}`;
}

// A record is known in the URL by its kind and time, which stay the same as older records go.
function recordKey(record) {
  return `${record.kind}@${record.seconds}`;
}

function recordSection(profile, record) {
  const { process } = profile,
    key = recordKey(record);
  const [parts, more] = firstFew(key, record.parts, PARTS_AT_FIRST);
  const baseline = record.baseline_seconds ? formatDuration(record.baseline_seconds) : "the start";
  const sums = record.heaps.map(
    ([domain, amount]) => `${unfreedAmount(process, ...amount)} unfreed in ${displayName(domain)}`,
  );
  return [
    h(
      "h3",
      `${record.kind === "leaks" ? "Leaks" : "Growth"} at ${formatDuration(record.seconds)}, since ${baseline}`,
    ),
    !record.complete &&
      h("p.caveat", "Incomplete: some allocations or frees since its baseline were not seen."),
    h("p", sums.join("; ") || (record.complete ? "Nothing unfreed." : "")),
    parts.length > 0 &&
      table(
        ["Site", "Domain", ">Unfreed"],
        parts.map(([domain, stack, blocks, size, task], index) => [
          stackLink(profile, stack, task, { part: `${key}/${index}` }),
          displayName(domain),
          unfreedAmount(process, blocks, size),
        ]),
      ),
    more,
  ];
}

// The dialog's stack and contents for the part of a record that the URL names, or null.
function recordPartSheet({ process }) {
  const [key, index] = (view.part ?? "").split("/");
  const part = process.records.find((record) => recordKey(record) === key)?.parts[Number(index)];
  if (!part) return null;
  const [domain, stack, blocks, size, task] = part;
  const facts = [
    ["Unfreed", unfreedAmount(process, blocks, size)],
    ["Domain", displayName(domain)],
    ["Task", task ?? UNKNOWN],
  ];
  return { stack, facts };
}

function anomalyCounts(process) {
  const failed = process.heaps.reduce((sum, heap) => sum + heap.failed_allocations, 0);
  return Object.entries({ ...process.anomalies, failed, ...process.span_anomalies }).filter(
    ([, number]) => number,
  );
}

function anomaliesPanel({ process }) {
  const sampled = process.estimated
    ? "Sampling cannot see wrong frees; `itt-collector run` can."
    : "";
  if (!anomalyCounts(process).length)
    return emptyNotice("No anomalies were seen", sampled || "Every free and every end fitted.");
  const unfinished = process.spans.filter((span) => span.unfinished);
  const asFrame = (f) => ({
    ...f,
    name: f.function ?? `${f.module}+${f.offset}`,
    title: f.function,
  });
  return [
    table(
      ["Kind", ">Count"],
      anomalyCounts(process).map(([kind, number]) => [ANOMALIES[kind], formatCount(number)]),
    ),
    h("p.hint", sampled),
    unfinished.length > 0 && [
      h("h3", ANOMALIES.unfinished),
      table(
        ["Name", "Kind", "Domain", ">Count"],
        unfinished.map((span) => [
          displayName(span.name),
          span.kind,
          span.domain,
          formatCount(span.unfinished),
        ]),
      ),
    ],
    process.anomaly_examples.map(({ kind, domain, frames }) => [
      h("h3", `${ANOMALIES[kind]}: one in ${displayName(domain)}`),
      stackList(frames.map(asFrame)),
    ]),
  ];
}
