// The table of allocation sites, and the dialog with one site's details.

const SITES_AT_FIRST = 50;
// The facts that only a few sites have, as [key in the details, name, function that formats it].
const MEMORY_FACTS = [
  ["pinned_bytes", "Free heap pinned", formatBytes],
  ["running_threads", "Running threads", formatCount],
  ["unjoined_threads", "Ended, not joined", formatCount],
];
const LETTERS_PER_NAME = 48; // in a list; the dialog of a site has the whole names

// The table's columns. Each is [key in the URL, heading, function from a row to its value, function
// that formats the value].
function siteColumns({ profile, process, scope, growthWindow }) {
  const { sites } = profile,
    { peak, allocated } = profile.pastColumns(scope),
    fromColumn = (column) => (row) => column[row];
  const columns = [
    ["live", "Live", fromColumn(sites.live_bytes), formatBytes],
    ["mapped", "Mapped", fromColumn(sites.mapped_bytes), formatBytes],
    ["unverified", "Unverified", fromColumn(sites.unverified_bytes), formatBytes],
    ["lost", "Lost", fromColumn(sites.lost_bytes), formatBytes],
    ["growth", "Growth", fromColumn(growthWindow.growth), formatSignedBytes],
    ["blocks", "Blocks", fromColumn(sites.live_blocks), formatCount],
    ["age", "Mean age", (row) => profile.age(sites.mean_birth_ms, row), formatDuration],
    ["peak", "At peak", fromColumn(peak), formatBytes],
    ["allocations", "Allocations", fromColumn(sites.allocations), formatCount],
    ["allocated", "Allocated", fromColumn(allocated), formatBytes],
    [
      "size",
      "Mean size",
      (row) =>
        sites.allocations[row] ? sites.allocated_bytes[row] / sites.allocations[row] : null,
      formatBytes,
    ],
  ];
  const isNeeded = {
    mapped: scope.domains.includes(process.mapping_domain),
    unverified: process.heaps.some((heap) => heap.unverified_bytes),
    lost: Boolean(process.scan),
  };
  return columns.filter(([key]) => isNeeded[key] ?? true);
}

function siteName(profile, stack, mostPerName = Infinity) {
  return (
    namingFrames(profile.frames(stack))
      .map((frame) => shortened(frame.name, mostPerName))
      .join(" ‹ ") || "other (no stack)"
  );
}

// A link with a stack's name and places. `changes` open the dialog that has the whole stack.
function stackLink(profile, stack, task, changes) {
  const places = [...new Set(namingFrames(profile.frames(stack)).map(sourcePlace))].filter(Boolean);
  return link(
    "a.site",
    changes,
    h("code", { title: siteName(profile, stack) }, siteName(profile, stack, LETTERS_PER_NAME)),
    h(
      "span.place",
      places.map((place, i) => [i > 0 && " ‹ ", placeText(place)]),
      task != null && ` · task ${shortened(displayName(task), LETTERS_PER_NAME)}`,
    ),
  );
}

function siteLink(profile, row) {
  const { tasks, slots } = profile.sites;
  return stackLink(profile, profile.stacks[row], tasks[row], { site: slots[row] });
}

// Shows the one task to which the sites are narrowed, if any. A click shows all tasks again.
function taskFilter() {
  return (
    view.task != null && link("a.chip", { task: null }, `Only task ${displayName(view.task)} ✕`)
  );
}

function sitesPanel(context) {
  const { profile, scope, growthWindow, search } = context,
    columns = siteColumns(context);
  const isRising = view.sort?.endsWith("-rising");
  const [order, , value] =
    columns.find(([key]) => key === view.sort?.replace("-rising", "")) ?? columns[0];
  const rows = profile.memo(
    "sorted",
    JSON.stringify([scope.name, search, view.task, view.sort, view.since]),
    () => {
      const keys = Float64Array.from(profile.stacks, (_, row) =>
        value(row) == null ? Infinity : isRising ? value(row) : -value(row),
      );
      return [...profile.rowsWith(scope, search, view.task)].sort(
        (a, b) => keys[a] - keys[b] || a - b,
      );
    },
  );
  const [shown, more] = firstFew("sites", rows, SITES_AT_FIRST);
  const suspects = new Set(growthWindow.suspects.map((suspect) => suspect.row));
  const isRed = (row) =>
    isClearRise(profile.accuracyOf(row), growthWindow.growth[row], profile.sites.live_bytes[row]);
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
    h(
      "div.toolbar",
      searchBox(),
      taskFilter(),
      h("span.quiet", countWithNoun(rows.length, "site")),
    ),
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
              shown.map((row) =>
                h(
                  suspects.has(row) ? "tr.suspect" : "tr",
                  h("td", siteLink(profile, row)),
                  columns.map(([key, , valueAt, format]) =>
                    h(
                      key === "growth" && isRed(row) ? "td.number.rising" : "td.number",
                      markEstimate(profile.accuracyOf(row, key), format(valueAt(row))),
                    ),
                  ),
                ),
              ),
            ),
          ),
        ),
    more,
  ];
}

