// Pipeline: "I sent it, where is it?"
import { ask } from "./api.js";
import { chart } from "./chart.js";
import { h } from "./dom.js";
import { download, MOST_ROWS, sheetOf } from "./download.js";
import { count, duration, exact, plural, time } from "./format.js";
import { answer, card, foot, form, growing, quiet, select, table, tile } from "./parts.js";
import { roundedCount } from "./rounded.js";
import { changed, get, query } from "./state.js";
import { violations } from "./violations.js";

export function pipeline({ config }) {
  const source = (name, parameters, seconds) => ask(name, `pipeline/${name}`, parameters, seconds);
  const search = form(
    (fields) => ({ search: fields.get("search") }),
    config.demo &&
      select("simulated", "Origin", [
        ["", "All events"],
        ["hide", "Not simulated"],
      ]),
    h("input", {
      type: "search",
      name: "search",
      ".value": get("search"),
      placeholder: "user, type, URL or id",
      "aria-label": "Search",
    }),
    h("button", "Find"),
  );
  const [eventRows, letterRows] = [growing(12, { name: "event_rows" }), growing(20, { name: "letter_rows" })];
  const sought = { search: get("search") };
  const newest = source("events", { ...sought, simulated: get("simulated"), limit: eventRows.limit }, 1);
  const dead = source("dead-letters", { ...sought, limit: letterRows.limit }, 5);
  return [
    h(
      "div.grid",
      panel("Throughput", null, source("throughput", {}, 5), throughput),
      panel("Consumer groups", null, source("groups", {}, 5), groups),
    ),
    config.has_plan && panel("Tracking plan", null, source("violations", {}, 5), violations),
    panel("Newest events", search, newest, (data, held) => events(data, held, eventRows, dead.data?.letters.length)),
    panel("Dead letters", null, dead, (data, held) => letters(data, held, letterRows)),
    panel("Refused requests", null, source("refusals", {}, 2), refusals),
  ];
}

const shown = new Map();

/** While one of its rows is open, a card keeps the answer that it has, or new rows would push that one out. */
function panel(name, controls, source, show) {
  const last = shown.get(name);
  const isOpen = document.querySelector(`section[aria-label="${name}"] details[open]`);
  const isHeld = Boolean(isOpen) && last?.search === source.search && !last.stale;
  const held = isHeld ? last : { ...source, working: null };
  shown.set(name, held);
  const remark = isHeld && h("p.key.held", { key: "held" }, "Paused while open");
  return card(
    name,
    [remark, controls],
    answer(isHeld ? held : source, (data) => show(data, held)),
  );
}

function throughput({ topic, partitions, held, series }, source) {
  const lastMinute = series.slice(-6).reduce((sum, row) => sum + row.per_second, 0) / 6;
  return [
    h(
      "div.tiles",
      tile({ name: "Events a second", text: roundedCount(lastMinute), title: "In the last minute" }),
      tile({ name: "Held in Kafka", text: roundedCount(held) }),
    ),
    chart({ name: "Events a second", every: "second", series, value: (row) => row.per_second, show: count, exact }),
    foot(
      h("p.key", `${topic}, ${plural(partitions, "partition")}`),
      download("throughput", source, (data) => sheetOf(data.series)),
    ),
  ];
}

function standing({ paused, replaying, members, lag_seconds }) {
  if (paused) return ["warn", "Paused"];
  if (lag_seconds == null) return ["bad", "Its cluster cannot be asked"];
  if (!members) return ["bad", "No worker"];
  if (replaying) return ["warn", "Replaying"];
  return lag_seconds > 120 ? ["warn", "Behind"] : ["good", "Running"];
}

