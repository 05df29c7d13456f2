// The page's state, which lives in its URL, and where its figures come from.

const POLL_MS = 1500, REST_PER_WAIT = 4, CARD_INSET = 34;

const island = (id) => JSON.parse(document.getElementById(id)?.textContent ?? "null");
let overview = island("overview");
const isLive = !overview;
let view = {}, profile = null, siteDetails, trouble = null, isFrozen = false;
let timer, latestRefresh = 0;

function addressOf(changes) {
  const kept = Object.entries({ ...view, ...changes }).filter(([key, value]) => value != null && (value !== "" || key === "domain"));
  return `#${new URLSearchParams(kept)}`;
}

function go(changes, { replaces = false } = {}) {
  history[replaces ? "replaceState" : "pushState"](null, "", addressOf(changes));
  followAddress();
}

function followAddress() {
  const before = view;
  view = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  const changed = ["process", "since", "site"].filter((key) => view[key] !== before[key]);
  if (changed.length) siteDetails = undefined;
  render();
  if (changed.length) refresh();
}

// Unless the URL names one: the running process that has grown most. After a restart, a URL's
// process has gone, and its program stands in.
function chosenProcess() {
  const all = overview?.processes ?? [], named = all.find((process) => process.id === view.process);
  const some = view.program != null ? all.filter((process) => process.program === view.program) : view.process ? [] : all;
  const weight = (p) => (p.running ? p.growth_bytes : p.live_bytes) ?? 0;
  return named ?? [...some].sort((a, b) => b.running - a.running || weight(b) - weight(a))[0];
}

function contextOf(chosen) {
  if (!profile || profile.process.id !== chosen?.id) return null;
  const { process } = profile, heaps = [...process.heaps].sort((a, b) => b.live_bytes - a.live_bytes);
  return {
    profile, process,
    domain: (heaps.find((heap) => heap.domain === view.domain) ?? heaps[0])?.domain,
    window: new Map(Object.entries(process.windows)).get(view.since ?? "") ?? Object.values(process.windows)[0],
    search: (view.search ?? "").trim().toLowerCase(),
  };
}

function render() {
  const chosen = chosenProcess(), context = contextOf(chosen), main = document.querySelector("main");
  const width = (main?.clientWidth ?? 0) - CARD_INSET;
  patch(document.getElementById("app"), wholePage(chosen, context, Math.max(240, width)));
  if (context && document.querySelector("main").clientWidth - CARD_INSET !== width)
    patch(document.getElementById("app"), wholePage(chosen, context, Math.max(240, document.querySelector("main").clientWidth - CARD_INSET)));
  document.title = chosen ? `${printable(chosen.program)} · itt-collector` : "itt-collector";
  const dialog = document.getElementById("site");
  if (dialog.hasChildNodes() !== dialog.open) dialog.open ? dialog.close() : dialog.showModal();
}

async function ask(route, query = {}) {
  const reply = await fetch(`page/${route}?${new URLSearchParams(query)}`);
  if (!reply.ok) throw new Error((await reply.text()).slice(0, 200));
  return reply.json();
}

function loadSaved() {
  const chosen = chosenProcess();
  if (profile?.process.id !== chosen?.id) {
    const process = island(`process-${overview.processes.indexOf(chosen)}`);
    profile = process && new Profile(process);
  }
  siteDetails = profile?.process.site_details[Number(view.site)] ?? null;
}

async function loadLive(isCurrent) {
  const listed = await ask("processes");
  if (!isCurrent()) return;
  overview = listed;
  const chosen = chosenProcess();
  if (!chosen) return;
  // So that the view does not jump to another process, and its URL can be shared.
  if (view.process !== chosen.id) return go({ process: chosen.id, program: chosen.program, site: null }, { replaces: true });
  const [process, site] = await Promise.all([
    ask("process", { id: chosen.id, since: view.since ?? "" }),
    view.site && ask("site", { id: chosen.id, slot: view.site }),
  ]);
  if (isCurrent()) (profile = process && new Profile(process)), (siteDetails = site);
}

async function refresh({ isPoll = false } = {}) {
  if (!isLive) return loadSaved(), render();
  clearTimeout(timer);
  const number = ++latestRefresh, isCurrent = () => number === latestRefresh, began = performance.now();
  if (!isPoll || !(isFrozen || document.hidden)) {
    try {
      await loadLive(isCurrent);
      trouble = null;
    } catch (error) {
      trouble = error instanceof TypeError ? "The daemon does not answer. These are its last figures; the page keeps trying."
        : `The daemon says: ${error.message.trim()}`;
    }
    if (!isCurrent()) return;
    render();
  }
  // A large process is asked for less often, so that the page costs the daemon little.
  timer = setTimeout(refresh, Math.max(POLL_MS, REST_PER_WAIT * (performance.now() - began)), { isPoll: true });
}

function isDark() {
  const chosen = document.documentElement.dataset.theme;
  return chosen ? chosen === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
}

// A browser may refuse storage, as for a file.
function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}

function switchTheme() {
  const theme = (document.documentElement.dataset.theme = isDark() ? "light" : "dark");
  withStorage((storage) => storage.setItem("itt-collector-theme", theme));
  render();
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const isTyping = event.target.matches("input, select"), menu = document.querySelector("details[open]");
  if (event.key === "/" && !isTyping) {
    event.preventDefault();
    document.getElementById("search")?.focus();
  } else if (event.key === "Escape" && !isTyping) {
    event.preventDefault();
    if (menu) menu.open = false;
    else if (view.site) go({ site: null });
    else if (view.zoom) zoomTo(zoomPath().slice(0, -1));
  }
}

const savedTheme = withStorage((storage) => storage.getItem("itt-collector-theme"));
if (savedTheme) document.documentElement.dataset.theme = savedTheme;
addEventListener("keydown", onKey);
addEventListener("hashchange", followAddress);
addEventListener("resize", render);
addEventListener("close", () => view.site && go({ site: null }), true);
view = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
render();
refresh();
