// Retention: of those who first did one thing in a day or a week, how many did another in each one after.
import { h } from "./dom.js";
import { download, fields } from "./download.js";
import { exact, percent, plural, time, words } from "./format.js";
import { answer, card, caveat, chosen, foot, table, tabs } from "./parts.js";
import { counted, people } from "./people.js";
import { nothing, remarks } from "./results.js";
import { rounded } from "./rounded.js";
import { get, go, here } from "./state.js";
import { namedStep } from "./steps.js";

const SIZES = { day: "Days", week: "Weeks" };

export function retention(query, dimensions) {
  const [every, periods] = [chosen("cohorts", SIZES), get("periods") || "12"];
  const asked = { every, start_step: get("start"), return_step: get("return") };
  const source = query("retention", { ...asked, limit: periods });
  const length = h("input", {
    type: "number",
    min: 1,
    "aria-label": "Periods",
    ".value": periods,
    onchange: ({ target }) => target.reportValidity() && go(here({ periods: target.value })),
  });
  const field = (name, title) => namedStep(name, title, dimensions, "any action");
  const show = (data) => [remarks(data), cohorts(data, source), caveat(data)];
  return [
    card(
      "Retention",
      h("div.row", length, tabs("cohorts", SIZES)),
      h("div.sentence", field("start", "First did"), field("return", "Came back for")),
      answer(source, show),
    ),
    get("people") === "cohort" && listed(query, asked),
  ];
}

function cohorts({ cohorts, every, start_step, return_step, cookieless_note }, source) {
  const nobody = cookieless_note ? "Nobody who can be followed" : "Nobody";
  if (!cohorts.length) return nothing(`${nobody} ${start_step ? `did ${start_step}` : "came"} for the first time`);
  // With no step to come back for, everybody is in period 0. With one, it has those who were back within it.
  const first = return_step ? 0 : 1;
  const numbers = cohorts[0].periods.slice(first).map(({ period }) => period);
  const heading = (n) => (n ? `${words(every)} ${n}` : `Same ${every}`);
  const best = cohorts.flatMap(({ periods }) => periods.slice(first)).reduce((most, { rate }) => Math.max(most, rate), 0) || 1;
  const row = ({ start, users, periods }) => {
    const place = (nth = "") => ({ people: "cohort", row: start.slice(0, 10), nth: String(nth) });
    const cell = (it) => {
      const text = percent(it.rate) + (it.finished ? "" : "*");
      const share = rounded(text, `${exact(it.users)} of ${plural(users, "user")}`);
      const look = { class: it.finished ? "" : "unfinished", style: `--share: ${it.rate / best}` };
      return h("td.heat", look, it.users ? counted(it.users, share, place(it.period)) : text);
    };
    return h(
      "tr",
      h("th", { scope: "row" }, time(start, "day")),
      h("td", counted(users, exact(users), place())),
      numbers.map((n) => (periods[n] ? cell(periods[n]) : h("td"))),
    );
  };
  const who = start_step ? `Of those whose first ${start_step} was in each ${every}` : `Of each ${every}'s new users`;
  const back = return_step ? `came back for ${return_step}` : "came back";
  return [
    h("div.cohorts", table([`First ${every}`, "Users", ...numbers.map(heading)], cohorts.map(row))),
    foot(h("span", `${who}, the share who ${back}. * marks a ${every} that is not over.`), download("retention", source, sheet)),
  ];
}

function sheet({ cohorts, every }) {
  const rows = cohorts.flatMap((cohort) => cohort.periods.map((period) => ({ cohort, ...period })));
  const columns = [
    ["cohort", (row) => row.cohort.start.slice(0, 10)],
    ["cohort_users", (row) => row.cohort.users],
    [every, (row) => row.period],
    ...fields("users", "rate", "finished"),
  ];
  return { columns, rows };
}

function listed(query, asked) {
  const [cohort, later] = [get("row"), get("nth")];
  const first = `${asked.start_step ? `First did ${asked.start_step}` : "First came"} ${asked.every === "day" ? "on" : "in the week of"} ${cohort}`;
  const back = `, and came back${asked.return_step && ` for ${asked.return_step}`} in ${later === "0" ? `that ${asked.every}` : `${asked.every} ${later}`}`;
  return people(query, "retention", { ...asked, cohort, later }, later ? first + back : first);
}
