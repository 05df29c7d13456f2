// The chart of memory over time, and the small charts in tables and in the dialog of a site.

const CHART = { height: 220, left: 68, right: 12, top: 16, bottom: 24 };
const PARTS_TABLE_PIXELS = 330; // as .beside in style.css has it
// The time under the pointer, in seconds since the process's start. It is null outside the chart.
let hoveredSeconds = null;

// The smallest power of two that divides `span` bytes into at most `most` steps.
function byteStep(span, most) {
  return 2 ** Math.max(0, Math.ceil(Math.log2(span / most)));
}

// A round number of seconds that divides `span` seconds into at most `most` steps.
function timeStep(span, most) {
  const steps = [1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200, 86400];
  return steps.find((step) => span / step <= most) ?? 86400 * Math.ceil(span / most / 86400);
}

// The points of the process's history, followed by its present figures. `held` is the live bytes
// plus the unverified ones, whose free may have been lost.
function chartPoints(process, domains) {
  const now = {
    seconds: process.seconds,
    resident_bytes: process.resident_bytes,
    parts: process.running ? process.memory?.parts : null,
  };
  for (const figure of ["live_bytes", "unverified_bytes"])
    now[figure] = Object.fromEntries(process.heaps.map((heap) => [heap.domain, heap[figure]]));
  const sum = (byDomain) => domains.reduce((total, name) => total + (byDomain[name] ?? 0), 0);
  return [...process.history, now].map((point) => ({
    seconds: point.seconds,
    live: sum(point.live_bytes),
    held: sum(point.live_bytes) + sum(point.unverified_bytes),
    resident: point.resident_bytes,
    parts: point.parts,
  }));
}

// The grid lines and the labels of both axes. `x` and `y` turn seconds and bytes into pixels.
function chartAxes(process, [first, last], top, width, x, y) {
  const marks = [],
    step = timeStep(last - first, width / 110);
  for (let size = 0; size <= top; size += byteStep(top, 4))
    marks.push(
      h("line.grid", { x1: CHART.left, x2: width - CHART.right, y1: y(size), y2: y(size) }),
      h(
        "text",
        { x: CHART.left - 8, y: y(size) + 4, "text-anchor": "end" },
        formatBytes(size).replace(".0", ""),
      ),
    );
  const zone = new Date().getTimezoneOffset() * 60,
    start = process.started_at - zone;
  for (let time = Math.ceil((start + first) / step) * step; time <= start + last; time += step)
    if (x(time - start) < width - 30)
      marks.push(
        h(
          "text",
          { x: x(time - start), y: CHART.height - 6, "text-anchor": "middle" },
          formatTime(time + zone, { withDay: step >= 21600, withSeconds: step < 60 }),
        ),
      );
  return marks;
}

// A layer of the chart is [CSS class, points, upper edge, lower edge]. An edge is a function from a
// point to bytes. A layer without a lower edge is a line.
function partLayers(points) {
  const upTo = (end) => (point) =>
    PARTS.slice(0, end).reduce((total, [key]) => total + point.parts[key], 0);
  return PARTS.map(([key], index) => [`part.${key}`, points, upTo(index + 1), upTo(index)]);
}

function liveLayers(points, showsResident) {
  const live = (point) => point.live,
    measured = points.filter((point) => showsResident && point.resident != null);
  return [
    ["unverified", points, (point) => point.held, live],
    ["live", points, live, () => 0],
    ["resident", measured, (point) => point.resident],
    ["live", points, live],
  ];
}

function liveLegend({ process, scope }, point, showsResident) {
  const entry = (kind, text, value, title) =>
    h("li", { title }, h(`i.key.${kind}`), `${text} `, h("b", value));
  const domains = scope?.counted_domains ?? [];
  const verb = domains.includes(process.mapping_domain) ? "Mapped" : "Live";
  return h(
    "ul.legend",
    scope &&
      entry(
        "live",
        `${verb} in ${scopeTitle({ domains })}`,
        markEstimate(scope, formatBytes(point.live)),
      ),
    point.held > point.live &&
      entry(
        "unverified",
        "Unverified",
        formatBytes(point.held - point.live),
        "Their free may have been lost",
      ),
    showsResident && entry("resident", "Resident", formatBytes(point.resident)),
  );
}

function nearestPoint(points, seconds) {
  const distance = (point) => Math.abs(point.seconds - seconds);
  return points.reduce((a, b) => (distance(b) < distance(a) ? b : a));
}

