// The Users tool's table: its columns follow the chosen tile and the goal, and any of them sorts it.
import { h } from "./dom.js";
import { download, MOST_ROWS } from "./download.js";
import { narrowed } from "./filters.js";
import { amount, change, interval, MEASURES } from "./measures.js";
import { chosen, foot, notes, quiet, ranking, tabs } from "./parts.js";
import { counted } from "./people.js";
import { sideways } from "./results.js";
import { get, here } from "./state.js";

const OF_GOAL = ["users", "converters", "conversion_rate", "conversion_low"];
const EARNINGS = ["goal_revenue", "revenue_per_user", "revenue_per_order"];
const ORDERS = { change: "By change", size: "By size" };

/** The `measures` that are columns, the one that `leads`, the route's `sort`, and the `control` for it. */
export function ordering(by, goal, tile, isCompared) {
  // A goal's revenue is that of whole orders, which beside a product would pass for the product's own.
  const [own, earnings] = by === "product" ? [["revenue", "units"], []] : [[], EARNINGS];
  const rest = goal ? [...OF_GOAL, ...earnings] : ["users", "sessions", "revenue"];
  const measures = [...new Set([tile, ...own, ...rest])].filter(Boolean);
  const leads = measures.find((name) => name === get("sort")) ?? tile ?? (goal ? "converters" : measures[0]);
  const canChange = isCompared && leads !== "conversion_low";
  const isByChange = canChange && chosen("order", ORDERS) === "change";
  return { measures, leads, isByChange, sort: isByChange ? `change.${leads}` : leads, control: canChange && tabs("order", ORDERS) };
}

/** A note on the rows stands at their table. Above the totals, it would seem to be true of them. */
export const isOfRows = ({ totals }, note) => note.startsWith("(none) ") || (!("units" in totals) && note.startsWith("Units "));

export function breakdown(data, source, { measures, leads, isByChange }, more) {
  const { by, breakdown: rows, totals, currency } = data;
  if (!rows.length) return quiet(by === "product" ? "No event here has properties.products." : "No rows.");
  const cell = (name, row) => {
    if (name === "conversion_low") return h("span.muted", interval(row));
    const shown = amount(row, name, currency);
    const opens = ["users", "converters"].includes(name) && row[name];
    return [counted(opens, shown, { people: name, row: row.value }), change(row, name, currency)];
  };
  const column = (name) => [
    h("a.sort", { href: here({ sort: name }), "aria-current": name === leads, title: "Sort by this" }, MEASURES[name].name),
    (row) => row,
    (row) => cell(name, row),
  ];
  const earns = totals.goal_revenue || totals.previous?.goal_revenue;
  // While a new answer is awaited, the old one may lack a measure.
  const columns = measures.filter((name) => name in rows[0] && (earns || !EARNINGS.includes(name))).map(column);
  const size = (row) => (isByChange ? row.change?.[leads] : row[leads]) ?? 0;
  return [
    sideways(ranking(by, rows, columns, (value) => narrowed(by, value), size)),
    foot(more(data.truncated), download(by, source, sheet, { limit: MOST_ROWS })),
    notes(data.notes.filter((note) => isOfRows(data, note))),
  ];
}

function sheet({ by, breakdown: rows }) {
  const { value, previous = {}, change = {}, ...own } = rows[0] ?? {};
  const columns = [
    [by, (row) => row.value],
    ...Object.keys(own).map((name) => [name, (row) => row[name]]),
    ...Object.keys(previous).map((name) => [`previous.${name}`, (row) => row.previous[name]]),
    ...Object.keys(change).map((name) => [`change.${name}`, (row) => row.change[name]]),
  ];
  return { columns, rows };
}
