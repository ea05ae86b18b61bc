// Formats numbers, times and identifiers for display.

const MISSING_VALUE = "–";
const relativeTimeFormat = new Intl.RelativeTimeFormat("en", { style: "short" });
const UNITS = [
  ["day", 86400],
  ["hour", 3600],
  ["minute", 60],
  ["second", 1],
];

export const formatCount = (value) => value.toLocaleString("en");
export const formatFixed = (value, digits = 2) => (value == null ? MISSING_VALUE : value.toFixed(digits));
export const formatPercent = (value) =>
  value == null ? MISSING_VALUE : `${(100 * value).toFixed(value < 0.9995 ? 1 : 0)}%`;
export const formatPlural = (number, noun) => `${formatCount(number)} ${noun}${number === 1 ? "" : "s"}`;
export const formatIdentifier = (identifier) => identifier.replaceAll("_", " ");
export const capitalize = (text) => text[0].toUpperCase() + text.slice(1);

/** An id starts with a timestamp, so its suffix is the distinctive part. */
export const formatShortId = (id) => `…${id.slice(-8)}`;

export function formatRelativeTime(time) {
  const seconds = (Date.parse(time) - Date.now()) / 1000;
  if (Number.isNaN(seconds)) return time;
  const [unit, unitSeconds] = UNITS.find(([, each]) => Math.abs(seconds) >= each) ?? [];
  return unit ? relativeTimeFormat.format(Math.trunc(seconds / unitSeconds), unit) : "just now";
}

/** Formats in UTC, as in the log, and omits the date if it is today. */
export function formatTimestamp(time) {
  const isToday = time.startsWith(new Date().toISOString().slice(0, 10));
  return isToday ? time.slice(11, 23) : time.slice(0, 19).replace("T", " ");
}

export const compareCoordinates = new Intl.Collator("en", { numeric: true }).compare;
