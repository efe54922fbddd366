// The filters that Explore's tools share.
import { h } from "./dom.js";
import { label, words } from "./format.js";
import { form } from "./parts.js";
import { getAll, here } from "./state.js";
import { ownNames, suggesting, values } from "./suggestions.js";

const OPERATORS = { "=": "is", "!=": "is not", "~": "contains", "!~": "lacks" };

/** Its name, operator and value. */
export const partsOf = (filter) => filter.match(/^(.+?)(!=|!~|=|~)(.*)$/s)?.slice(1) ?? [filter];

function spoken(filter) {
  const [name, operator, value] = partsOf(filter);
  return [`${name} ${OPERATORS[operator] ?? ""} `, h("b", operator && (label(name, value) || "(none)"))];
}

/** The address for one row of a breakdown. Filters that keep a name's values are alternatives, so it replaces them. */
export function narrowed(by, value) {
  const isWider = ([name, operator]) => name.trim() === by && ["=", "~"].includes(operator);
  return here({ filter: [...getAll("filter").filter((each) => !isWider(partsOf(each))), `${by}=${value}`], rows: "" });
}

export function filters(dimensions, meaning) {
  const all = getAll("filter");
  const isSame = (one, other) => one.trim().toLowerCase() === other.trim().toLowerCase();
  const nameOf = (text) => dimensions.find((name) => isSame(name, text) || isSame(words(name), text)) ?? text.trim();
  let offered = [];
  const offer = (text, { elements }) => {
    const name = nameOf(elements.name.value);
    offered = dimensions.includes(name) || /^(traits|properties)\../.test(name) ? values(name, text.trim()) : [];
    return offered.map((value) => label(name, value));
  };
  const add = (fields, element) => {
    const [name, operator, text] = [nameOf(fields.get("name")), fields.get("operator"), fields.get("value")];
    // A country is shown in the browser's language, which the server does not know.
    const code = offered.find((value) => label(name, value) !== value && isSame(label(name, value), text));
    element.reset();
    return { filter: [...new Set([...all, name + operator + (code ?? text)])], rows: "" };
  };
  const chip = (filter) =>
    h(
      "a.chip",
      { key: filter, href: here({ filter: all.filter((other) => other !== filter) }), title: "Remove this filter" },
      h("span", spoken(filter)),
    );
  const name = { name: "name", required: true, placeholder: "country, traits.plan…", "aria-label": "Filter by" };
  return h(
    "div.filters",
    form(
      add,
      suggesting(name, () => [...dimensions, ...ownNames()]),
      h(
        "select",
        { name: "operator", "aria-label": "Comparison" },
        Object.entries(OPERATORS).map(([value, text]) => h("option", { value }, text)),
      ),
      suggesting({ name: "value", placeholder: "value", "aria-label": "Value" }, offer),
      h("button", "Add filter"),
    ),
    all.map(chip),
    all.length > 0 && h("p.key.meaning", meaning),
  );
}
