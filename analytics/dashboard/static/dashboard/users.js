// The Users tool: totals over time, a goal, and a breakdown, each against the period before if one asks.
import { breakdown, isOfRows, ordering } from "./breakdown.js";
import { chart } from "./chart.js";
import { h } from "./dom.js";
import { between, exact, label } from "./format.js";
import { amount, change, interval, MEASURES } from "./measures.js";
import { answer, card, caveat, growing, tile } from "./parts.js";
import { counted, people } from "./people.js";
import { nothing, remarks } from "./results.js";
import { get, go, here } from "./state.js";
import { stepField } from "./steps.js";
import { breakdownPicker } from "./suggestions.js";

const CHARTED = ["users", "sessions", "page_views", "events", "revenue"];
const isCompared = () => Boolean(get("compare")) && get("period") !== "all";

export const compare = () =>
  get("period") !== "all" &&
  h(
    "button.compare",
    { title: "With the period before", "aria-pressed": String(isCompared()), onclick: () => go(here({ compare: !isCompared() })) },
    "Compare",
  );

export function users(query, dimensions) {
  const [by, goal] = [get("by") || "channel", get("goal")];
  const measure = CHARTED.find((name) => name === get("measure"));
  const order = ordering(by, goal, measure, isCompared());
  const { limit, more } = growing(15);
  const source = query("users", { by, goal, compare: isCompared(), sort: order.sort, limit });
  const isEmpty = source.data && !source.data.totals.events && !source.data.totals.previous?.events;
  const below = (show) => !source.error && !isEmpty && answer({ ...source, working: null }, show);
  return [
    h(
      "section.card.overview",
      { "aria-label": "Users" },
      answer(source, (data) => [
        remarks(data, (note) => !isOfRows(data, note)),
        summary(data, measure ?? "users", isEmpty, data.previous && seriesBefore(query, data)),
      ]),
    ),
    card(
      "Goal",
      [!goal && h("p.key.aside", "See who converts, and what it earns"), stepField("goal", "Goal step", dimensions)],
      goal && below((data) => data.goal && conversions(data)),
    ),
    card(
      "Breakdown",
      h("div.row.choices", order.control, breakdownPicker(dimensions, source, by)),
      below((data) => breakdown(data, source, order, more)),
    ),
    ["users", "converters"].includes(get("people")) && listed(query, by, goal),
  ];
}

/** The chart's grey line. It runs up to this period's start, so that its last point is a whole bucket. */
function seriesBefore(query, { previous, from, every }) {
  const { data, stale } = query("users", { period: "", from: previous.from, to: from, every }, { name: "before", seconds: 300 });
  return !stale && data?.series;
}

function summary(data, current, isEmpty, before) {
  const { totals, currency, previous } = data;
  const one = (name) =>
    tile(
      {
        name: MEASURES[name].name,
        text: amount(totals, name, currency),
        href: CHARTED.includes(name) && here({ measure: name, sort: "" }),
        current: name === current,
      },
      change(totals, name, currency, { asShare: true }),
    );
  const { name, short, whole } = MEASURES[current];
  const key = previous
    ? `Against ${between(previous.from, previous.to)}`
    : !data.cookieless_note && "Each person counts once in the whole range, even across a sign-in";
  const list = totals.users === 1 ? "List this person" : `List these ${exact(totals.users)} people`;
  const line = { name, value: (row) => row[current], before: before || [], whole: true };
  return [
    h("div.tiles", [...CHARTED, "units"].filter((name) => name in totals).map(one)),
    caveat(data),
    isEmpty
      ? nothing("Nobody came")
      : [
          h("div.caption", h("p.key", key), totals.users > 0 && h("p.key", counted(true, list, { people: "users" }))),
          chart({ ...data, ...line, show: (n) => short(n, currency), exact: (n) => whole(n, currency) }),
        ],
  ];
}

function conversions({ totals, currency }) {
  const one = (name, text = amount(totals, name, currency), ...rest) =>
    tile({ name: MEASURES[name].name, text }, change(totals, name, currency, { asShare: true }), rest);
  const converters = counted(totals.converters, amount(totals, "converters"), { people: "converters" });
  const earnings = ["orders", "goal_revenue", "revenue_per_user", "revenue_per_order"];
  return h(
    "div.tiles.goal",
    one("converters", converters),
    one("conversion_rate", undefined, h("small.muted", `95%: ${interval(totals)}`)),
    (totals.goal_revenue || totals.previous?.goal_revenue ? earnings : []).map((name) => one(name)),
  );
}

function listed(query, by, goal) {
  const [value, reached] = [get("row"), get("people") === "converters" && goal];
  const who = [reached ? `Converted to ${goal}` : "Came in this period", value && `${by} is ${label(by, value)}`];
  return people(query, "people", { by: value && by, value, goal: reached }, who.filter(Boolean).join(" · "));
}
