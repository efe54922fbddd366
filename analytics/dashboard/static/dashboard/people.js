// The people behind a count, in a dialog. `people` in the URL says which count, and `row` and `nth` where it stands.
import { h } from "./dom.js";
import { download, fields, MOST_ROWS } from "./download.js";
import { exact, exactMoney, time } from "./format.js";
import { answer, card, foot, growing, quiet, table } from "./parts.js";
import { listing } from "./results.js";
import { go, here } from "./state.js";

const CLOSED = { people: "", row: "", nth: "", listed: "" };

/** A count that opens its list. `place` has the URL's `people`, `row` and `nth`. */
export const counted = (users, shown, place) =>
  users ? h("a.count", { href: here({ ...CLOSED, ...place }), "aria-haspopup": "dialog" }, shown) : shown;

/** `who` says in words whom the route at `path` lists. */
export function people(query, path, parameters, who) {
  const { limit, more } = growing(50, { name: "listed" });
  const source = query(path, { ...parameters, limit }, { name: "people", seconds: 300 });
  const show = (data) => {
    const { people, people_count: all } = data;
    if (!people?.length) return quiet("Nobody.");
    const file = download("people", source, sheet, { limit: MOST_ROWS });
    return [
      h("p.key", h("b", `${exact(all)} ${all === 1 ? "person" : "people"}`), ", last seen first. The columns cover all time."),
      list(people, data.currency),
      foot(more(all > people.length), file),
    ];
  };
  queueMicrotask(() => document.querySelector("dialog:not([open])")?.showModal());
  // Closing, unlike removing, gives the focus back to the count.
  const close = ({ target }) => target.closest("dialog").close();
  // A double-click on the count ends on the backdrop.
  const onclick = (event) => event.target === event.currentTarget && event.detail < 2 && close(event);
  return h(
    "dialog.people",
    { "aria-label": who, onclick, onclose: () => go(here(CLOSED)) },
    card("People", h("button", { onclick: close }, "Close"), h("p.who", who), answer(source, show)),
  );
}

function list(people, currency) {
  const hasSites = new Set(people.map(({ site }) => site)).size > 1;
  const row = (person) => {
    // All of it, as in the list: the count's filters and period would hide the rest.
    const whole = { filter: [], site: person.site, period: "all", from: "", through: "" };
    const href = here({ ...CLOSED, ...whole, tool: "journey", user: person.person_id, rows: "" });
    return h(
      "tr",
      { key: `${person.site} ${person.person_id}` },
      h("th", { scope: "row" }, h("a", { href, title: person.person_id }, person.person_id)),
      h("td.traits", listing(person.traits)),
      hasSites && h("td.site", person.site),
      h("td", time(person.first_seen, "date")),
      h("td", time(person.last_seen, "date")),
      h("td", exact(person.sessions)),
      h("td", person.revenue ? exactMoney(person.revenue, currency) : "–"),
    );
  };
  const head = ["Person", "Traits", hasSites && "Site", "First seen", "Last seen", "Sessions", "Revenue"];
  return table(head.filter(Boolean), people.map(row));
}

function sheet({ people, people_count }) {
  const names = [...new Set(people.flatMap(({ traits }) => Object.keys(traits)))].sort();
  const trait = (name) => [`traits.${name}`, ({ traits }) => (Object.hasOwn(traits, name) ? traits[name] : null)];
  const columns = [...fields("person_id", "site", "first_seen", "last_seen", "sessions", "revenue"), ...names.map(trait)];
  return { columns, rows: people, truncated: people_count > people.length };
}
