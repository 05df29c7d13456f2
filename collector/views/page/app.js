// Starts the dashboard, holds its state, and loads its figures.
//
// The scripts in this folder are joined into one, in the order that __init__.py gives, so they
// share their top-level names. A live page polls the daemon for its figures. A page that was saved
// as a file finds them in JSON elements inside itself. What the user has chosen is kept in the URL,
// so that a view can be shared and the Back button works.

const POLL_MS = 1500;
// After a poll, the page pauses for at least this many times as long as the poll took, so that
// watching a large process does not keep the daemon busy.
const PAUSE_PER_POLL_TIME = 4;
const LONGEST_PAUSE_MS = 10000;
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
// Says what the page had to change about the view that was asked for, until the next change.
let viewNotice = null;
// Whether the user has stopped the updates with the Freeze button.
let isFrozen = false;
let pollTimer;
// Cancels the refresh that is under way, so that a slow reply cannot replace a newer one.
let refreshing = new AbortController();
let previousPollMs = 0;

// The URL fragment for the present view with some parameters changed. Null removes a parameter. So
// does "", except for the domain and the task, whose names may be empty.
function addressOf(changes) {
  const kept = Object.entries({ ...view, ...changes }).filter(
    ([key, value]) => value != null && (value !== "" || key === "domain" || key === "task"),
  );
  return `#${new URLSearchParams(kept)}`;
}

// Changes the view. With `replaces`, the change adds no step for the Back button.
function changeView(changes, { replaces = false } = {}) {
  viewNotice = null;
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
  if (view.zoom !== before.zoom || view.tab !== before.tab) scrollToZoomedBox();
  if (changed.length) refresh();
}

// What every panel needs: the process, and the chosen scope, growth window and search text. It is
// null while the process's details have not been loaded. A scope is one domain, or the built-in
// domains added up; a process without heap events has none.
function contextOf(chosen) {
  if (!profile || profile.process.id !== chosen?.id) return null;
  const { process } = profile;
  const growthWindow =
    new Map(Object.entries(process.windows)).get(view.since ?? "") ??
    Object.values(process.windows)[0];
  const { scopes } = growthWindow;
  const scope = scopes.find(({ name }) => name === view.domain) ?? scopes[0];
  // A process that freed everything before it ended would open on an empty graph.
  const usualMeasure = process.running || scope?.live_bytes ? "live" : "allocated";
  return {
    profile,
    process,
    scope,
    measure: MEASURES.some(([key]) => key === view.measure) ? view.measure : usualMeasure,
    growthWindow,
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

function loadSaved() {
  const chosen = chosenProcess();
  if (profile?.process.id !== chosen?.id) {
    const process =
      embeddedJson(`program-${overview.programs.indexOf(chosen)}`) ??
      embeddedJson(`process-${overview.processes.indexOf(chosen)}`);
    profile = process && new Profile(process);
  }
  siteDetails = profile?.process.site_details[Number(view.site)] ?? null;
}

// Loads the chosen process and its open site. With `moment`, they come from that earlier snapshot.
async function loadDetails({ id }, moment, signal) {
  const since = view.since ?? "",
    shown = profile?.process;
  const isLoaded = moment && shown.id === id && since in shown.windows;
  const process = isLoaded
    ? shown
    : await fetchFromDaemon("process", { id, since, moment, shown: shown?.moment }, signal);
  const site =
    process &&
    view.site &&
    (await fetchFromDaemon("site", { id, slot: view.site, moment: process.moment }, signal));
  signal.throwIfAborted();
  siteDetails = site;
  if (isLoaded || (moment && !process)) return process;
  profile = process && new Profile(process);
  if (shown?.id !== id) {
    render();
    scrollToZoomedBox();
  }
  return process;
}

async function loadLive(signal) {
  overview = await fetchFromDaemon("processes", {}, signal);
  const chosen = chosenProcess();
  if (!chosen) return;
  // Put the process into the URL, so that the page does not jump to another one at the next poll.
  if (!view.process) {
    view = { ...view, process: chosen.id, program: chosen.program };
    history.replaceState(null, "", addressOf({}));
  }
  if (!profile) render();
  await loadDetails(chosen, null, signal);
}

// A frozen page asks the daemon to keep the moment that it shows, and loads only from that.
async function loadFrozen(isPoll, signal) {
  const moment = profile?.process.moment,
    chosen = chosenProcess();
  if (moment) await fetchFromDaemon("freeze", { moment }, signal);
  if (isPoll || !chosen || (moment && (await loadDetails(chosen, moment, signal)))) return;
  isFrozen = false;
  viewNotice = "The updates have resumed, because the frozen figures were of another process.";
  await loadLive(signal);
}

// Shows why a refresh failed. Returns whether it is worth trying again at once.
function noteFailure(error) {
  if (error.status === 400 && view.since) {
    viewNotice = `${error.message}. Growth is shown since the warm-up.`;
    view = { ...view, since: null };
    history.replaceState(null, "", addressOf({}));
    return true;
  }
  if (error.status === 410 && isFrozen) {
    siteDetails ??= null;
    daemonProblem =
      "The daemon no longer has the frozen moment. Press Resume to load or save anything more.";
  } else daemonProblem = error instanceof Refusal ? error.message : NO_ANSWER;
  return false;
}

// Loads the figures and draws them. On a live page, it also schedules the next poll.
async function refresh({ isPoll = false } = {}) {
  if (!isLive) {
    loadSaved();
    render();
    scrollToZoomedBox();
    return;
  }
  clearTimeout(pollTimer);
  refreshing.abort();
  refreshing = new AbortController();
  const { signal } = refreshing,
    began = performance.now();
  let pollMs = 0;
  if (!isPoll || isFrozen || !document.hidden) {
    try {
      await (isFrozen ? loadFrozen(isPoll, signal) : loadLive(signal));
      daemonProblem = null;
      pollMs = performance.now() - began;
    } catch (error) {
      if (!signal.aborted && noteFailure(error)) return refresh();
    }
    if (signal.aborted) return;
    render();
  }
  // It takes two slow polls in a row to lengthen the pause, because one may have been a stall.
  const pause = Math.min(LONGEST_PAUSE_MS, PAUSE_PER_POLL_TIME * Math.min(pollMs, previousPollMs));
  previousPollMs = pollMs;
  pollTimer = setTimeout(refresh, Math.max(POLL_MS, pause), { isPoll: true });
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
    else if (view.site || view.part) closeDialog();
    else if (view.zoom) zoomTo(zoomPath().slice(0, -1));
  }
}

const savedTheme = withStorage((storage) => storage.getItem("itt-collector-theme"));
if (savedTheme) document.documentElement.dataset.theme = savedTheme;
addEventListener("keydown", onKey);
addEventListener("hashchange", followAddress);
addEventListener("resize", render);
addEventListener("close", () => (view.site || view.part) && closeDialog(), true);
addEventListener("visibilitychange", () => isLive && !document.hidden && refresh());
// A page from the Save menu opens on the view from which it was saved.
if (!isLive && !location.hash && Object.keys(overview.view).length)
  history.replaceState(null, "", addressOf(overview.view));
view = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
render();
refresh();
