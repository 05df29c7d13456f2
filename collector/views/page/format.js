// Turns figures into text. An unknown figure (null or undefined) becomes a dash, never a zero.

const UNKNOWN = "–";
const CLEAR_ERRORS = 3;

function formatBytes(number) {
  if (number == null) return UNKNOWN;
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
  let power = 0;
  for (; Math.abs(number) >= 1024 && power < units.length - 1; power++) number /= 1024;
  return `${number.toFixed(power ? 1 : 0)} ${units[power]}`.replace("-", "−");
}

function formatSignedBytes(number) {
  return (number > 0 ? "+" : "") + formatBytes(number);
}

function formatCount(number) {
  if (number == null) return UNKNOWN;
  const isTiny = number !== 0 && Math.abs(number) < 1e-4;
  if (isTiny) return Number(number.toPrecision(12)).toExponential();
  return number.toLocaleString(
    "en-US",
    Number.isInteger(number) ? {} : { maximumSignificantDigits: 12 },
  );
}

// A number with its noun, such as "1 block" or "2,000 blocks".
function countWithNoun(number, noun, plural = `${noun}s`) {
  return `${formatCount(number)} ${number === 1 ? noun : plural}`;
}

function formatDuration(seconds) {
  if (seconds == null) return UNKNOWN;
  const units = [
    ["d", 86400],
    ["h", 3600],
    ["min", 60],
    ["s", 1],
    ["ms", 1e-3],
    ["µs", 1e-6],
  ];
  const [unit, length] = units.find(([, length]) => seconds >= length) ?? ["ns", 1e-9];
  const number = Math.max(0, seconds) / length;
  return `${Number(number.toFixed(number < 10 ? 1 : 0))} ${unit}`;
}

function formatPercent(share) {
  return `${(100 * share).toFixed(share < 0.1 ? 1 : 0)}%`;
}

function formatTime(unixSeconds, { withDay = false, withSeconds = true } = {}) {
  const date = new Date(unixSeconds * 1000);
  const day = withDay
    ? `${date.toLocaleDateString("en-US", { month: "short", day: "numeric" })} `
    : "";
  return day + date.toTimeString().slice(0, withSeconds ? 8 : 5);
}

// Puts "~" before the text of a figure if the process is sampled, which makes it an estimate.
function markEstimate(process, text) {
  return process.estimated && text !== UNKNOWN ? `~${text}` : text;
}

// Whether growth is more than sampling can show by chance, for something that now holds `held`
// bytes. Only such growth is shown in red.
function isClearRise({ sample_bytes: interval }, grown, held) {
  return grown > 0 && grown ** 2 > CLEAR_ERRORS ** 2 * interval * (2 * held - grown);
}

function displayName(text) {
  return text || "(unnamed)";
}

// Shortens a function's name to about `most` characters. The end of a qualified name tells more
// than its namespaces, so those go first. A name that is still too long loses its middle.
function shortened(name, most) {
  let rest = name;
  while (name.length > most && /^[^<:]*::/.test(rest)) {
    rest = rest.slice(rest.indexOf("::") + 2);
    name = `…${rest}`;
  }
  if (name.length <= most) return name;
  const head = Math.floor((most - 1) / 2);
  return `${name.slice(0, head)}…${name.slice(head + 1 - most)}`;
}
