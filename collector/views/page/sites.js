// The table of allocation sites, the card of leak suspects, and the dialog with one site's details.

const SITES_PER_STEP = 50;
let sitesShown = SITES_PER_STEP;

// The table's columns. Each is [key in the URL, heading, function from a row to its value, function
// that formats the value].
function siteColumns({ profile, process, growthWindow }) {
  const { sites } = profile,
    fromColumn = (column) => (row) => column[row];
  const columns = [
    ["live", "Live", fromColumn(sites.live_bytes), formatBytes],
    ["unverified", "Unverified", fromColumn(sites.unverified_bytes), formatBytes],
    ["growth", "Growth", fromColumn(growthWindow.growth), formatSignedBytes],
    ["blocks", "Blocks", fromColumn(sites.live_blocks), formatCount],
    ["age", "Mean age", (row) => profile.age(sites.mean_birth_ms, row), formatDuration],
    ["peak", "At peak", fromColumn(process.has_peak_shares ? sites.peak_bytes : []), formatBytes],
    ["allocations", "Allocations", fromColumn(sites.allocations), formatCount],
    ["allocated", "Allocated", fromColumn(sites.allocated_bytes), formatBytes],
    [
      "size",
      "Mean size",
      (row) =>
        sites.allocations[row] ? sites.allocated_bytes[row] / sites.allocations[row] : null,
      formatBytes,
    ],
  ];
  const hasUnverified = process.heaps.some((heap) => heap.unverified_bytes);
  return columns.filter(([key]) => key !== "unverified" || hasUnverified);
}

function siteName(profile, stack) {
  return (
    profile
      .namingFrames(stack)
      .map((frame) => frame.name)
      .join(" ‹ ") || "other (no stack)"
  );
}

function siteLink(profile, row) {
  const stack = profile.stacks[row],
    task = profile.sites.tasks[row];
  const places = [...new Set(profile.namingFrames(stack).map(sourcePlace))]
    .filter(Boolean)
    .join(" ‹ ");
  return link(
    "a.site",
    { site: profile.sites.slots[row] },
    h("code", siteName(profile, stack)),
    h("span.place", places, task != null && ` · task ${displayName(task)}`),
  );
}

function sitesPanel(context) {
  const { profile, process, domain, growthWindow, search } = context,
    columns = siteColumns(context);
  const isRising = view.sort?.endsWith("-rising");
  const [order, , value] =
    columns.find(([key]) => key === view.sort?.replace("-rising", "")) ?? columns[0];
  const rows = profile.memo("sorted", [domain, search, view.sort, view.since].join("\n"), () => {
    const keys = Float64Array.from(profile.stacks, (_, row) =>
      value(row) == null ? Infinity : isRising ? value(row) : -value(row),
    );
    return [...profile.rowsWith(domain, search)].sort((a, b) => keys[a] - keys[b] || a - b);
  });
  const suspects = new Set(growthWindow.suspects.map((suspect) => suspect.row));
  const heading = ([key, text]) =>
    h(
      "th.number",
      { scope: "col", "aria-sort": key === order && (isRising ? "ascending" : "descending") },
      h(
        "button",
        {
          type: "button",
          onclick: () => changeView({ sort: key === order && !isRising ? `${key}-rising` : key }),
        },
        text,
      ),
    );
  return [
    h("div.toolbar", searchBox(), h("span.quiet", countWithNoun(rows.length, "site"))),
    !rows.length
      ? emptyNotice(
          "No site",
          search ? "Nothing matches the search." : "Nothing has been allocated or sampled yet.",
        )
      : h(
          "div.scroller",
          h(
            "table.sites",
            h("thead", h("tr", h("th", { scope: "col" }, "Site"), columns.map(heading))),
            h(
              "tbody",
              rows.slice(0, sitesShown).map((row) =>
                h(
                  suspects.has(row) ? "tr.suspect" : "tr",
                  h("td", siteLink(profile, row)),
                  columns.map(([key, , valueAt, format]) =>
                    h(
                      key === "growth" && valueAt(row) > 0 ? "td.number.rising" : "td.number",
                      markEstimate(process, format(valueAt(row))),
                    ),
                  ),
                ),
              ),
            ),
          ),
        ),
    rows.length > sitesShown &&
      h(
        "button.plain",
        {
          type: "button",
          onclick: () => {
            sitesShown *= 3;
            render();
          },
        },
        "Show more",
      ),
  ];
}

function suspectsCard({ profile, process, growthWindow }) {
  const { sites } = profile;
  const inFlame = (row) => ({
    tab: "flame",
    measure: "growth",
    domain: sites.domains[row],
    zoom: JSON.stringify(
      profile
        .frames(profile.stacks[row])
        .map((frame) => frame.name)
        .reverse(),
    ),
  });
  const entry = ({ row, grown_bytes: grown, seconds }) =>
    h(
      "li",
      siteLink(profile, row),
      h(
        "div.evidence",
        h(
          "b.rising",
          `${markEstimate(process, formatSignedBytes(grown))} in ${formatDuration(seconds)}`,
        ),
        h(
          "span.quiet",
          `${markEstimate(process, formatBytes((3600 * grown) / seconds))} an hour · mean age ${formatDuration(profile.age(sites.mean_birth_ms, row))} · ${displayName(sites.domains[row])}`,
        ),
      ),
      link("a.plain", { ...inFlame(row), scroll: true }, "In flame graph"),
    );
  const none =
    growthWindow.baseline_seconds == null || process.history.length < 6
      ? "Too little history to tell."
      : !process.complete
        ? "None among the blocks that were seen, and the figures are incomplete."
        : "No site keeps growing. That does not rule out growth in untracked memory.";
  return h(
    growthWindow.suspects.length ? "section.card.alarm" : "section.card",
    { id: "suspects" },
    h("h2", "Leak suspects"),
    growthWindow.suspects.length
      ? h("ol.suspects", growthWindow.suspects.map(entry))
      : h("p.quiet", none),
  );
}

