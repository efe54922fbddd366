// Live's cards: the top values of a dimension or an aggregate.
import { ask } from "./api.js";
import { h } from "./dom.js";
import { download, MOST_ROWS, sheetOf } from "./download.js";
import { between, count, duration, exact, exactFigure, figure, percent, ratio } from "./format.js";
import { answer, card, chosen, foot, growing, notes, ranking, tabs } from "./parts.js";
import { rounded, roundedCount, roundedMoney } from "./rounded.js";
import { elsewhere, scope } from "./state.js";

/** Explore, over the page's range, or over `range` where the number is of another. */
const explore = (range, values) =>
  elsewhere({ view: "explore", ...(range && { period: "custom", from: range.from, through: range.to }), ...values });

export const peopleIn = (range, filter) => explore(range, { filter, people: "users" });

/** It follows the chosen `measure`. It is asked for again when the totals change, and otherwise seldom. */
export function breakdown(name, dimensions, measure, overview) {
  const key = name.toLowerCase();
  const by = chosen(key, dimensions);
  const { limit, more, fewer } = growing(8, { name: `${key}_rows` });
  const isOwn = name === "Aggregates";
  const sort = !isOwn && sortFor(by, measure);
  // One row more shows that there are more, and another may be left out below.
  const asked = { ...scope(), by, sort, limit: limit + 2 };
  const source = ask(key, "breakdown", asked, isOwn ? 2 : 10, overview?.totals.events);
  const show = (data) => {
    // Most visits have no campaign and most events no element, and that row would flatten the rest.
    const rows = data.breakdown.filter((row) => row.value !== "(none)" || !/^(utm_|element$)/.test(data.by));
    const range = data.notes.some(isOfWidening) ? data : null;
    const filter = (value) => `${data.by}=${value}`;
    const columns = isOwn ? ofAggregate(rows) : ofDimension(data, measure, (row) => peopleIn(range, filter(row.value)));
    const address = isOwn ? null : (value) => explore(range, { filter: filter(value) });
    const bar = (row) => row[data.sort] ?? columns[0].value(row);
    const cells = columns.map(({ name, value, show }) => [name, (row) => row, (row) => show(value(row), row)]);
    const isSaid = (note) => overview.notes.includes(note) || isOfWidening(note) || note === hourly(data.by);
    const own = overview ? data.notes.filter((note) => !isSaid(note)) : [];
    return [
      range && h("p.key.range", `Whole hours: ${between(data.from, data.to)}`),
      h("div.fitted", { class: cells.length > 4 && "wide" }, ranking(data.by, rows.slice(0, limit), cells, address, bar)),
      notes(own),
      rows.length > 0 && foot(more(rows.length > limit), fewer, download(by, source, sheet, { limit: MOST_ROWS })),
    ];
  };
  return card(name, Object.keys(dimensions).length > 1 && tabs(key, dimensions), answer(source, show));
}

const isOfWidening = (note) => note.startsWith("The range was widened");
const hourly = (by) => `${by} is kept by the hour, not by the minute.`;

/** Rates are not sorted by, or rows of one session would lead. Only one type of event is a page view. */
const sortFor = (by, measure) =>
  (measure === "revenue" || (measure === "page_views" && !["event_type", "element"].includes(by))) && measure;

function sheet({ by, breakdown }) {
  const { columns, rows } = sheetOf(breakdown);
  const named = columns.map(([name, value]) => [name === "value" ? by : name, value]);
  return { columns: named, rows, truncated: rows.length === MOST_ROWS };
}

const column = (name, field, show) => ({ name, value: (row) => row[field], show });

function ofDimension({ by, sort, currency, breakdown: rows }, measure, people) {
  const linked = (value, row) => (value ? h("a.count", { href: people(row) }, roundedCount(value)) : exact(value));
  const all = {
    sessions: column("Sessions", "sessions", linked),
    page_views: column("Views", "page_views", linked),
    events: column("Events", "events", linked),
    bounce_rate: { name: "Bounce", value: (row) => ratio(row.bounces, row.sessions), show: percent },
    duration: { name: "Duration", value: (row) => ratio(row.duration_seconds, row.sessions), show: duration },
    revenue: column("Revenue", "revenue", (value) => (value ? roundedMoney(value, currency) : "–")),
  };
  const earned = rows.some((row) => row.revenue) && "revenue";
  const ofSessions = ["sessions", measure === "duration" ? measure : "bounce_rate", earned];
  const ofEvents = by === "page" ? ["page_views", "events"] : ["events", "revenue"];
  const names = new Set([sort, ...(rows[0] && "sessions" in rows[0] ? ofSessions : ofEvents)].filter(Boolean));
  if (sort === "page_views") names.delete("bounce_rate");
  return [...names].map((name) => all[name]);
}

/** Over several days, only the least and the most that they can be are known. */
function distinct(users, { users_at_least: least, users_at_most: most }) {
  if (users != null) return roundedCount(users);
  return rounded(`${count(least)}–${count(most)}`, `${exact(least)}–${exact(most)}`);
}

function ofAggregate([row = {}]) {
  const users = "users" in row ? [column("Users", "users", distinct)] : [];
  const spread = Object.keys(row).filter((name) => /^(min|max|p[\d.]+)$/.test(name));
  // A percentile is itself an estimate, and has no more digits to give.
  const extreme = (value) => rounded(figure(value), exactFigure(value));
  const numbers = spread.map((name) => column(name.replace(/^m/, "M"), name, name[0] === "m" ? extreme : figure));
  const sum = column("Sum", "sum", (value) => rounded((Math.abs(value) < 1 ? figure : count)(value), exactFigure(value)));
  const events = column("Events", "events", roundedCount);
  // The first column is the one that the rows are ranked by.
  return spread.length > 2 ? [events, ...users, sum, ...numbers] : [sum, events, ...users, ...numbers];
}
