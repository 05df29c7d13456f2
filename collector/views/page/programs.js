// The list of programs and their processes, and the card that compares a program's workers.
//
// A program with several running processes has an entry of its own in `overview.programs`, with
// their totals. It is chosen and shown like a process.

const LISTED_PER_PROGRAM = 12;
const LEAST_RED_BYTES = 1 << 20; // healthy workers drift by less
const PROGRAM_ID_PREFIX = "program:";

function isProgram(entry) {
  return entry.worker_count > 1;
}

// The changes to the view that select a process, and clear what belonged to the previous one.
function changesToSelect({ id, program }) {
  return { process: id, program, domain: null, zoom: null, site: null, task: null, part: null };
}

// The entry of the list that the URL names, or undefined if that has gone. If the URL names none,
// it is a running program with a suspect, or else the one that has grown most.
function chosenProcess() {
  const { programs = [], processes = [] } = overview ?? {};
  const withWorkers = new Set(programs.map(({ program }) => program));
  const tops = [...programs, ...processes.filter((p) => !p.running || !withWorkers.has(p.program))];
  if (view.process)
    return (
      processes.find(({ id }) => id === view.process) ??
      tops.find((p) => p.running && PROGRAM_ID_PREFIX + p.program === view.process)
    );
  const weight = (p) => (p.running ? p.resident_growth?.total : p.live_bytes) ?? 0;
  return tops
    .filter(({ program }) => view.program == null || program === view.program)
    .sort(
      (a, b) =>
        b.running - a.running ||
        a.is_post_mortem - b.is_post_mortem ||
        b.has_suspect - a.has_suspect ||
        weight(b) - weight(a),
    )[0];
}

function endOf(process) {
  const time = formatTime(process.ended_at, { withDay: true });
  return process.is_end_unseen ? `last seen ${time}` : `ended ${time}`;
}

// Why a process deserves a look, or null. In a program's totals, only its workers are marked.
function markOf(entry) {
  return isProgram(entry) ? null : entry.has_suspect ? "has a suspect" : entry.oddity;
}

function markChip(entry) {
  return markOf(entry) && h("span.chip.alarm", markOf(entry));
}

// Orders the processes with a suspect first, and then the workers that differ from the others.
function markedFirst(a, b) {
  return b.has_suspect - a.has_suspect || Boolean(b.oddity) - Boolean(a.oddity);
}

// A running process's resident size, or else what it holds or has left unfreed in its blocks.
function sizeText(entry) {
  return entry.resident_bytes == null
    ? markEstimate(entry, formatBytes(entry.live_bytes))
    : formatBytes(entry.resident_bytes);
}

function residentGrowth({ resident_growth: growth }) {
  return h(
    growth?.is_notable && growth.total >= LEAST_RED_BYTES
      ? "span.number.rising"
      : "span.number.quiet",
    { title: "Growth of its resident memory" },
    formatSignedBytes(growth?.total),
  );
}

function listEntry(entry, chosen) {
  const state = entry.running ? "running" : endOf(entry);
  const meaning = entry.resident_bytes == null ? "Unfreed in its blocks" : "Resident";
  return link(
    isProgram(entry) ? "a.process.total" : "a.process",
    { ...changesToSelect(entry), current: entry.id === chosen?.id },
    h(entry.running ? "i.dot.on" : "i.dot", { title: state }),
    h(
      "span",
      isProgram(entry) ? `All ${entry.worker_count}` : entry.pid || UNKNOWN,
      !entry.complete && h("span.warning", { title: "Its figures are incomplete" }, " !"),
    ),
    h("span.number", { title: meaning }, sizeText(entry)),
    entry.running
      ? residentGrowth(entry)
      : h("span.number.quiet", { title: state }, entry.is_post_mortem ? "saved" : "ended"),
    markChip(entry),
  );
}

// [name, entries] for each program: its totals, the workers that differ, the other running
// processes, and then the ended ones, latest first.
function entriesByProgram() {
  const ordered = [...overview.programs, ...overview.processes].sort(
    (a, b) =>
      b.running - a.running ||
      isProgram(b) - isProgram(a) ||
      (a.running && markedFirst(a, b)) ||
      (a.running ? a.started_at - b.started_at : b.ended_at - a.ended_at),
  );
  return [...Map.groupBy(ordered, ({ program }) => program)].sort(
    ([a, [p]], [b, [q]]) => q.running - p.running || a.localeCompare(b),
  );
}

function processList(chosen) {
  const programs = entriesByProgram();
  const group = ([program, entries]) => {
    const [listed, more] = firstFew(`program ${program}`, entries, LISTED_PER_PROGRAM);
    if (chosen?.program === program && !listed.includes(chosen)) listed.push(chosen);
    return [h("h2", displayName(program)), listed.map((entry) => listEntry(entry, chosen)), more];
  };
  const label = (p) => [
    p.id,
    [
      p.program,
      isProgram(p) ? `all ${p.worker_count}` : p.pid,
      p.running ? sizeText(p) : endOf(p),
      ...(markOf(p) ? [markOf(p)] : []),
    ].join(" · "),
  ];
  const all = programs.flatMap(([, entries]) => entries);
  return h(
    "nav",
    { "aria-label": "Processes" },
    h(
      "div.wide-only",
      programs.map(group),
      overview.omitted_processes > 0 &&
        h(
          "p.hint",
          `${formatCount(overview.omitted_processes)} older ones have left the daemon's memory.`,
        ),
    ),
    h(
      "div.narrow-only",
      dropDown("Process", [...(chosen ? [] : [["", ""]]), ...all.map(label)], chosen?.id, (id) =>
        changeView(changesToSelect(all.find((entry) => entry.id === id))),
      ),
    ),
  );
}

// The card of a program's view with a row for each worker. Those that differ come first.
function workersCard({ process, growthWindow }) {
  if (!isProgram(process)) return null;
  const workers = [...growthWindow.workers].sort(
    (a, b) => markedFirst(a, b) || a.started_at - b.started_at,
  );
  const largest = Math.max(...workers.map((worker) => worker.resident_bytes));
  const [shown, more] = firstFew("workers", workers, 4);
  const row = (worker) => [
    [link("a", changesToSelect(worker), `pid ${worker.pid}`), markChip(worker)],
    meter(worker.resident_bytes / largest),
    formatBytes(worker.resident_bytes),
    residentGrowth(worker),
    markEstimate(worker, formatBytes(worker.live_bytes)),
    formatDuration(worker.seconds),
  ];
  return h(
    "section.card",
    { id: "workers" },
    h("h2", "Workers"),
    table(["Process", "", ">Resident", ">Growth", ">Live", ">Up"], shown.map(row)),
    more,
  );
}

// Takes the place of a process that the URL names and the daemon does not know.
function goneNotice() {
  const others = entriesByProgram().find(([program]) => program === view.program)?.[1];
  const isOneProcess = view.process && !view.process.startsWith(PROGRAM_ID_PREFIX);
  return h(
    "section.card",
    emptyNotice(
      isOneProcess
        ? `The process ${view.process} has gone`
        : "No process of that program is running",
      isOneProcess && (isLive ? "The daemon has no figures of it. " : "It is not in this file. "),
      others &&
        link("a", changesToSelect(others[0]), `Open ${displayName(view.program)}'s latest figures`),
    ),
  );
}
