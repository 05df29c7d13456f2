// Starts the dashboard, holds its state, and loads its figures.
//
// The scripts in this folder are joined into one, in the order that __init__.py gives, so they
// share their top-level names. A live page polls the daemon for its figures. A page that was saved
// as a file finds them in JSON elements inside itself. What the user has chosen is kept in the URL,
// so that a view can be shared and the Back button works.

const POLL_MS = 1500;
// After a poll, the page pauses for at least this many times as long as the poll took.
const PAUSE_PER_POLL_TIME = 4;
// The pixels that a card's padding and border take from its width (.card in style.css).
const CARD_INSET = 34;

const embeddedJson = (id) => JSON.parse(document.getElementById(id)?.textContent ?? "null");
// The list of processes, with a few figures for each.
let overview = embeddedJson("overview");
const isLive = !overview;
// The parameters in the URL's fragment, such as the process, the tab and the search text.
let view = {};
// The Profile of the process whose details were loaded last.
let profile = null;
// The details of the open site: undefined while they load, and null if there are none.
let siteDetails;
// Why the latest request to the daemon failed, as a message for the user.
let daemonProblem = null;
// Whether the user has stopped the updates with the Freeze button.
let isFrozen = false;
let pollTimer;
// Each refresh takes a number, so that a slow reply cannot replace a newer one.
let latestRefresh = 0;

// The URL fragment for the present view with some parameters changed. Null removes a parameter. So
// does "", except for the domain, whose name may be empty.
function addressOf(changes) {
  const kept = Object.entries({ ...view, ...changes }).filter(
    ([key, value]) => value != null && (value !== "" || key === "domain"),
  );
  return `#${new URLSearchParams(kept)}`;
}

// Changes the view. With `replaces`, the change adds no step for the Back button.
function changeView(changes, { replaces = false } = {}) {
  history[replaces ? "replaceState" : "pushState"](null, "", addressOf(changes));
  followAddress();
}

// Shows the view that the URL describes, and loads the figures that it lacks.
function followAddress() {
  const before = view;
  view = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  const changed = ["process", "since", "site"].filter((key) => view[key] !== before[key]);
  if (changed.length) siteDetails = undefined;
  render();
  if (changed.length) refresh();
}

// The process to show, which is the one that the URL names. If that has gone, as after a restart,
// it is another process of the same program. If the URL names none, it is the running process that
// has grown most.
function chosenProcess() {
  const all = overview?.processes ?? [],
    wanted = all.find((process) => process.id === view.process);
  const some =
    view.program != null
      ? all.filter((process) => process.program === view.program)
      : view.process
        ? []
        : all;
  const weight = (p) => (p.running ? p.growth_bytes : p.live_bytes) ?? 0;
  return wanted ?? [...some].sort((a, b) => b.running - a.running || weight(b) - weight(a))[0];
}

// What every panel needs: the process, and the chosen domain, growth window and search text. It is
// null while the process's details have not been loaded.
function contextOf(chosen) {
  if (!profile || profile.process.id !== chosen?.id) return null;
  const { process } = profile,
    heaps = [...process.heaps].sort((a, b) => b.live_bytes - a.live_bytes);
  return {
    profile,
    process,
    domain: (heaps.find((heap) => heap.domain === view.domain) ?? heaps[0])?.domain,
    growthWindow:
      new Map(Object.entries(process.windows)).get(view.since ?? "") ??
      Object.values(process.windows)[0],
    search: (view.search ?? "").trim().toLowerCase(),
  };
}

function render() {
  const chosen = chosenProcess(),
    context = contextOf(chosen),
    main = document.querySelector("main");
  const width = (main?.clientWidth ?? 0) - CARD_INSET;
  patch(document.getElementById("app"), wholePage(chosen, context, Math.max(240, width)));
  // Drawing can change the width, as when a scroll bar appears. The charts are then drawn again.
  if (context && document.querySelector("main").clientWidth - CARD_INSET !== width)
    patch(
      document.getElementById("app"),
      wholePage(
        chosen,
        context,
        Math.max(240, document.querySelector("main").clientWidth - CARD_INSET),
      ),
    );
  document.title = chosen ? `${printable(chosen.program)} · itt-collector` : "itt-collector";
  const dialog = document.getElementById("site");
  if (dialog.hasChildNodes() !== dialog.open) dialog.open ? dialog.close() : dialog.showModal();
}

