// The names and values that the archive has, offered in pickers and as one types.
import { ask } from "./api.js";
import { h } from "./dom.js";
import { labels } from "./format.js";
import { select } from "./parts.js";
import { changed, scope } from "./state.js";

const MOST = 300;
const PAUSE_MS = 200;
const GROUPS = { first: "First touch", last: "Last touch", traits: "Traits", properties: "Properties" };

/** A dimension within a sentence. An abbreviation keeps its capitals, and a site's own name stays as it is. */
const spoken = (name) => labels.get(name)?.replace(/\b[A-Z](?=[a-z])/g, (letter) => letter.toLowerCase()) ?? name;

/** The commonest values in the range. Only where there are more than one list holds is the archive searched. */
export function values(name, search = "") {
  const listed = (role, search) =>
    ask(`${role} ${name}`, "values", { ...scope(), name, search, limit: MOST }, 300).data?.values ?? [];
  const common = listed("common");
  const found = search && common.length === MOST ? listed("found", search) : [];
  return [...new Set([...found, ...common].map(({ value }) => value))];
}

/** The names that each site chooses for itself. */
export const ownNames = () => ["traits", "properties"].flatMap((kind) => values(kind).map((key) => `${kind}.${key}`));

/** Chooses `by`. The site's own names cost two queries, which wait until the tool's `source` has its answer. */
export function breakdownPicker(dimensions, source, current, ...first) {
  const names = [...dimensions, ...(source.data || source.error ? ownNames() : [])];
  const option = (name) => {
    const [kind, key] = name.split(/\.(.*)/s);
    return [name, `By ${spoken(name)}`, key && GROUPS[kind]];
  };
  const all = new Set([...names, current].filter(Boolean));
  return select("by", "Breakdown", [...first, ...[...all].map(option)], (by) => ({ by, rows: "" }), current);
}

let active, pause;

/** An input with a list. `offer(text)` gives the list, and is called only for the input that was last in use. */
export function suggesting(properties, offer) {
  const list = `offers-${properties.name}`;
  const input = active?.isConnected && active.name === properties.name && active;
  const notice = ({ target, type }) => {
    active = target;
    clearTimeout(pause);
    pause = setTimeout(changed, type === "input" ? PAUSE_MS : 0);
  };
  const manners = { autocomplete: "off", autocapitalize: "none", spellcheck: "false" };
  return [
    h("input", { ...properties, ...manners, list, onfocus: notice, oninput: notice }),
    h("datalist", { id: list }, input && offer(input.value, input.form).map((value) => h("option", { value }))),
  ];
}
