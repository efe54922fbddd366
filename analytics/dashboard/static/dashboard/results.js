// What Explore's answers have in common: their notes, why one is empty, traits and wide tables.
import { h } from "./dom.js";
import { notes, otherNotes, quiet } from "./parts.js";
import { get, getAll, here } from "./state.js";

/** They stand above the numbers, since one may say that a filter is misspelt. */
export function remarks(data, isWanted = () => true) {
  const wanted = otherNotes(data).filter(isWanted);
  return wanted.length > 0 && h("div.remarks", { role: "status" }, notes(wanted));
}

/** `start` begins a sentence that ends with what narrowed the question. The links widen it again. */
export function nothing(start) {
  const [filters, isAllTime] = [getAll("filter").length, get("period") === "all"];
  const causes = [
    get("site") && "on this site",
    !isAllTime && "in this period",
    filters > 0 && `under ${filters > 1 ? "these filters" : "this filter"}`,
  ];
  return [
    quiet(`${[start, ...causes].filter(Boolean).join(" ")}.`),
    h(
      "p.offers",
      filters > 0 && h("a", { href: here({ filter: [] }) }, filters > 1 ? "Remove the filters" : "Remove the filter"),
      !isAllTime && h("a", { href: here({ period: "all", from: "", through: "" }) }, "Look at all time"),
      get("site") && h("a", { href: here({ site: "" }) }, "Look at all sites"),
    ),
  ];
}

const written = (value) =>
  Array.isArray(value) ? value.map(written).join(", ") : value && typeof value === "object" ? `(${listing(value)})` : String(value);

/** Traits or properties, on one line. */
export const listing = (object) =>
  Object.entries(object)
    .map(([name, value]) => `${name}: ${written(value)}`)
    .join(" · ");

/** A table that scrolls sideways, under its first column, where the page is too narrow for it. */
export const sideways = (table) => h("div.fitted.sideways", table);
