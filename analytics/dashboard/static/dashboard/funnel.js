// The funnel: how many took each step, and the same for each value of a dimension.
import { h } from "./dom.js";
import { download, fields, MOST_ROWS } from "./download.js";
import { narrowed } from "./filters.js";
import { duration, exact, label, percent } from "./format.js";
import { answer, card, caveat, foot, growing, ranking, select } from "./parts.js";
import { counted, people } from "./people.js";
import { nothing, remarks, sideways } from "./results.js";
import { roundedCount } from "./rounded.js";
import { get, getAll } from "./state.js";
import { stepList } from "./steps.js";
import { breakdownPicker } from "./suggestions.js";

const WINDOWS = [
  ["30m", "Within 30 minutes"],
  ["1h", "Within an hour"],
  ["24h", "Within a day"],
  ["7d", "Within 7 days"],
  ["30d", "Within 30 days"],
];

export function funnel(query, dimensions) {
  const [step, window, by] = [getAll("step"), get("window") || "24h", get("by")];
  const { limit, more } = growing(15);
  const source = step.length > 0 && query("funnel", { step, window, by, limit });
  const options = h(
    "div.row",
    select("window", "Window", WINDOWS, undefined, window),
    breakdownPicker(dimensions, source, by, ["", "No breakdown"]),
  );
  const show = (data) => [remarks(data), data.steps[0].users ? bars(data, source) : nothing("Nobody took the first step"), caveat(data)];
  return [
    card("Funnel", options, stepList(dimensions), source && answer(source, show)),
    by &&
      source.data?.breakdown?.length > 0 &&
      card("Breakdown", null, answer({ ...source, working: null }, (data) => breakdown(data, source, by, more))),
    ["reached", "dropped"].includes(get("people")) && listed(query, step, window, by),
  ];
}

function bars({ steps }, source) {
  const bar = (step, at) => {
    const [before, nth] = [steps[at - 1], at + 1];
    const lost = before ? before.users - step.users : 0;
    const users = counted(step.users, h("b", exact(step.users)), { people: "reached", nth });
    const pace = `${percent(step.step_rate)} of the step before, a median of ${duration(step.median_seconds)} later`;
    return h(
      "li",
      h("p", h("b", step.step), h("span", users, ` · ${percent(step.rate)}`)),
      h("div.track", { style: `--share: ${step.rate ?? 0}; --before: ${before?.rate ?? 0}` }),
      before &&
        h(
          "div.between",
          h("small", step.users > 0 && pace),
          lost > 0 && h("small", counted(lost, `${exact(lost)} dropped out`, { people: "dropped", nth: at })),
        ),
    );
  };
  const sheet = (data) => ({
    columns: fields("step", "users", "rate", "step_rate", "median_seconds"),
    rows: data.steps,
    truncated: false,
  });
  return [h("ol.funnel", steps.map(bar)), foot(download("funnel", source, sheet))];
}

function breakdown(data, source, by, more) {
  const columns = data.steps.map(({ step }, at) => [
    h("span", { title: step }, `${at + 1}. ${step}`),
    (row) => row,
    ({ value, steps: { [at]: it } }) => [
      counted(it.users, roundedCount(it.users), { people: "reached", nth: at + 1, row: value }),
      h("small.change.muted", at > 0 && percent(it.rate)),
    ],
  ]);
  const sheet = ({ steps, breakdown: rows }) => {
    const column = (name, at) => [`${at + 1}. ${steps[at].step}: ${name}`, (row) => row.steps[at][name]];
    return { columns: [[by, (row) => row.value], ...steps.flatMap((_, at) => [column("users", at), column("rate", at)])], rows };
  };
  return [
    sideways(ranking(by, data.breakdown, columns, (value) => narrowed(by, value), (row) => row.steps[0].users)),
    foot(more(data.truncated), download(`funnel by ${by}`, source, sheet, { limit: MOST_ROWS })),
  ];
}

function listed(query, step, window, by) {
  const [kind, nth, value] = [get("people"), get("nth"), get("row")];
  const who = `${kind === "reached" ? "Reached" : "Went no further than"} step ${nth}, ${step[nth - 1]}`;
  const row = value && ` · ${by} is ${label(by, value)}`;
  return people(query, "funnel", { step, window, [kind]: nth, by: value && by, value }, who + row);
}
