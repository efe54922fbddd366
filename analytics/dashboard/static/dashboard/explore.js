// Explore: questions to the archive, under filters that all of its tools share.
import { ask } from "./api.js";
import { chart } from "./chart.js";
import { h } from "./dom.js";
import { count, exact, money, percent, plural, time, words } from "./format.js";
import { funnel } from "./funnel.js";
import { journey } from "./journey.js";
import { answer, card, caveat, chosen, form, notes, otherNotes, quiet, ranking, select, table, tabs, tile } from "./parts.js";
import { elsewhere, get, getAll, here, scope } from "./state.js";

const TOOLS = { users, funnel, retention, journey };
const OPERATORS = { "=": "is", "!=": "is not", "~": "contains", "!~": "lacks" };
const MEASURES = ["users", "sessions", "page_views", "events", "revenue"];

export function explore({ config, toolbar }) {
  const tool = chosen("tool", TOOLS);
  const names = Object.fromEntries(Object.keys(TOOLS).map((name) => [name, words(name)]));
  const carried = { view: "explore", filter: getAll("filter"), step: getAll("step"), user: get("user") };
  const example = config.demo && !get("step") ? { step: ["page_view", "cart.add", "/checkout", "purchase"] } : {};
  const query = (name, parameters, seconds = 30) =>
    ask(name, name, { ...scope(), filter: getAll("filter"), ...parameters }, seconds);
  const dimensions = config.dimensions.map((name) => [name, `By ${name.replaceAll("_", " ")}`]);
  return [
    toolbar(
      tabs("tool", names, tool, (name) => elsewhere({ ...carried, ...(name === "funnel" && example), tool: name })),
    ),
    filters(config.dimensions),
    TOOLS[tool](query, dimensions),
  ];
}

function filters(dimensions) {
  const all = getAll("filter");
  const chip = (filter) => {
    const [, name = filter, operator, value] = filter.match(/^(.+?)(!=|!~|=|~)(.*)$/s) ?? [];
    const href = here({ filter: all.filter((other) => other !== filter) });
    return h(
      "a.chip",
      { key: filter, href, title: "Remove this filter" },
      h("span", `${name} ${OPERATORS[operator] ?? ""} `, h("b", value)),
    );
  };
  const add = (fields, element) => {
    element.reset();
    return { filter: [...new Set([...all, ["name", "operator", "value"].map((name) => fields.get(name)).join("")])] };
  };
  return h(
    "div.filters",
    form(
      add,
      h("input", {
        name: "name",
        list: "dimensions",
        required: true,
        placeholder: "country, properties.plan…",
        "aria-label": "Filter by",
      }),
      h(
        "datalist",
        { id: "dimensions" },
        [...dimensions, "properties."].map((value) => h("option", { value })),
      ),
      h(
        "select",
        { name: "operator", "aria-label": "Comparison" },
        Object.entries(OPERATORS).map(([value, text]) => h("option", { value }, text)),
      ),
      h("input", { name: "value", placeholder: "value", "aria-label": "Value" }),
      h("button", "Add filter"),
    ),
    all.map(chip),
  );
}

function users(query, dimensions) {
  const by = get("by") || "channel";
  const source = query("users", { by, limit: 15 });
  const current = MEASURES.includes(get("measure")) ? get("measure") : "users";
  const format = (name, data) => (name === "revenue" ? (value) => money(value, data.currency) : count);
  const summary = (data) => [
    h(
      "div.tiles",
      MEASURES.map((name) =>
        tile({
          name: words(name),
          text: format(name, data)(data.totals[name]),
          href: here({ measure: name }),
          current: name === current,
        }),
      ),
    ),
    caveat(data) || h("div.caption", h("p.key", "Each person counts once in the whole range, even across a sign-in")),
    chart({ ...data, name: words(current), value: (row) => row[current], show: format(current, data), whole: true }),
  ];
  const list = (data) => {
    const columns = ["users", "sessions", "revenue"].map((name) => [
      words(name),
      (row) => row[name],
      format(name, data),
    ]);
    return ranking(data.by, data.breakdown, columns, (value) =>
      here({ filter: [...new Set([...getAll("filter"), `${data.by}=${value}`])] }),
    );
  };
  return [
    h("section.card.overview", { "aria-label": "Users" }, answer(source, summary)),
    !source.error && card("Breakdown", select("by", "Breakdown", dimensions, undefined, by), answer(source, list)),
    notes(otherNotes(source.data)),
  ];
}

function retention(query) {
  const sizes = { day: "Days", week: "Weeks" };
  const source = query("retention", { every: chosen("cohorts", sizes) });
  const show = (data) => [cohorts(data), caveat(data)];
  return [card("Retention", tabs("cohorts", sizes), answer(source, show)), notes(otherNotes(source.data))];
}

function cohorts({ cohorts, every, cookieless_note }) {
  const nobody = cookieless_note ? "Nobody who can be followed" : "Nobody";
  if (!cohorts.length) return quiet(`${nobody} came for the first time in this period.`);
  const later = cohorts.map((cohort) => cohort.periods.slice(1));
  const width = Math.max(...later.map((periods) => periods.length));
  const best = Math.max(...later.flat().map((period) => period.rate)) || 1;
  const cell = (period) =>
    h(
      "td",
      period && {
        class: period.finished ? "heat" : "heat unfinished",
        style: `--share: ${period.rate / best}`,
        title: plural(period.users, "user"),
      },
      period && [percent(period.rate), !period.finished && "*"],
    );
  const numbers = Array.from({ length: width }, (_, at) => at);
  const row = (cohort, at) =>
    h(
      "tr",
      h("th", { scope: "row" }, time(cohort.start, "day")),
      h("td", exact(cohort.users)),
      numbers.map((n) => cell(later[at][n])),
    );
  return [
    h(
      "div.cohorts",
      table([`First ${every}`, "Users", ...numbers.map((n) => `${words(every)} ${n + 1}`)], cohorts.map(row)),
    ),
    h("p.key", `The share of each ${every}'s new users who came back. * marks a ${every} that is not over.`),
  ];
}
