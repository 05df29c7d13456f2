// Figures as text. What is unknown is a dash, never a zero.

const UNKNOWN = "–";

function bytes(number) {
  if (number == null) return UNKNOWN;
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
  let power = 0;
  for (; Math.abs(number) >= 1024 && power < units.length - 1; power++) number /= 1024;
  return `${number.toFixed(power ? 1 : 0)} ${units[power]}`.replace("-", "−");
}

function signedBytes(number) {
  return (number > 0 ? "+" : "") + bytes(number);
}

function count(number) {
  return number == null ? UNKNOWN : number.toLocaleString("en-US", { maximumFractionDigits: 6 });
}

function counted(number, noun, plural = `${noun}s`) {
  return `${count(number)} ${number === 1 ? noun : plural}`;
}

function duration(seconds) {
  if (seconds == null) return UNKNOWN;
  const units = [["d", 86400], ["h", 3600], ["min", 60], ["s", 1], ["ms", 1e-3], ["µs", 1e-6]];
  const [unit, length] = units.find(([, length]) => seconds >= length) ?? ["ns", 1e-9];
  const number = Math.max(0, seconds) / length;
  return `${Number(number.toFixed(number < 10 ? 1 : 0))} ${unit}`;
}

function percent(share) {
  return `${(100 * share).toFixed(share < 0.1 ? 1 : 0)}%`;
}

function clock(unixSeconds, { withDay = false, withSeconds = true } = {}) {
  const date = new Date(unixSeconds * 1000);
  const day = withDay ? `${date.toLocaleDateString("en-US", { month: "short", day: "numeric" })} ` : "";
  return day + date.toTimeString().slice(0, withSeconds ? 8 : 5);
}

// Marks a figure of a sampled process.
function about(process, text) {
  return process.estimated && text !== UNKNOWN ? `~${text}` : text;
}

function named(text) {
  return text || "(unnamed)";
}
