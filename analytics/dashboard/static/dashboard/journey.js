// One person's sessions, event by event.
import { ask } from "./api.js";
import { h } from "./dom.js";
import { download, fields, MOST_ROWS } from "./download.js";
import { duration, exact, label, plural, time } from "./format.js";
import { answer, card, caveat, foot, form, growing, quiet } from "./parts.js";
import { listing, nothing, remarks } from "./results.js";
import { get, here } from "./state.js";

export function journey(query) {
  const user = get("user");
  const { limit, more } = growing(500, { most: MOST_ROWS, text: "Show more, from earlier" });
  const source = user && query("journey", { user, limit }, { seconds: 5 });
  const search = form(
    (fields) => ({ user: fields.get("user"), rows: "" }),
    h("input", {
      name: "user",
      ".value": user,
      required: true,
      placeholder: "user id or anonymous id",
      "aria-label": "User",
    }),
    h("button", "Show"),
  );
  const show = (data) => {
    const events = data.sessions.reduce((sum, { timeline }) => sum + timeline.length, 0);
    const extent = `${data.truncated ? "The newest " : ""}${plural(events, "event")}, in ${plural(data.sessions.length, "session")}`;
    const file = download(`journey ${data.user}`, source, sheet, { limit: MOST_ROWS });
    return [
      // The link stands in for the note that tells the command line how to get more.
      remarks(data, (note) => !note.includes("--limit")),
      caveat(data),
      events
        ? [h("div.extent", foot(h("span", extent), more(data.truncated), file)), data.sessions.map(session)]
        : nothing("There are no events of this user"),
    ];
  };
  return card("Journey", search, source ? answer(source, show) : suggestions());
}

function sheet({ sessions }) {
  const rows = sessions.flatMap(({ site, started_at, timeline }) =>
    timeline.map((event) => ({ ...event, site, session_started_at: started_at })),
  );
  const own = ["event_type", "page", "url", "title", "element", "revenue", "currency", "properties", "event_id"];
  return { columns: fields("timestamp", "site", "session_started_at", ...own), rows };
}

/** They come from Kafka. Without it, an id can still be typed. */
function suggestions() {
  const { events = [] } = ask("recent users", "pipeline/events", { limit: 50 }, 60).data ?? {};
  const users = [...new Set(events.map(({ event }) => event.userId).filter(Boolean))].slice(0, 8);
  return [
    quiet("Give a user's id, or an anonymous one.", users.length > 0 && " These were here last:"),
    h(
      "p.offers",
      users.map((user) => h("a", { key: user, href: here({ user }) }, user)),
    ),
  ];
}

function session(it) {
  const facts = [
    !get("site") && it.site,
    it.user_id !== get("user") && it.user_id,
    it.channel,
    it.referrer,
    it.utm_campaign,
    label("country", it.country),
    it.device,
    it.browser,
  ];
  return h(
    "article.session",
    { key: `${it.site} ${it.started_at}` },
    h(
      "h3",
      time(it.started_at, "moment"),
      h("span", `${plural(it.events, "event")} in ${duration(it.duration_seconds)}`),
    ),
    h("p.key", facts.filter((fact) => fact && fact !== "(none)").join(" · ")),
    h("ol", it.timeline.map(step)),
  );
}

function step(event) {
  const isView = event.event_type === "page_view";
  const details = isView ? [event.title] : [event.element, listing(event.properties)];
  return h(
    "li",
    { class: isView ? "" : "action" },
    h("time", time(event.timestamp, "second")),
    h(
      "p",
      h("b", isView ? event.page : event.event_type),
      event.revenue != null && h("b.good", `${exact(event.revenue)} ${event.currency ?? ""}`),
      h("span", details.filter(Boolean).join(" · ")),
    ),
  );
}
