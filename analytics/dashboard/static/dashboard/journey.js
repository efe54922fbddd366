// One person's sessions, event by event.
import { ask } from "./api.js";
import { h } from "./dom.js";
import { duration, exact, label, plural, time } from "./format.js";
import { answer, card, caveat, form, notes, otherNotes, quiet } from "./parts.js";
import { get, here } from "./state.js";

export function journey(query) {
  const user = get("user");
  const source = user && query("journey", { user }, 5);
  const search = form(
    (fields) => ({ user: fields.get("user") }),
    h("input", {
      name: "user",
      ".value": user,
      required: true,
      placeholder: "user id or anonymous id",
      "aria-label": "User",
    }),
    h("button", "Show"),
  );
  const show = (data) => [
    caveat(data),
    data.sessions.length ? data.sessions.map(session) : quiet("The archive has no events of this user in this period."),
  ];
  return [card("Journey", search, source ? answer(source, show) : suggestions()), notes(otherNotes(source.data))];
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
    it.user_id,
    it.channel,
    it.referrer,
    it.utm_campaign,
    label("country", it.country),
    it.device,
    it.browser,
  ];
  return h(
    "article.session",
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
  const properties = Object.entries(event.properties).map(([name, value]) => `${name}: ${JSON.stringify(value)}`);
  const details = isView ? [event.title] : [event.element, ...properties];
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
