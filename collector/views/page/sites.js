// The table of sites, the leak suspects, and one site's details.

const SITES_PER_STEP = 50;
let sitesShown = SITES_PER_STEP;

function siteColumns({ profile, process, window }) {
  const { sites } = profile, of = (column) => (row) => column[row];
  const columns = [
    ["live", "Live", of(sites.live_bytes), bytes],
    ["unverified", "Unverified", of(sites.unverified_bytes), bytes],
    ["growth", "Growth", of(window.growth), signedBytes],
    ["blocks", "Blocks", of(sites.live_blocks), count],
    ["age", "Mean age", (row) => profile.age(sites.mean_birth_ms, row), duration],
    ["peak", "At peak", of(process.has_peak_shares ? sites.peak_bytes : []), bytes],
    ["allocations", "Allocations", of(sites.allocations), count],
    ["allocated", "Allocated", of(sites.allocated_bytes), bytes],
    ["size", "Mean size", (row) => (sites.allocations[row] ? sites.allocated_bytes[row] / sites.allocations[row] : null), bytes],
  ];
  const hasUnverified = process.heaps.some((heap) => heap.unverified_bytes);
  return columns.filter(([key]) => key !== "unverified" || hasUnverified);
}

function siteName(profile, stack) {
  return profile.tellingFrames(stack).map((frame) => frame.name).join(" ‹ ") || "other (no stack)";
}

function siteLink(profile, row) {
  const stack = profile.stacks[row], task = profile.sites.tasks[row];
  const places = [...new Set(profile.tellingFrames(stack).map(place))].filter(Boolean).join(" ‹ ");
  return link("a.site", { site: profile.sites.slots[row] },
    h("code", siteName(profile, stack)), h("span.place", places, task != null && ` · task ${named(task)}`));
}

function sitesPanel(context) {
  const { profile, process, domain, window, search } = context, columns = siteColumns(context);
  const isRising = view.sort?.endsWith("-rising");
  const [order, , value] = columns.find(([key]) => key === view.sort?.replace("-rising", "")) ?? columns[0];
  const rows = profile.memo("sorted", [domain, search, view.sort, view.since].join("\n"), () => {
    const keys = Float64Array.from(profile.stacks, (_, row) => (value(row) == null ? Infinity : isRising ? value(row) : -value(row)));
    return [...profile.rowsWith(domain, search)].sort((a, b) => keys[a] - keys[b] || a - b);
  });
  const suspects = new Set(window.suspects.map((suspect) => suspect.row));
  const heading = ([key, text]) =>
    h("th.number", { scope: "col", "aria-sort": key === order && (isRising ? "ascending" : "descending") },
      h("button", { type: "button", onclick: () => go({ sort: key === order && !isRising ? `${key}-rising` : key }) }, text));
  return [
    h("div.toolbar", searchBox(), h("span.quiet", counted(rows.length, "site"))),
    !rows.length ? empty("No site", search ? "Nothing matches the search." : "Nothing has been allocated or sampled yet.") :
      h("div.scroller", h("table.sites",
        h("thead", h("tr", h("th", { scope: "col" }, "Site"), columns.map(heading))),
        h("tbody", rows.slice(0, sitesShown).map((row) => h(suspects.has(row) ? "tr.suspect" : "tr",
          h("td", siteLink(profile, row)),
          columns.map(([key, , of, spell]) => h(key === "growth" && of(row) > 0 ? "td.number.rising" : "td.number", about(process, spell(of(row)))))))))),
    rows.length > sitesShown &&
      h("button.plain", { type: "button", onclick: () => ((sitesShown *= 3), render()) }, "Show more"),
  ];
}

function suspectsCard({ profile, process, window }) {
  const { sites } = profile;
  const inFlame = (row) => ({
    tab: "flame", measure: "growth", domain: sites.domains[row],
    zoom: JSON.stringify(profile.frames(profile.stacks[row]).map((frame) => frame.name).reverse()),
  });
  const entry = ({ row, grown_bytes: grown, seconds }) => h("li",
    siteLink(profile, row),
    h("div.evidence",
      h("b.rising", `${about(process, signedBytes(grown))} in ${duration(seconds)}`),
      h("span.quiet", `${about(process, bytes((3600 * grown) / seconds))} an hour · mean age ${duration(profile.age(sites.mean_birth_ms, row))} · ${named(sites.domains[row])}`)),
    link("a.plain", { ...inFlame(row), scroll: true }, "In flame graph"));
  const none = window.baseline_seconds == null || process.history.length < 6 ? "Too little history to tell."
    : !process.complete ? "None among the blocks that were seen, and the figures are incomplete."
    : "No site keeps growing. That does not rule out growth in untracked memory.";
  return h(window.suspects.length ? "section.card.alarm" : "section.card", { id: "suspects" },
    h("h2", "Leak suspects"),
    window.suspects.length ? h("ol.suspects", window.suspects.map(entry)) : h("p.quiet", none));
}

function facts(pairs) {
  return h("dl.facts", pairs.map(([name, value]) => h("div", h("dt", name), h("dd", value))));
}

function siteStatistics(details, process) {
  if (details === undefined) return h("p.quiet", "Loading…");
  if (!details) return h("p.quiet", "This file has sizes and lifetimes only of the largest sites. The JSON report has all.");
  const estimated = process.estimated ? " (estimated)" : "";
  return [
    details.history.length > 1 && [h("h3", `Held over time${estimated}`), sparkline(details.history)],
    h("h3", `Sizes${estimated}`), histogram(details.size_histogram, overview.bounds.size, bytes),
    h("h3", `Lifetimes of freed blocks${estimated}`), histogram(details.lifetime_histogram, overview.bounds.lifetime, duration),
    h("h3", `MemProf${estimated}`), facts(Object.entries(details.memprof).map(([name, value]) => [name, count(value)])),
  ];
}

function siteDialog(context) {
  const row = context?.profile.sites.slots.indexOf(Number(view.site ?? NaN)) ?? -1;
  const close = () => go({ site: null });
  const dialog = (...content) => h("dialog", { id: "site", "aria-label": "Site", onclick: (event) => event.target.id === "site" && close() }, content);
  if (row < 0) return dialog();
  const { profile, process } = context, { sites } = profile;
  return dialog(h("div.sheet",
    h("div.heading", h("h2", h("code", siteName(profile, profile.stacks[row]))), h("button.plain", { type: "button", onclick: close }, "Close")),
    facts([
      ...siteColumns(context).map(([, name, of, spell]) => [name, about(process, spell(of(row)))]),
      ["Oldest block", about(process, duration(profile.age(sites.first_birth_ms, row)))],
      ["Domain", named(sites.domains[row])],
      ["Task", sites.tasks[row] ?? UNKNOWN],
    ]),
    h("h3", siteDetails?.truncated ? "Stack (its outer frames are cut)" : "Stack"), stackList(profile.frames(profile.stacks[row])),
    siteStatistics(siteDetails, process)));
}
