// What is shown is a function of the URL's query, so that any view can be bookmarked and Back works.

export const changed = () => dispatchEvent(new Event("change-of-state"));
export const get = (name) => new URLSearchParams(location.search).get(name) ?? "";
export const getAll = (name) => new URLSearchParams(location.search).getAll(name);

/** A query of these values. An array repeats its name, and an empty value is left out. */
export function query(values, base = "") {
  const result = new URLSearchParams(base);
  for (const [name, value] of Object.entries(values)) {
    result.delete(name);
    for (const each of [value].flat()) if (each) result.append(name, each);
  }
  return `?${result}`;
}

/** Every link made from data comes from these two. It starts with "?", so it can never name a scheme. */
export const here = (changes) => query(changes, location.search);
export const elsewhere = (values, base) =>
  query({ site: get("site"), period: get("period"), from: get("from"), through: get("through"), ...values }, base);

export function go(address) {
  const view = get("view");
  if (address !== (location.search || "?")) history.pushState(null, "", address);
  if (view !== get("view")) scrollTo(0, 0);
  changed();
}

/** Whether the range is between two instants, as some links give it, and not of whole days. */
export const isExactRange = () => get("period") === "custom" && get("through").includes("T");

/** The site and the range, as the API takes them. People name a last day, and the API the day after. */
export function scope() {
  const site = get("site");
  if (get("period") !== "custom") return { site, period: get("period") };
  if (isExactRange()) return { site, from: get("from"), to: get("through") };
  // The two days are chosen one at a time, so either can be the earlier.
  const [first, last = first] = [get("from"), get("through")].filter(Boolean).sort();
  const after = new Date(Date.parse(last) + 86_400_000).toJSON();
  return { site, from: first, to: after?.slice(0, 10) ?? last };
}

addEventListener("popstate", changed);
addEventListener("click", (event) => {
  const address = event.target.closest?.("a")?.getAttribute("href");
  if (!address?.startsWith("?") || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  // The first click of a double-click has changed the page, and the second may have landed on another link.
  if (event.detail < 2) go(address);
});