async function fetchFromDaemon(route, query = {}) {
  const reply = await fetch(`page/${route}?${new URLSearchParams(query)}`);
  if (!reply.ok) throw new Error((await reply.text()).slice(0, 200));
  return reply.json();
}

function loadSaved() {
  const chosen = chosenProcess();
  if (profile?.process.id !== chosen?.id) {
    const process = embeddedJson(`process-${overview.processes.indexOf(chosen)}`);
    profile = process && new Profile(process);
  }
  siteDetails = profile?.process.site_details[Number(view.site)] ?? null;
}

async function loadLive(isCurrent) {
  const listed = await fetchFromDaemon("processes");
  if (!isCurrent()) return;
  overview = listed;
  const chosen = chosenProcess();
  if (!chosen) return;
  // Put the process into the URL, so that the page does not jump to another one at the next poll.
  if (view.process !== chosen.id)
    return changeView(
      { process: chosen.id, program: chosen.program, site: null },
      { replaces: true },
    );
  const [process, site] = await Promise.all([
    fetchFromDaemon("process", { id: chosen.id, since: view.since ?? "" }),
    view.site && fetchFromDaemon("site", { id: chosen.id, slot: view.site }),
  ]);
  if (!isCurrent()) return;
  profile = process && new Profile(process);
  siteDetails = site;
}

// Loads the figures and draws them. On a live page, it also schedules the next poll.
async function refresh({ isPoll = false } = {}) {
  if (!isLive) {
    loadSaved();
    render();
    return;
  }
  clearTimeout(pollTimer);
  const number = ++latestRefresh,
    isCurrent = () => number === latestRefresh,
    began = performance.now();
  if (!isPoll || !(isFrozen || document.hidden)) {
    try {
      await loadLive(isCurrent);
      daemonProblem = null;
    } catch (error) {
      daemonProblem =
        error instanceof TypeError
          ? "The daemon does not answer. These are its last figures; the page keeps trying."
          : `The daemon says: ${error.message.trim()}`;
    }
    if (!isCurrent()) return;
    render();
  }
  // A large process takes the daemon longer to describe, and so is polled less often.
  pollTimer = setTimeout(
    refresh,
    Math.max(POLL_MS, PAUSE_PER_POLL_TIME * (performance.now() - began)),
    { isPoll: true },
  );
}

function isDark() {
  const chosen = document.documentElement.dataset.theme;
  return chosen ? chosen === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
}

// Calls `use` with localStorage. A browser may refuse access to that, as for a page opened from a
// file, and the result is then null.
function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}

function switchTheme() {
  const theme = isDark() ? "light" : "dark";
  document.documentElement.dataset.theme = theme;
  withStorage((storage) => storage.setItem("itt-collector-theme", theme));
  render();
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const isTyping = event.target.matches("input, select"),
    menu = document.querySelector("details[open]");
  if (event.key === "/" && !isTyping) {
    event.preventDefault();
    document.getElementById("search")?.focus();
  } else if (event.key === "Escape" && !isTyping) {
    event.preventDefault();
    if (menu) menu.open = false;
    else if (view.site) changeView({ site: null });
    else if (view.zoom) zoomTo(zoomPath().slice(0, -1));
  }
}

const savedTheme = withStorage((storage) => storage.getItem("itt-collector-theme"));
if (savedTheme) document.documentElement.dataset.theme = savedTheme;
addEventListener("keydown", onKey);
addEventListener("hashchange", followAddress);
addEventListener("resize", render);
addEventListener("close", () => view.site && changeView({ site: null }), true);
view = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
render();
refresh();
