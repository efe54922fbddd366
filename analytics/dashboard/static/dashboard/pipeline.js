// Pipeline: "I sent it, where is it?"
import { ask } from "./api.js";
import { chart } from "./chart.js";
import { h } from "./dom.js";
import { count, duration, exact, plural, time } from "./format.js";
import { answer, card, form, quiet, select, table, tile } from "./parts.js";
import { get, query } from "./state.js";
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
  const newest = source("events", { search: get("search"), simulated: get("simulated"), limit: 12 }, 1);
  return [
    h(
      "div.grid",
      card("Throughput", null, answer(source("throughput", {}, 5), throughput)),
      card("Consumer groups", null, answer(source("groups", {}, 5), groups)),
    ),
    config.has_plan && card("Tracking plan", null, answer(source("violations", {}, 5), violations)),
    card("Newest events", search, answer(newest, events)),
    card("Refused requests", null, answer(source("refusals", {}, 2), refusals)),
    card("Dead letters", null, answer(source("dead-letters", {}, 5), letters)),
  ];
}

function throughput({ topic, partitions, held, series }) {
  const lastMinute = series.slice(-6).reduce((sum, row) => sum + row.per_second, 0) / 6;
  return [
    h(
      "div.tiles",
      tile({ name: "Events a second", text: count(lastMinute), title: "In the last minute" }),
      tile({ name: "Held in Kafka", text: count(held) }),
    ),
    chart({ name: "Events a second", every: "second", series, value: (row) => row.per_second, show: count }),
    h("p.key", `${topic}, ${plural(partitions, "partition")}`),
  ];
}

function standing({ paused, replaying, members, lag_seconds }) {
  if (paused) return ["warn", "Paused"];
  if (lag_seconds == null) return ["bad", "Its cluster cannot be asked"];
  if (!members) return ["bad", "No worker"];
  if (replaying) return ["warn", "Replaying"];
  return lag_seconds > 120 ? ["warn", "Behind"] : ["good", "Running"];
}

function groups({ groups }) {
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
    h(
      "p.key",
      "Lag is the events that a group has yet to commit. Live shows an event once metrics has it, and Explore once the archive has.",
    ),
  ];
}

const entry = (key, cells, ...more) => h("details.entry", { key }, h("summary", cells), h("div", more));

function events({ events, searched }) {
  if (!events.length)
    return quiet(searched ? `No match in the newest ${plural(searched, "event")}.` : "Kafka holds no events.");
  return events.map(({ partition, offset, sent, event, error }) =>
    entry(
      `${partition} ${offset}`,
      [
        h("time", time(sent, "stamp")),
        h(error ? "b.bad" : "b", event.eventType ?? "unreadable"),
        h("span", error ?? event.url),
        h("span.muted", event.userId),
      ],
      h(
        "p.key",
        `Partition ${partition}, offset ${offset}. `,
        !error &&
          h(
            "a",
            { href: query({ view: "explore", tool: "journey", user: event.userId, period: "all" }) },
            "This user's journey",
          ),
      ),
      h("pre", error ?? JSON.stringify(event, null, 2)),
    ),
  );
}

function refusals({ refusals }) {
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
    h("p.key", "What the collector turned away in the last day, with the latest request for each reason."),
  ];
}

function letters({ letters, held }) {
  if (!letters.length && held)
    return quiet("None of the newest is open. ", h("code", "clickstream dlq list"), " shows all.");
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
    h(
      "p.key",
      "These are the newest open ones. ",
      h("code", "clickstream dlq list"),
      " shows all, and ",
      h("code", "dlq redrive"),
      " tries them again.",
    ),
  ];
}
