// Live: the store's counters, refreshed each second.
import { ask } from "./api.js";
import { chart } from "./chart.js";
import { h } from "./dom.js";
import { download, fields, MOST_ROWS } from "./download.js";
import { count, duration, figure, money, percent, plural, ratio, time, words } from "./format.js";
import { answer, banner, card, caveat, chosen, foot, notes, otherNotes, ranking, tabs, tile } from "./parts.js";
import { roundedMoney } from "./rounded.js";
import { elsewhere, get, here, scope } from "./state.js";

const counted = (name, field) => ({ name, value: (row) => row[field], show: count, whole: true });
const MEASURES = {
  visitors: counted("Visitors", "visitors"),
  page_views: counted("Page views", "page_views"),
  sessions: counted("Sessions", "sessions"),
  bounce_rate: {
    name: "Bounce rate",
    value: (row) => ratio(row.bounces, row.sessions),
    show: percent,
    lessIsBetter: true,
  },
  duration: {
    name: "Duration",
    value: (row) => ratio(row.duration_seconds, row.sessions),
    show: duration,
    whole: true,
  },
  revenue: { name: "Revenue", value: (row) => row.revenue, show: money },
};
const ROWS = 8;

export function live({ config, known, toolbar }) {
  const overview = ask("overview", "overview", { ...scope(), every: get("every") }, 1);
  const { data } = overview;
  const status = ask("status", "pipeline/status", {}, 5);
  const problem = status.error ? { title: "The workers' lag is not known", detail: status.error } : status.data?.problem;
  if (data?.empty) return [problem ? banner(problem) : refused(), welcome(config, problem)];
  // Until the workers are known to keep up, a count of recent events may be only that of those that they have read.
  const isKnown = !problem && (data?.recent_events || status.data);
  const recent =
    data &&
    isKnown &&
    h(
      "p.pulse",
      { class: data.recent_events ? "on" : "" },
      plural(data.recent_events, "event"),
      " in the last 5 minutes",
    );
  const cards = {};
  for (const [name, [title, tab]] of Object.entries(config.cards)) (cards[title] ??= {})[name] = tab;
  for (const name of known.aggregates) (cards.Aggregates ??= {})[name] = name;
  return [
    toolbar(recent || null),
    problem && banner(problem),
    h("section.card.overview", { "aria-label": "Overview" }, answer(overview, summary)),
    h(
      "div.grid",
      Object.entries(cards).map(([name, dimensions]) => breakdown(name, dimensions, data)),
    ),
    data && notes([...otherNotes(data), `Times are in ${data.timezone}.`, leftOut(data.totals)]),
  ];
}

const leftOut = (totals) =>
  `Left out: ${plural(totals.bot_events, "event")} from bots, and ${plural(totals.duplicates, "duplicate")}.`;

function summary(data) {
  const current = chosen("measure", MEASURES);
  const { previous, every, series, unfinished } = data;
  const tiles = Object.entries(MEASURES).map(([key, measure]) => {
    const [now, before] = [data.totals, previous?.totals].map((totals) => totals && measure.value(totals));
    const about = key === "visitors" && previous?.visitors_estimated ? "≈" : "";
    const name = key === "visitors" && !data.whole_days ? "Day's visitors" : measure.name;
    const title = before == null ? null : `${about}${measure.show(before, data.currency)} in the period before`;
    const text = measure.show(now, data.currency);
    return tile(
      { name, text, title, href: here({ measure: key }), current: key === current },
      change(now, before, measure, about),
    );
  });
  const measure = MEASURES[current];
  const grains = Object.fromEntries(data.grains.map((grain) => [grain, words(grain)]));
  return [
    h("div.tiles", tiles),
    caveat(data),
    h(
      "div.caption",
      h("p.key", previous ? `Against ${span(previous)}` : "No earlier period to compare with"),
      data.grains.length > 1 && tabs("every", grains, every),
    ),
    chart({
      ...measure,
      show: (value) => measure.show(value, data.currency),
      every,
      series,
      unfinished,
      before: previous?.series,
    }),
  ];
}

const span = ({ from, to }) =>
  `${time(from, "date")}, ${time(from, "clock")} – ${time(to, "date")}, ${time(to, "clock")}`;

function change(now, before, { lessIsBetter }, about) {
  if (!before || now == null) return h("small");
  const share = (now - before) / Math.abs(before);
  if (Math.abs(share) < 0.0005) return h("small", about, percent(0));
  const verdict = share < 0 === Boolean(lessIsBetter) ? "good" : "bad";
  return h(`small.${verdict}`, share > 0 ? "↑ " : "↓ ", about, percent(Math.abs(share)));
}