const LOST_ROWS_SHOWN = 5;

// The rows of the sites to which a scan has charged the most bytes.
function lostRows({ lost_bytes: lost }) {
  const rows = [];
  for (let row = 0; row < lost.length; row++) if (lost[row]) rows.push(row);
  return rows.sort((a, b) => lost[b] - lost[a]).slice(0, LOST_ROWS_SHOWN);
}

// What the latest scan has found. A process that has not been scanned has no such card.
function lostCard({ profile, process }) {
  const { scan } = process;
  if (!scan) return null;
  const about = scan.is_estimate ? "~" : "",
    rows = lostRows(profile.sites);
  const amount = scan.lost_blocks
    ? `${about}${formatBytes(scan.lost_bytes)} in ${about}${countWithNoun(scan.lost_blocks, "block")} that no pointer reaches`
    : "no lost block";
  const siteEntry = (row) =>
    h(
      "li",
      siteLink(profile, row),
      h(
        "div.evidence",
        h("b.rising", `${markEstimate(process, formatBytes(profile.sites.lost_bytes[row]))} lost`),
      ),
    );
  const sizeRow = ({ size, blocks, type }) => [
    type ? h("code", displayName(type)) : UNKNOWN,
    formatCount(size),
    about + formatCount(blocks),
    about + formatBytes(size * blocks),
  ];
  return h(
    scan.lost_blocks ? "section.card.alarm" : "section.card",
    { id: "lost" },
    h("h2", "Lost blocks"),
    h(
      "p",
      `The scan of ${formatTime(Date.parse(scan.taken_at) / 1000, { withDay: true })} found ${amount}.`,
      scan.method === "unreferenced" && " With this allocator, that is a lower bound.",
    ),
    rows.length > 0 && h("ol.suspects", rows.map(siteEntry)),
    scan.sizes.length > 0 &&
      table(
        ["Class", ">Block size", ">Blocks", ">Lost"],
        scan.sizes.slice(0, LOST_ROWS_SHOWN).map(sizeRow),
      ),
    scan.notes.map((note) => h("p.hint", displayName(note))),
  );
}

// A grid of [name, value] pairs.
function factList(pairs) {
  return h(
    "dl.facts",
    pairs.map(([name, value]) => h("div", h("dt", name), h("dd", value))),
  );
}

function siteStatistics(details, process) {
  if (details === undefined) return h("p.quiet", "Loading…");
  if (!details)
    return h(
      "p.quiet",
      "This file has sizes and lifetimes only of the largest sites. The JSON report has all.",
    );
  const estimated = process.estimated ? " (estimated)" : "";
  return [
    details.history.length > 1 && [
      h("h3", `Held over time${estimated}`),
      sparkline(details.history),
    ],
    h("h3", `Sizes${estimated}`),
    histogram(details.size_histogram, overview.bounds.size, formatBytes),
    h("h3", `Lifetimes of freed blocks${estimated}`),
    histogram(details.lifetime_histogram, overview.bounds.lifetime, formatDuration),
    h("h3", `MemProf${estimated}`),
    factList(Object.entries(details.memprof).map(([name, value]) => [name, formatCount(value)])),
  ];
}

// The dialog for the site that the URL names. Without one it is empty, and render() closes it.
function siteDialog(context) {
  const row = context?.profile.sites.slots.indexOf(Number(view.site ?? NaN)) ?? -1;
  const close = () => changeView({ site: null });
  const dialog = (...content) =>
    h(
      "dialog",
      {
        id: "site",
        "aria-label": "Site",
        onclick: (event) => event.target.id === "site" && close(),
      },
      content,
    );
  if (row < 0) return dialog();
  const { profile, process } = context,
    { sites } = profile;
  return dialog(
    h(
      "div.sheet",
      h(
        "div.heading",
        h("h2", h("code", siteName(profile, profile.stacks[row]))),
        h("button.plain", { type: "button", onclick: close }, "Close"),
      ),
      factList([
        ...siteColumns(context).map(([, name, valueAt, format]) => [
          name,
          markEstimate(process, format(valueAt(row))),
        ]),
        [
          "Oldest block",
          markEstimate(process, formatDuration(profile.age(sites.first_birth_ms, row))),
        ],
        ["Domain", displayName(sites.domains[row])],
        ["Task", sites.tasks[row] ?? UNKNOWN],
      ]),
      h("h3", siteDetails?.truncated ? "Stack (its outer frames are cut)" : "Stack"),
      stackList(profile.frames(profile.stacks[row])),
      siteStatistics(siteDetails, process),
    ),
  );
}
