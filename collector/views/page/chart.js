// The chart of memory over time, and the small charts in tables and in the dialog of a site.

const CHART = { height: 210, left: 68, right: 12, top: 10, bottom: 24 };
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
function chartPoints(process, domain) {
  const now = { seconds: process.seconds, resident_bytes: process.resident_bytes };
  for (const figure of ["live_bytes", "unverified_bytes"])
    now[figure] = Object.fromEntries(process.heaps.map((heap) => [heap.domain, heap[figure]]));
  return [...process.history, now].map((point) => {
    const held = (name) => point.live_bytes[name] + point.unverified_bytes[name];
    const tracked = Math.max(0, ...process.heaps.map((heap) => held(heap.domain)));
    return {
      seconds: point.seconds,
      live: point.live_bytes[domain] ?? 0,
      held: held(domain) || 0,
      resident: point.resident_bytes,
      // One domain's blocks may lie inside another's, so the largest domain is used, not the sum.
      tracked: Math.min(tracked, point.resident_bytes ?? 0),
    };
  });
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

function chartLegend(process, point, isHovered, showsResident) {
  const entry = (kind, text, value, title) =>
    h("li", { title }, h(`i.key.${kind}`), `${text} `, h("b", value));
  const untracked = point.resident == null ? null : point.resident - point.tracked;
  return h(
    "ul.legend",
    entry("live", "Live", markEstimate(process, formatBytes(point.live))),
    point.held > point.live &&
      entry(
        "unverified",
        "Unverified",
        formatBytes(point.held - point.live),
        "Their free may have been lost",
      ),
    showsResident && [
      entry("resident", "Resident (RSS)", formatBytes(point.resident)),
      entry(
        "untracked",
        "Untracked",
        markEstimate(process, formatBytes(untracked)),
        UNTRACKED_EXPLANATION,
      ),
    ],
    h(
      "li.quiet",
      isHovered
        ? `at ${formatTime(process.started_at + point.seconds)}`
        : process.running
          ? "latest"
          : "at its end",
    ),
  );
}

function memoryChart({ process, domain, growthWindow }, width) {
  const points = chartPoints(process, domain),
    showsResident = view.resident !== "hidden";
  if (points.length < 2)
    return emptyNotice(
      "No history",
      process.running ? "The first point comes within seconds." : "The process ended too soon.",
    );
  const range = [points[0].seconds, Math.max(process.seconds, points[0].seconds + 1)];
  const highest = Math.max(
    4,
    ...points.map((p) => Math.max(p.held, showsResident ? (p.resident ?? 0) : 0)),
  );
  const top = Math.ceil(highest / byteStep(highest, 4)) * byteStep(highest, 4);
  const plot = width - CHART.left - CHART.right,
    floor = CHART.height - CHART.bottom;
  const x = (seconds) => CHART.left + (plot * (seconds - range[0])) / (range[1] - range[0]);
  const y = (size) => floor - ((floor - CHART.top) * size) / top;
  const line = (some, value) =>
    some.map((p) => `${x(p.seconds).toFixed(1)},${y(value(p)).toFixed(1)}`).join("L");
  const band = (kind, some, upper, lower) =>
    some.length > 1 &&
    h(`path.band.${kind}`, { d: `M${line(some, upper)}L${line([...some].reverse(), lower)}Z` });
  const stroke = (kind, some, value) =>
    some.length > 1 && h(`path.stroke.${kind}`, { d: `M${line(some, value)}` });
  const nearest = (seconds) =>
    points.reduce((a, b) =>
      Math.abs(b.seconds - seconds) < Math.abs(a.seconds - seconds) ? b : a,
    );
  const under = (event, svg) =>
    nearest(
      range[0] +
        ((event.clientX - svg.getBoundingClientRect().left - CHART.left) / plot) *
          (range[1] - range[0]),
    );
  const hover = (seconds) => {
    if (seconds === hoveredSeconds) return;
    hoveredSeconds = seconds;
    render();
  };
  const measured = showsResident ? points.filter((p) => p.resident != null) : [];
  const shown = nearest(hoveredSeconds ?? process.seconds),
    baseline = growthWindow.baseline_seconds;
  const rule = (kind, seconds) =>
    h(`line.${kind}`, { x1: x(seconds), x2: x(seconds), y1: CHART.top, y2: floor });
  return [
    chartLegend(process, shown, hoveredSeconds != null, showsResident),
    h(
      "svg.chart",
      {
        width,
        height: CHART.height,
        role: "img",
        "aria-label": "Live bytes and resident memory over time",
        onpointermove: (event, svg) => hover(under(event, svg).seconds),
        onpointerleave: () => hover(null),
        onclick:
          isLive &&
          ((event, svg) =>
            changeView({
              since: new Date(
                1000 * (process.started_at + under(event, svg).seconds),
              ).toISOString(),
            })),
      },
      chartAxes(process, range, top, width, x, y),
      band(
        "untracked",
        measured,
        (p) => p.resident,
        (p) => p.tracked,
      ),
      band(
        "unverified",
        points,
        (p) => p.held,
        (p) => p.live,
      ),
      band(
        "live",
        points,
        (p) => p.live,
        () => 0,
      ),
      stroke("resident", measured, (p) => p.resident),
      stroke("live", points, (p) => p.live),
      baseline >= range[0] &&
        baseline != null && [
          rule("baseline", baseline),
          h(
            "text",
            { x: x(baseline) + 5, y: CHART.top + 12 },
            x(baseline) < width - 110 ? "growth from here" : "",
          ),
        ],
      hoveredSeconds != null && rule("cursor", shown.seconds),
    ),
  ];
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
