// The measures of the Users tool: what each is called, how it is written, and how it has changed.
import { h } from "./dom.js";
import { count, exact, exactMoney, money, percent } from "./format.js";
import { rounded } from "./rounded.js";

const tenths = (share) => (100 * share).toLocaleString([], { minimumFractionDigits: 1, maximumFractionDigits: 1 });
const rate = (share) => (share == null ? "–" : `${tenths(share)}%`);

// Each kind has a short form and an exact one.
const COUNT = { short: count, whole: exact };
const MONEY = { short: money, whole: exactMoney };
const RATE = { short: rate, whole: rate };
const POINTS = { short: (share) => `${tenths(share)} pt`, whole: (share) => `${exact(100 * share)} points` };

export const MEASURES = {
  users: { name: "Users", ...COUNT },
  sessions: { name: "Sessions", ...COUNT },
  page_views: { name: "Page views", ...COUNT },
  events: { name: "Events", ...COUNT },
  revenue: { name: "Revenue", ...MONEY },
  units: { name: "Units", ...COUNT },
  converters: { name: "Converters", ...COUNT },
  conversion_rate: { name: "Rate", ...RATE, difference: POINTS },
  conversion_low: { name: "95% interval" },
  orders: { name: "Orders", ...COUNT },
  goal_revenue: { name: "Goal revenue", ...MONEY },
  revenue_per_user: { name: "Per user", ...MONEY },
  revenue_per_order: { name: "Per order", ...MONEY },
};

export const interval = (row) => (row.users ? `${tenths(row.conversion_low)}–${rate(row.conversion_high)}` : "–");

export function amount(row, measure, currency) {
  const { short, whole } = MEASURES[measure];
  return rounded(short(row[measure], currency), whole(row[measure], currency));
}

/** A row's change in one measure, if it is compared. Hover, focus or a touch gives the figure that it changed from. */
export function change(row, measure, currency, { asShare = false } = {}) {
  if (!row.change) return null;
  const [by, before] = [row.change[measure], row.previous[measure]];
  if (by == null) return h("small.change");
  const kind = MEASURES[measure];
  const { short, whole } = kind.difference ?? kind;
  const [sign, verdict] = by > 0 ? ["+", "good"] : by < 0 ? ["−", "bad"] : ["±", "muted"];
  const [size, none] = [short(Math.abs(by), currency), short(0, currency)];
  const share = by !== 0 && before !== 0 && sign + percent(Math.abs(by / before));
  const story = `${sign}${whole(Math.abs(by), currency)}${share ? ` (${share})` : ""}, from ${kind.whole(before, currency)}`;
  if (size === none) return h("small.change.muted", rounded(`±${none}`, story));
  const text = (asShare && !kind.difference && share) || sign + size;
  return h(`small.change.${verdict}`, rounded(text, story));
}
