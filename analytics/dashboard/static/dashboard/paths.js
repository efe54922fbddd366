// Paths: what comes next after a step in a session, or before it.
import { h } from "./dom.js";
import { download, fields, MOST_ROWS } from "./download.js";
import { exact, percent } from "./format.js";
import { answer, card, caveat, chosen, foot, growing, quiet, ranking, tabs } from "./parts.js";
import { counted, people } from "./people.js";
import { nothing, remarks, sideways } from "./results.js";
import { roundedCount } from "./rounded.js";
import { get, here } from "./state.js";
import { namedStep, offers, stepHelp } from "./steps.js";

const DIRECTIONS = { next: "Next", before: "Before" };
const ENDS = { "(exit)": "Ended a session with", "(entry)": "Began a session with" };

export function paths(query, dimensions) {
  const asked = { step: get("at"), skip: get("skip"), before: chosen("direction", DIRECTIONS) === "before" };
  const { limit, more } = growing(15);
  const source = asked.step && query("paths", { ...asked, limit });
  const show = (data) => [remarks(data), data.total ? list(data, source, more) : nothing("Nobody took this step"), caveat(data)];
  const start = () => [quiet("Choose a step, to see what people do next, or did before."), offers((at) => here({ at })), stepHelp()];
  return [
    card(
      "Paths",
      tabs("direction", DIRECTIONS),
      h("div.sentence", namedStep("at", "Step", dimensions), namedStep("skip", "Pass over", dimensions, "nothing")),
      source ? answer(source, show) : start(),
    ),
    get("people") === "path" && listed(query, asked),
  ];
}

function list(data, source, more) {
  const columns = [
    ["Times", (row) => row.count, roundedCount],
    ["Share", (row) => row.share, percent],
    ["Users", (row) => row, (row) => counted(row.users, roundedCount(row.users), { people: "path", row: row.value })],
  ];
  const address = (value) => !Object.hasOwn(ENDS, value) && here({ at: value, rows: "" });
  const sheet = ({ paths }) => ({ columns: fields("value", "count", "share", "users"), rows: paths });
  const times = data.total === 1 ? "once" : `${exact(data.total)} times`;
  return [
    h("p.key.lead", h("b", data.step), ` happened ${times}. Repeats in a row count once, and a path stays within its session.`),
    sideways(ranking(data.before ? "Before it" : "Next", data.paths, columns, address)),
    foot(more(data.truncated), download(`${data.before ? "before" : "after"} ${data.step}`, source, sheet, { limit: MOST_ROWS })),
  ];
}

function listed(query, asked) {
  const [{ step, before }, value] = [asked, get("row")];
  const [from, to] = before ? [value, step] : [step, value];
  const who = Object.hasOwn(ENDS, value) ? `${ENDS[value]} ${step}` : `Went from ${from} to ${to}`;
  return people(query, "paths", { ...asked, value }, who);
}
