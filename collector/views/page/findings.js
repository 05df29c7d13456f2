// The two cards that name leaks: the sites that keep growing, and the blocks that a scan found lost.

const FINDINGS_AT_FIRST = 5;

// Why there is no suspect, and how much that says.
function noSuspectText({ process, growthWindow }) {
  const smallest = growthWindow.smallest_visible_leak;
  if (growthWindow.baseline_seconds == null || smallest == null)
    return "Too little history to tell.";
  const lead = process.complete
    ? "No suspect."
    : "None among the blocks that were seen, and the figures are incomplete.";
  const cause = process.estimated ? "With this sampling, a" : "A";
  const where = isProgram(process) ? " in one process" : "";
  return `${lead} ${cause} leak smaller than about ${formatBytes(smallest)}${where} could not have been seen.`;
}

function suspectsCard(context) {
  const { profile, process, growthWindow } = context,
    { sites } = profile;
  const inFlame = (row) => ({
    tab: "flame",
    measure: growthWindow.growth[row] > 0 ? "growth" : "live",
    task: null,
    domain: context.scope.domains.includes(sites.domains[row]) ? view.domain : sites.domains[row],
    zoom: JSON.stringify(
      profile
        .shownFrames(profile.stacks[row])
        .map((frame) => frame.name)
        .reverse(),
    ),
  });
  const amount = (row, text) =>
    markEstimate(profile.accuracyOf(row), text) + (profile.isMapping(row) ? " mapped" : "");
  const entry = ({ row, grown_bytes: grown, seconds, bytes_per_hour: hourly, evidence, workers }) =>
    h(
      "li",
      siteLink(profile, row),
      h(
        "div.evidence",
        h("b.rising", `${amount(row, formatSignedBytes(grown))} in ${formatDuration(seconds)}`),
        h(
          "span.quiet",
          `${amount(row, formatBytes(hourly))} an hour · mean age ${formatDuration(profile.age(sites.mean_birth_ms, row))} · ${displayName(sites.domains[row])}`,
        ),
      ),
      link("a.plain", { ...inFlame(row), scroll: true }, "In flame graph"),
      h(
        "p.explanation",
        isProgram(process) && [
          workers.length > 1
            ? `In ${workers.length} of ${process.worker_count} processes, most clearly in `
            : "Only in ",
          link(
            "a",
            changesToSelect({ ...workers[0], program: process.program }),
            `pid ${workers[0].pid}`,
          ),
          ". ",
        ],
        evidence.join(" "),
        profile.isMapping(row) &&
          ` Of its mappings, ${formatBytes(sites.live_bytes[row])} is resident.`,
      ),
    );
  const [shown, more] = firstFew("suspects", growthWindow.suspects, FINDINGS_AT_FIRST);
  return h(
    growthWindow.suspects.length ? "section.card.alarm" : "section.card",
    { id: "suspects" },
    h("h2", "Leak suspects"),
    growthWindow.suspects.length
      ? h("ol.suspects", shown.map(entry))
      : h("p.quiet", noSuspectText(context)),
    more,
  );
}

// The rows of the sites to which a scan has charged bytes, the most first.
function lostRows({ lost_bytes: lost }) {
  const rows = [];
  for (let row = 0; row < lost.length; row++) if (lost[row]) rows.push(row);
  return rows.sort((a, b) => lost[b] - lost[a]);
}

// What the latest scan has found. A process that has not been scanned has no such card.
function lostCard({ profile, process }) {
  const { scan } = process;
  if (!scan) return null;
  const about = scan.is_estimate ? "~" : "";
  const [rows, moreRows] = firstFew(
    "lost sites",
    profile.memo("lost", "", () => lostRows(profile.sites)),
    FINDINGS_AT_FIRST,
  );
  // Bare sizes add little to the sites, but classes do.
  const areSizesTelling = !rows.length || scan.sizes.some(({ type }) => type);
  const [sizes, moreSizes] = firstFew(
    "block sizes",
    scan.sizes,
    areSizesTelling * FINDINGS_AT_FIRST,
  );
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
    moreRows,
    sizes.length > 0 && table(["Class", ">Block size", ">Blocks", ">Lost"], sizes.map(sizeRow)),
    moreSizes,
    scan.notes.map((note) => h("p.hint", displayName(note))),
  );
}
