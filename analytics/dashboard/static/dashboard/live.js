// Live: the store's counters, refreshed each second.
import { ask } from "./api.js";
import { chart } from "./chart.js";
import { h } from "./dom.js";
import { download, sheetOf } from "./download.js";
import { between, count, duration, exact, exactMoney, money, percent, plural, ratio, words } from "./format.js";
import { answer, banner, caveat, chosen, foot, notes, otherNotes, tabs, tile } from "./parts.js";
import { breakdown, peopleIn } from "./rankings.js";
import { rounded } from "./rounded.js";
import { get, here, scope } from "./state.js";

const counted = (name, field) => ({ name, value: (row) => row[field], show: count, exact, whole: true });
const MEASURES = {
  visitors: counted("Visitors", "visitors"),
  page_views: counted("Page views", "page_views"),
  sessions: counted("Sessions", "sessions"),
  bounce_rate: {
    name: "Bounce rate",
    value: (row) => ratio(row.bounces, row.sessions),
    show: percent,
    exact: percent,
    lessIsBetter: true,
  },
  duration: {
    name: "Duration",
    value: (row) => ratio(row.duration_seconds, row.sessions),
    show: duration,
    exact: duration,
    whole: true,
  },
  revenue: { name: "Revenue", value: (row) => row.revenue, show: money, exact: exactMoney },
};

export function live({ config, known, toolbar }) {
  const overview = askForOverview();
  const { data } = overview;
  const status = ask("status", "pipeline/status", {}, 5);
  const problem = status.error ? { title: "The workers' lag is not known", detail: status.error } : status.data?.problem;
  if (data?.empty) return [problem ? banner(problem) : refused(), welcome(config, problem)];
  // Until the workers are known to keep up, a count of recent events may be only that of those that they have read.
  const isKnown = data && !problem && (data.recent_events || status.data);
  const cards = {};
  for (const [name, [title, tab]] of Object.entries(config.cards)) (cards[title] ??= {})[name] = tab;
  for (const name of known.aggregates) (cards.Aggregates ??= {})[name] = name;
  const card = ([name, dimensions]) => breakdown(name, dimensions, chosen("measure", MEASURES), data);
  return [
    toolbar(isKnown ? pulse(data) : null),
    problem && banner(problem),
    h("section.card.overview", { "aria-label": "Overview" }, answer(overview, () => summary(overview))),
    // A range that is refused is refused once, and not by each card.
    overview.status !== 400 && h("div.grid", Object.entries(cards).map(card)),
    data && notes([...otherNotes(data).filter(isNotAtTheTile), `Times are in ${data.timezone}.`, leftOut(data.totals)]),
  ];
}

function askForOverview() {
  const source = ask("overview", "overview", { ...scope(), every: get("every") }, 1);
  if (!(source.error && source.status === 400 && get("every"))) return source;
  // Minutes fit one site's history and not another's, and a bookmark's range grows.
  history.replaceState(null, "", here({ every: "" }));
  return askForOverview();
}

function pulse({ here_now: people, recent_events: events, recent }) {
  const who = `${exact(people)} ${people === 1 ? "person" : "people"} here now`;
  return h(
    "p.pulse",
    { class: events ? "on" : "" },
    people > 0 && h("a", { href: peopleIn(recent) }, who),
    h("span", `${plural(events, "event")} in the last 5 minutes`),
  );
}

const isNotAtTheTile = (note) => !note.startsWith("Visitors are those of each day");
const leftOut = (totals) =>
  `Left out: ${plural(totals.bot_events, "event")} from bots, and ${plural(totals.duplicates, "duplicate")}.`;

/** Where the visitors are not the range's distinct people: a word for their tile, and the reason. */
function aboutVisitors(data) {
  if (data.notes.every(isNotAtTheTile)) return [];
  const isOneDay = data.from.slice(0, 10) === data.to.slice(0, 10);
  if (data.whole_days) return ["days added up", "Someone who came on two days is two visitors."];
  return [isOneDay ? "of the whole day" : "of whole days", "Visitors are kept by the day."];
}

function summary(source) {
  const { data } = source;
  const current = chosen("measure", MEASURES);
  const { previous, every, series, unfinished, currency } = data;
  const [kind, reason] = aboutVisitors(data);
  const tiles = Object.entries(MEASURES).map(([key, measure]) => {
    const [now, before] = [data.totals, previous?.totals].map((totals) => totals && measure.value(totals));
    const about = key === "visitors" && previous?.visitors_estimated ? "≈" : "";
    const title = before == null ? null : `${about}${measure.exact(before, currency)} in the period before`;
    const text = rounded(measure.show(now, currency), measure.exact(now, currency));
    return tile(
      { name: measure.name, text, title, href: here({ measure: key }), current: key === current },
      h("div.under", change(now, before, measure, about), key === "visitors" && kind && h("small.muted", kind)),
    );
  });
  const measure = MEASURES[current];
  const grains = Object.fromEntries(data.grains.map((grain) => [grain, words(grain)]));
  const people = h("a", { href: peopleIn(null) }, reason ? "Count each person once" : "See the people");
  return [
    h("div.tiles", tiles),
    caveat(data),
    h(
      "div.caption",
      h(
        "div.keys",
        current === "visitors" && data.totals.events > 0 && h("p.key", { key: "who" }, reason && `${reason} `, people),
        h("p.key", previous ? `Against ${between(previous.from, previous.to)}` : "No earlier period to compare with"),
      ),
      data.grains.length > 1 && tabs("every", grains, every),
    ),
    chart({
      ...measure,
      show: (value) => measure.show(value, currency),
      exact: (value) => measure.exact(value, currency),
      every,
      series,
      unfinished,
      before: previous?.series,
    }),
    foot(download(`totals by ${every}`, source, ({ series }) => sheetOf(series))),
  ];
}

function change(now, before, { lessIsBetter }, about) {
  if (!before || now == null) return null;
  const share = (now - before) / Math.abs(before);
  if (Math.abs(share) < 0.0005) return h("small", about, percent(0));
  const verdict = share < 0 === Boolean(lessIsBetter) ? "good" : "bad";
  return h(`small.${verdict}`, share > 0 ? "↑ " : "↓ ", about, percent(Math.abs(share)));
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
