// Requests to the daemon, and the watch on whether it still answers.
//
// A daemon that is stopped, or a connection that has stalled, gives no error: the request just never
// ends. So each request has two timers, which restart whenever bytes arrive. The first marks the
// figures as stale. The second gives the request up, so that the next poll can use a new connection.

const STALE_AFTER_MS = 3000;
const FIRST_PATIENCE_MS = 6000;
const MOST_PATIENCE_MS = 60000;
const NO_ANSWER = "The daemon does not answer. These are its last figures; the page keeps trying.";
const NO_TOKEN =
  "The daemon needs its token. Reload the page, and enter the token as the password, with any user name.";

// Why the figures are stale, as a message for the user. It is null while the daemon answers.
let daemonProblem = null;
// How long the details of a process may take. It grows if that was too short for a large process.
let detailsPatienceMs = FIRST_PATIENCE_MS;

// A reply with an HTTP status other than success.
class Refusal extends Error {
  constructor(status, text) {
    super(status === 401 ? NO_TOKEN : `The daemon says: ${text.slice(0, 200).trim()}`);
    this.status = status;
  }
}

// The URL of one of the daemon's routes. It is built without the user name and password that the
// page's own URL may have, because fetch() refuses those. The browser still sends them.
function daemonUrl(route, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null);
  return new URL(`page/${route}?${new URLSearchParams(given)}`, location.origin + location.pathname)
    .href;
}

// Returns the reply's JSON. `cancelled` is an AbortSignal that ends the request early.
async function fetchFromDaemon(route, query, cancelled) {
  const isDetails = route === "process" || route === "site",
    patience = isDetails ? detailsPatienceMs : FIRST_PATIENCE_MS,
    stalled = new AbortController();
  let timers = [];
  const markStale = () => {
    daemonProblem ??= NO_ANSWER;
    render();
  };
  const restartTimers = () => {
    timers.forEach(clearTimeout);
    timers = [setTimeout(markStale, STALE_AFTER_MS), setTimeout(() => stalled.abort(), patience)];
  };
  const watch = new TransformStream({
    transform(chunk, output) {
      restartTimers();
      output.enqueue(chunk);
    },
  });
  try {
    restartTimers();
    const signal = AbortSignal.any([cancelled, stalled.signal]);
    const reply = await fetch(daemonUrl(route, query), { signal });
    if (!reply.ok) throw new Refusal(reply.status, await reply.text());
    return await new Response(reply.body.pipeThrough(watch)).json();
  } finally {
    timers.forEach(clearTimeout);
    if (isDetails && stalled.signal.aborted)
      detailsPatienceMs = Math.min(2 * patience, MOST_PATIENCE_MS);
  }
}