function groups({ groups }, source) {
  if (!groups.length) return quiet("No consumer has run yet. ", h("code", "clickstream up"), " starts ours.");
  const row = (group) => {
    const [kind, text] = standing(group);
    const counts = [group.members, group.lag].map((n) => (group.lag == null ? "–" : exact(n)));
    const lag = [...counts, duration(group.lag_seconds)];
    return h(
      "tr",
      { key: group.group },
      h("th", { scope: "row" }, group.group, h(`small.state.${kind}`, text)),
      lag.map((cell) => h("td", cell)),
    );
  };
  return [
    table(["Group", "Workers", "Lag", "Oldest"], groups.map(row)),
    foot(
      h(
        "p.key",
        "Lag is the events that a group has yet to commit. Live shows an event once metrics has it, and Explore once the archive has.",
      ),
      download("groups", source, (data) => sheetOf(data.groups)),
    ),
  ];
}

const entry = (key, cells, ...more) =>
  h("details.entry", { key, ontoggle: changed }, h("summary", cells), h("div", more));

function events({ events, searched, truncated }, source, { more, fewer }, letters) {
  if (!events.length && !searched) return quiet("Kafka holds no events.");
  const below = get("search") && letters > 0 && ` It matches ${plural(letters, "dead letter")}, below.`;
  if (!events.length) return quiet(`No match in the newest ${plural(searched, "event")}.`, below);
  const row = ({ partition, offset, sent, event, error, copy_of: original }) => {
    const journey = query({ view: "explore", tool: "journey", site: event.site, user: event.userId, period: "all" });
    return entry(
      `${partition} ${offset}`,
      [
        h("time", time(sent, "stamp")),
        h(error ? "b.bad" : "b", event.eventType ?? "unreadable"),
        h("span", original != null && h("mark", "Resent copy"), error ?? event.url),
        h("span.muted", event.userId),
      ],
      h(
        "p.key",
        `Partition ${partition}, offset ${offset}. `,
        original != null && `It repeats offset ${original}, and counts only as a duplicate. `,
        !error && h("a", { href: journey }, "This user's journey"),
      ),
      h("pre", error ?? JSON.stringify(event, null, 2)),
    );
  };
  const sheet = (data) => sheetOf(data.events.map(({ event, ...record }) => ({ ...record, ...event })));
  return [events.map(row), foot(more(truncated), fewer, download("events", source, sheet, { limit: MOST_ROWS }))];
}

function refusals({ refusals }, source) {
  if (!refusals.length)
    return quiet("None in the last day. A wrong key, a wrong origin or broken JSON is listed here.");
  return [
    refusals.map(({ code, requests, last_at, last, remedy }) =>
      entry(
        code,
        [
          h("time", time(last_at, "stamp")),
          h("b.bad", code),
          h("span", last),
          h("span.muted", plural(requests, "request")),
        ],
        h("p.key", `${code}: ${last} `, remedy),
      ),
    ),
    foot(
      h("p.key", "What the collector turned away in the last day, with the latest request for each reason."),
      download("refusals", source, (data) => sheetOf(data.refusals)),
    ),
  ];
}

function letters({ letters, held, searched, truncated }, source, { more, fewer }) {
  const all = [h("code", "clickstream dlq list"), " shows all"];
  if (!letters.length && searched) return quiet(`No match in the newest ${plural(searched, "open letter")}. `, all, ".");
  if (!letters.length && held) return quiet("None of the newest is open. ", all, ".");
  if (!letters.length) return quiet("None. An event that cannot be read, or that a handler fails on, is listed here.");
  return [
    letters.map((letter) =>
      entry(
        letter.id,
        [
          h("time", time(letter.failed_at, "stamp")),
          h("b.bad", letter.reason),
          h("span", letter.error),
          h("span.muted", letter.groups.join(", ")),
        ],
        h("p.key", `${letter.id}, after ${plural(letter.attempts, "attempt")}: ${letter.error}`),
        h("pre", letter.value),
      ),
    ),
    foot(
      more(truncated),
      fewer,
      h("p.key", "These are the newest open ones. ", all, ", and ", h("code", "dlq redrive"), " tries them again."),
      download("dead letters", source, (data) => sheetOf(data.letters), { limit: MOST_ROWS }),
    ),
  ];
}