/** It is asked for again when the totals change, and otherwise seldom. */
function breakdown(name, dimensions, overview) {
  const key = name.toLowerCase();
  const by = chosen(key, dimensions);
  const limit = get("more") === key ? 100 : ROWS;
  const isOwn = name === "Aggregates";
  const source = ask(key, "breakdown", { ...scope(), by, limit: limit + 2 }, isOwn ? 2 : 10, overview?.totals.events);
  const address = isOwn ? null : (value) => elsewhere({ view: "explore", filter: `${by}=${value}` });
  return card(
    name,
    Object.keys(dimensions).length > 1 && tabs(key, dimensions),
    answer(source, (data) => {
      // Most visits have no campaign and most events no element, and that row would flatten the rest.
      const rows = data.breakdown.filter((row) => row.value !== "(none)" || !/^(utm_|element$)/.test(data.by));
      const more = h(
        "a.more",
        { href: here({ more: limit === ROWS && key }) },
        limit === ROWS ? "Show more" : "Show fewer",
      );
      const own = data.notes.filter((note) => overview && !overview.notes.includes(note));
      const shown = columns(data);
      const table = ranking(data.by, rows.slice(0, limit), shown, address);
      const wide = shown.length > 3 && h("div.wide", { style: `--columns: ${shown.length}` }, table);
      const sheet = ({ breakdown }) => ({ columns: fields(...Object.keys(breakdown[0] ?? {})), rows: breakdown });
      const file = rows.length > 0 && download(by, source, sheet, { limit: MOST_ROWS });
      return [wide || table, foot(rows.length > ROWS && more, file), notes(own)];
    }),
  );
}

/** Over several days, only the least and the most that they can be are known. */
const distinct = (row) =>
  row.users == null ? `${count(row.users_at_least)}–${count(row.users_at_most)}` : count(row.users);

function columns({ by, currency, breakdown }) {
  const [row = {}] = breakdown;
  const column = (name, field, show = count) => [name, (each) => each[field], show];
  const revenue = column("Revenue", "revenue", (value) => (value ? roundedMoney(value, currency) : "–"));
  if ("sum" in row) {
    const users = "users" in row ? [["Users", (each) => each, distinct]] : [];
    const spread = Object.keys(row).filter((name) => /^(min|max|p[\d.]+)$/.test(name));
    const numbers = spread.map((name) => column(name.replace(/^m/, "M"), name, figure));
    const sum = column("Sum", "sum", (value) => (Math.abs(value) < 1 ? figure : count)(value));
    const events = column("Events", "events");
    // The first column is the one that the rows are ranked by.
    return spread.length > 2 ? [events, ...users, sum, ...numbers] : [sum, events, ...users, ...numbers];
  }
  if ("sessions" in row) {
    const earned = breakdown.some((each) => each.revenue) ? [revenue] : [];
    return [column("Sessions", "sessions"), ["Bounce", MEASURES.bounce_rate.value, percent], ...earned];
  }
  if (by === "page") return [column("Views", "page_views"), column("Events", "events")];
  return [column("Events", "events"), revenue];
}

/** The likeliest reason why a first event has not come. */
function refused() {
  const [latest] = ask("refusals", "pipeline/refusals", {}, 2).data?.refusals ?? [];
  return latest && banner({ title: "The collector has refused a request", detail: latest.last });
}

function welcome({ snippets }, problem) {
  const copy = async ({ target }) => {
    const snippet = target.previousSibling.textContent;
    getSelection().selectAllChildren(target.previousSibling);
    // Without HTTPS there is no clipboard, and the selection has to do.
    await navigator.clipboard?.writeText(snippet).then(
      () => target.classList.add("done"),
      () => {},
    );
  };
  return h(
    "section.card.welcome",
    { key: "welcome" },
    !problem && h("p.pulse.on", "Waiting for the first event"),
    h("h2", "Add this to your site's pages"),
    snippets.map(({ sites, snippet }) => [
      snippets.length > 1 && h("p.key", `For ${sites.join(", ")}`),
      h("div.snippet", h("code", snippet), h("button", { onclick: copy }, "Copy")),
    ]),
    h(
      "p",
      "This page fills in by itself. ",
      h("code", "clickstream import FILE"),
      " brings in your history, and ",
      h("code", "clickstream simulate"),
      " makes some up.",
    ),
    h("p", "Sent something already? ", h("a", { href: "?view=pipeline" }, "See where it is"), "."),
  );
}
