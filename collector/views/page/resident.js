// What a process's resident memory consists of: the table of its parts, and fragmentation.

// Each part is [key, title, explanation], in the order in which the chart stacks them.
const PARTS = [
  ["heap_used", "Heap in use", "The blocks of malloc and of Python"],
  ["heap_free", "Free heap", "Kept by the allocator, and used by no block"],
  ["mappings", "Own mappings", "Anonymous memory that the program has mapped itself"],
  ["stacks", "Stacks", "The stacks of its threads"],
  ["shared", "Shared memory", "Mappings that other processes can write to as well"],
  ["files", "Files and code", "Its executable, libraries and other mapped files"],
  ["agent", "Agent", "The memory of itt-collector's agent"],
  ["other", "Other", "Static data, and mappings that the agent did not see made"],
];

// The parts at one point of the chart. The latest point also gets each part's growth.
function partsTable({ process, growthWindow }, { parts, resident }, isLatest) {
  const growth = isLatest ? growthWindow.resident_growth : null;
  const accuracy = (key) => ({
    estimated: key.startsWith("heap") && process.memory?.heap_error_bytes > 0,
  });
  // A part keeps its row while the pointer moves, so that the table holds still.
  const isListed = ([key]) => parts[key] || process.history.some((point) => point.parts?.[key]);
  const isMain = (key) => growth.is_notable && growth.by_part[key] >= growth.total / 4;
  const row = ([key, title, explanation]) => [
    h("span.unbroken", { title: explanation }, h(`i.key.${key}`), title),
    markEstimate(accuracy(key), formatBytes(parts[key])),
    growth?.by_part[key]
      ? h(isMain(key) ? "b.rising" : "span.quiet", formatSignedBytes(growth.by_part[key]))
      : "",
  ];
  return h(
    "div.parts",
    table(
      [isProgram(process) ? "Together" : "Resident", `>${formatBytes(resident)}`, ">Growth"],
      PARTS.filter(isListed).reverse().map(row),
    ),
  );
}

// The sites whose old blocks keep the allocator from giving free memory back. A process with little
// free heap has no such card.
function fragmentationCard({ profile, process }) {
  const { fragmentation, memory } = process;
  if (!fragmentation) return null;
  const free = markEstimate(
    { estimated: memory.heap_error_bytes > 0 },
    formatBytes(memory.parts.heap_free),
  );
  const [pins, more] = firstFew("pins", fragmentation.pins, 3);
  const entry = ([row, pinned, blocks]) =>
    h(
      "li",
      siteLink(profile, row),
      h(
        "div.evidence",
        h("b", `${markEstimate(process, formatBytes(pinned))} pinned`),
        h("span.quiet", `by ${markEstimate(process, countWithNoun(blocks, "old block"))}`),
      ),
    );
  return h(
    "section.card",
    { id: "fragmentation" },
    h("h2", "Fragmentation"),
    h("p", `The allocator holds ${free} that no block uses.`),
    pins.length > 0 && h("ol.suspects", pins.map(entry)),
    more,
    fragmentation.remedy && h("p.hint", fragmentation.remedy),
  );
}