// Draws layers over the time that `points` cover. A click sets the time from which growth counts.
function timeChart({ process, growthWindow }, points, layers, width) {
  const range = [points[0].seconds, Math.max(points.at(-1).seconds, points[0].seconds + 1)];
  const highest = Math.max(4, ...layers.flatMap(([, some, upper]) => some.map(upper)));
  const top = Math.ceil(highest / byteStep(highest, 4)) * byteStep(highest, 4);
  const plot = width - CHART.left - CHART.right,
    floor = CHART.height - CHART.bottom;
  const x = (seconds) => CHART.left + (plot * (seconds - range[0])) / (range[1] - range[0]);
  const y = (size) => floor - ((floor - CHART.top) * size) / top;
  const line = (some, edge) =>
    some.map((p) => `${x(p.seconds).toFixed(1)},${y(edge(p)).toFixed(1)}`).join("L");
  const path = ([kind, some, upper, lower]) =>
    lower
      ? h(`path.band.${kind}`, { d: `M${line(some, upper)}L${line(some.toReversed(), lower)}Z` })
      : h(`path.stroke.${kind}`, { d: `M${line(some, upper)}` });
  const secondsUnder = (event, svg) => {
    const share = (event.clientX - svg.getBoundingClientRect().left - CHART.left) / plot;
    return nearestPoint(points, range[0] + share * (range[1] - range[0])).seconds;
  };
  const hover = (seconds) => {
    if (seconds === hoveredSeconds) return;
    hoveredSeconds = seconds;
    render();
  };
  const growFrom = (seconds) =>
    changeView({ since: new Date(1000 * (process.started_at + seconds)).toISOString() });
  const rule = (kind, seconds) =>
    h(`line.${kind}`, { x1: x(seconds), x2: x(seconds), y1: CHART.top, y2: floor });
  const baseline = growthWindow.baseline_seconds;
  return h(
    "svg.chart",
    {
      width,
      height: CHART.height,
      role: "img",
      "aria-label": "Memory over time",
      onpointermove: (event, svg) => hover(secondsUnder(event, svg)),
      onpointerleave: () => hover(null),
      onclick: isLive && ((event, svg) => growFrom(secondsUnder(event, svg))),
    },
    chartAxes(process, range, top, width, x, y),
    layers.filter(([, some]) => some.length > 1).map(path),
    baseline != null &&
      baseline >= range[0] && [
        rule("baseline", baseline),
        x(baseline) < width - 110 &&
          h("text", { x: x(baseline) + 5, y: CHART.top - 4 }, "growth from here"),
      ],
    hoveredSeconds != null && rule("cursor", nearestPoint(points, hoveredSeconds).seconds),
  );
}

// The parts of resident memory over time or, at a click, the live bytes of the chosen scope. A
// process whose parts are not known has only the second, with its resident size as a line.
function memoryCard(context, width) {
  const { process, scope } = context,
    every = chartPoints(process, scope?.counted_domains ?? []),
    withParts = every.filter((point) => point.parts);
  const isResidentWanted = view.resident !== "hidden",
    showsParts = isResidentWanted && withParts.length > 0;
  const points = showsParts ? withParts : every,
    shown = nearestPoint(points, hoveredSeconds ?? process.seconds);
  const isBeside = showsParts && width > 2 * PARTS_TABLE_PIXELS;
  const layers = showsParts ? partLayers(points) : liveLayers(points, isResidentWanted);
  const tooEarly = process.running
    ? "The first point comes within seconds."
    : "The process ended too soon.";
  return h(
    "section.card",
    { id: "memory" },
    h(
      "div.heading",
      h(
        "div.title",
        h("h2", "Memory over time"),
        hoveredSeconds != null &&
          h("span.quiet", `at ${formatTime(process.started_at + shown.seconds)}`),
      ),
      link(
        "a.plain",
        { resident: isResidentWanted ? "hidden" : null },
        isResidentWanted ? "Live bytes only" : "Resident memory",
      ),
    ),
    !showsParts && liveLegend(context, shown, isResidentWanted),
    h(
      isBeside ? "div.beside" : "div",
      points.length < 2
        ? emptyNotice("No history", tooEarly)
        : timeChart(context, points, layers, width - isBeside * PARTS_TABLE_PIXELS),
      showsParts && partsTable(context, shown, shown === points.at(-1)),
    ),
  );
}

// A small chart without axes, from [seconds, bytes] pairs.
function sparkline(series) {
  if (series.length < 2) return null;
  const first = series[0][0],
    span = series.at(-1)[0] - first || 1;
  const top = Math.max(1, ...series.map(([, size]) => size));
  const line = series
    .map(([seconds, size]) => `${(100 * (seconds - first)) / span},${39 - (38 * size) / top}`)
    .join("L");
  return h(
    "svg.spark",
    {
      viewBox: "0 0 100 40",
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": "Bytes held over time",
    },
    h("path.band.live", { d: `M0,40L${line}L100,40Z` }),
    h("path.stroke.live", { d: `M${line}` }),
  );
}

// A horizontal bar, filled to a share between 0 and 1.
function meter(share) {
  return h("span.meter", h("i", { style: `width:${100 * Math.min(1, Math.max(0, share) || 0)}%` }));
}

// A bar chart of [label, value] rows.
function bars(rows, format = formatCount) {
  const tallest = rows.reduce((most, [, value]) => Math.max(most, value), 0);
  return h(
    "div.bars",
    rows.map(([label, value]) => [
      h("span", label),
      meter(value / tallest),
      h("span.number", format(value)),
    ]),
  );
}

// A bar chart without the empty buckets at either end. `bounds` has each bucket's upper bound,
// apart from the last bucket, which has none.
function histogram(counts, bounds, format) {
  if (!counts) return h("p.quiet", "Unknown: no daemon saw some of the samples.");
  const label = (i) =>
    (i < bounds.length ? `≤ ${format(bounds[i])}` : `> ${format(bounds.at(-1))}`).replace(".0", "");
  const rows = counts.map((number, i) => [label(i), number]);
  const used = rows.slice(counts.findIndex(Boolean), counts.findLastIndex(Boolean) + 1);
  return used.length ? bars(used) : h("p.quiet", "None yet.");
}