// A grid of [name, value] pairs.
function factList(pairs) {
  return h(
    "dl.facts",
    pairs.map(([name, value]) => h("div", h("dt", name), h("dd", value))),
  );
}

// What each worker holds of a program's summed site. A link opens the site in that worker.
function workerShares(shares, accuracy) {
  const ordered = [...shares].sort((a, b) => b.live_bytes - a.live_bytes);
  const row = ({ id, pid, slot, live_bytes: live }) => [
    link("a", { process: id, site: slot }, `pid ${pid}`),
    meter(live / ordered[0].live_bytes),
    markEstimate(accuracy, formatBytes(live)),
  ];
  return [
    h("h3", "By worker (open one for its history, sizes and lifetimes)"),
    table(["Process", "", ">Live"], ordered.map(row)),
  ];
}

function siteStatistics(details, accuracy) {
  if (details === undefined) return h("p.quiet", "Loading…");
  if (!details)
    return h(
      "p.quiet",
      isLive
        ? "Its sizes and lifetimes could not be loaded."
        : "This file has sizes and lifetimes only of the largest sites. The JSON report has all.",
    );
  if (details.shares) return workerShares(details.shares, accuracy);
  const estimated = accuracy.estimated ? " (estimated)" : "";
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

function closeDialog() {
  changeView({ site: null, part: null });
}

// The dialog's stack and contents for the site that the URL names, or null if there is none.
function siteSheet(context) {
  const { profile, process } = context,
    { sites } = profile;
  const row = view.site ? sites.slots.indexOf(Number(view.site)) : -1;
  if (row < 0) return null;
  const oldest = formatDuration(profile.age(sites.first_birth_ms, row));
  const own = context.growthWindow.scopes.find(({ name }) => name === sites.domains[row]);
  const amounts = siteColumns({ ...context, scope: own }).map(([key, name, valueAt, format]) => [
    name,
    markEstimate(profile.accuracyOf(row, key), format(valueAt(row))),
  ]);
  if (!isProgram(process)) amounts.push(["Oldest block", markEstimate(own, oldest)]);
  return {
    stack: profile.stacks[row],
    facts: [
      ...amounts,
      ...MEMORY_FACTS.filter(([key]) => siteDetails?.[key]).map(([key, name, format]) => [
        name,
        format(siteDetails[key]),
      ]),
      ["Domain", displayName(sites.domains[row])],
      ["Task", sites.tasks[row] ?? UNKNOWN],
    ],
    isCut: siteDetails?.truncated,
    rest: siteStatistics(siteDetails, profile.accuracyOf(row)),
  };
}

// The dialog for the site, or the part of a record, that the URL names. Without one it is empty,
// and render() closes it.
function siteDialog(context) {
  const sheet = context && (siteSheet(context) ?? recordPartSheet(context));
  return h(
    "dialog",
    {
      id: "site",
      "aria-label": "Site",
      onclick: (event) => event.target.id === "site" && closeDialog(),
    },
    sheet &&
      h(
        "div.sheet",
        h(
          "div.heading",
          h("h2", h("code", siteName(context.profile, sheet.stack))),
          h("button.plain", { type: "button", onclick: closeDialog }, "Close"),
        ),
        factList(sheet.facts),
        h(
          "div.heading",
          h("h3", sheet.isCut ? "Stack (its outer frames are cut)" : "Stack"),
          interpreterToggle(context.profile),
        ),
        stackList(context.profile.shownFrames(sheet.stack)),
        sheet.rest,
      ),
  );
}
