// Numbers and times, in the browser's language and the numbers' own time zone.

const formats = new Map();

function format(Kind, options) {
  const key = JSON.stringify(options);
  if (!formats.has(key)) formats.set(key, new Kind(undefined, options));
  return formats.get(key);
}

const number = (value, options) => (value == null ? "–" : format(Intl.NumberFormat, options).format(value));
const COMPACT = { notation: "compact", maximumSignificantDigits: 3 };

export const exact = (value) => number(value, { maximumFractionDigits: 2 });
export const count = (value) =>
  Math.abs(value) < 10_000 ? exact(Math.abs(value) < 10 ? value : Math.round(value)) : number(value, COMPACT);
/** A measured number, which may be tiny or huge. */
export const figure = (value) =>
  value && (Math.abs(value) < 0.0001 || Math.abs(value) >= 1e15)
    ? number(value, { notation: "scientific", maximumSignificantDigits: 3 })
    : number(value, Math.abs(value) < 10_000 ? { maximumSignificantDigits: 4 } : COMPACT);
export const exactFigure = (value) => number(value, { maximumSignificantDigits: 15 });
export const percent = (share) => number(share, { style: "percent", maximumFractionDigits: share < 0.1 ? 1 : 0 });
export const plural = (value, noun) => `${exact(value)} ${noun}${value === 1 ? "" : "s"}`;
export const ratio = (part, whole) => (whole ? part / whole : null);
/** Each dimension's label, which the server gives. */
export const labels = new Map();
export const words = (name) => labels.get(name) ?? name.replace(/^./, (c) => c.toUpperCase()).replaceAll("_", " ");

export const exactMoney = (value, currency) =>
  number(value, { style: "currency", currency, trailingZeroDisplay: "stripIfInteger" });
export const money = (value, currency) =>
  Math.abs(value) < 1000 ? exactMoney(value, currency) : number(value, { style: "currency", currency, ...COMPACT });

export function duration(seconds) {
  if (seconds == null) return "–";
  const whole = Math.round(seconds);
  const [days, hours, minutes] = [whole / 86_400, (whole / 3600) % 24, (whole / 60) % 60].map(Math.floor);
  if (days) return `${days}d ${hours}h`;
  if (hours) return `${hours}h ${minutes}m`;
  return minutes ? `${minutes}m ${whole % 60}s` : `${whole}s`;
}

const DATE = { month: "short", day: "numeric" };
const CLOCK = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const STYLES = {
  date: DATE,
  year: { ...DATE, year: "numeric" },
  day: { weekday: "short", ...DATE },
  clock: CLOCK,
  second: { ...CLOCK, second: "2-digit" },
  moment: { weekday: "short", ...DATE, ...CLOCK },
  stamp: { ...DATE, ...CLOCK, second: "2-digit" },
  month: { month: "short", year: "numeric" },
};

export const isThisYear = (iso) => iso.startsWith(new Date().getFullYear());

/** The time on the clock that the ISO text itself gives, whatever the browser's zone. Another year is named. */
export function time(iso, style) {
  const year = STYLES[style].day && !isThisYear(iso) ? { year: "numeric" } : {};
  const options = { ...STYLES[style], ...year, timeZone: "UTC" };
  return format(Intl.DateTimeFormat, options).format(new Date(`${iso.slice(0, 19)}Z`));
}

/** From one time to another, with the day only once if it is the same. */
export function between(from, to) {
  const moment = (iso) => `${time(iso, "date")}, ${time(iso, "clock")}`;
  return `${moment(from)} – ${from.slice(0, 10) === to.slice(0, 10) ? time(to, "clock") : moment(to)}`;
}

const regions = new Intl.DisplayNames(undefined, { type: "region" });

export const label = (dimension, value) =>
  /^(first\.|last\.)?country$/.test(dimension) && /^[A-Z]{2}$/.test(value) ? regions.of(value) : value;
