export const NONE = "–";

export const UUID = /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/i;

export function count(number: number): string {
  return number.toLocaleString("en");
}

export function plural(number: number, noun: string): string {
  return `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
}

function rounded(number: number): string {
  return number.toFixed(number < 10 ? 1 : 0);
}

export function bytes(size: number | null | undefined): string {
  if (size == null) return NONE;
  if (size < 1000) return `${size} B`;
  const power = Math.min(Math.floor(Math.log10(size) / 3), 4);
  return `${rounded(size / 1000 ** power)} ${" kMGT"[power]}B`;
}

export function duration(seconds: number | null | undefined): string {
  if (seconds == null) return NONE;
  if (seconds < 0.001) return "<1 ms";
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 90) return `${rounded(seconds)} s`;
  return seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${rounded(seconds / 3600)} h`;
}

export function secondsBetween(start: string | null | undefined, end: string | null | undefined): number | null {
  return start && end ? Math.max(0, Date.parse(end) - Date.parse(start)) / 1000 : null;
}

const RELATIVE = new Intl.RelativeTimeFormat("en", { style: "narrow" });
const UNITS = [
  ["year", 31_536_000],
  ["month", 2_592_000],
  ["day", 86_400],
  ["hour", 3600],
  ["minute", 60],
] as const;

export function relative(time: string, now: number): string {
  const seconds = (Date.parse(time) - now) / 1000;
  const unit = UNITS.find(([, length]) => Math.abs(seconds) >= length);
  if (unit) return RELATIVE.format(Math.round(seconds / unit[1]), unit[0]);
  return seconds > 10 ? "in under a minute" : "just now";
}

export function moment(time: string | number, timeZone?: string): string {
  return new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium", timeZone });
}

/** The end of an id, because ids that come from clocks all begin alike. */
export function shortId(id: string): string {
  return UUID.test(id) ? id.slice(-8) : id;
}

export function clip(text: string, length: number): string {
  return text.length > length ? `${text.slice(0, length).toWellFormed()}…` : text;
}
