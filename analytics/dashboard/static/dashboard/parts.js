// The pieces that the views are made of.
import { h } from "./dom.js";
import { MOST_ROWS } from "./download.js";
import { exact, label, words } from "./format.js";
import { get, go, here } from "./state.js";

export const card = (name, controls, ...body) =>
  h("section.card", { key: name, "aria-label": name }, h("header", h("h2", name), controls), body);

/** The server puts commands in backticks. */
const marked = (text) => text.split("`").map((part, at) => (at % 2 ? h("code", part) : part));

/** Under a table: "Show more" and its download. */
export const foot = (...parts) => h("footer.foot", { key: "foot" }, parts);

/** How many rows the URL's `name` asks for, and the link that asks for more. A page holds at most `most`. */
export function growing(usual, { name = "rows", most = 1000, text = "Show more" } = {}) {
  const limit = Math.min(Math.max(Math.trunc(get(name)) || 0, usual), most);
  const link = h("a.more", { key: "more", href: here({ [name]: Math.min(limit * 4, most) }) }, text);
  const end = h("span", `The page stops at ${exact(most)}.`, most < MOST_ROWS && " The download has more.");
  const fewer = limit > usual && h("a.more", { key: "fewer", href: here({ [name]: "" }) }, "Show fewer");
  return { limit, fewer, more: (isCut) => isCut && (limit < most ? link : end) };
}

export const quiet = (...text) => h("p.quiet", text);
export const notes = (list) =>
  h(
    "div.notes",
    list.map((note) => h("p", marked(note))),
  );

/** What cookieless visitors mean for a figure stands at that figure, and so not among the other notes. */
export const caveat = (data) => data.cookieless_note && h("p.key.caveat", data.cookieless_note);
export const otherNotes = (data) => data?.notes.filter((note) => note !== data.cookieless_note) ?? [];

/** What makes the rest of a page doubtful. */
export const banner = ({ title, detail }) =>
  h(
    "p.banner",
    { key: title, role: "status" },
    h("b", `${title}. `),
    marked(detail),
    " ",
    h("a", { href: "?view=pipeline" }, "See the pipeline"),
  );

const WORKING = { running: "Still working", waiting: "Waiting for other queries" };

/** What `show` makes of an answer, or else why there is none. */
export function answer({ data, error, status, stale, working }, show) {
  if (error) {
    const title = { 400: "That cannot be shown", 504: "This took too long" }[status] ?? "Not available just now";
    const promise = status !== 400 && h("small", "This panel keeps trying by itself.");
    return h("div.problem", { key: "problem", role: "status" }, h("b", title), h("p", marked(error)), promise);
  }
  const doing = working && `${WORKING[working.state]}… ${working.seconds} s`;
  return [
    doing && h("p.working", { key: "working" }, h("progress", { "aria-label": WORKING[working.state] }), doing),
    h("div.answer", { key: "answer", "aria-busy": String(stale) }, data ? show(data) : quiet("Loading…")),
  ];
}

/** The URL's value for `name` if it is one of the options, and else the first. */
export const chosen = (name, options) => (Object.hasOwn(options, get(name)) ? get(name) : Object.keys(options)[0]);

export function tabs(name, options, current = chosen(name, options), address = (value) => here({ [name]: value })) {
  const link = ([value, text]) => h("a", { key: value, href: address(value), "aria-current": value === current }, text);
  return h("nav.tabs", { "aria-label": words(name) }, Object.entries(options).map(link));
}

/** Each of `options` is a value, its text and perhaps its group. One that only the URL names is offered too. */
export function select(name, title, options, changes = (value) => ({ [name]: value }), current = get(name)) {
  const all = options.some(([value]) => value === current) ? options : [...options, [current, current]];
  const option = ([value, text]) => h("option", { key: value, value }, text);
  return h(
    "select",
    { "aria-label": title, ".value": current, onchange: (event) => go(here(changes(event.target.value))) },
    [...Map.groupBy(all, ([, , group]) => group)].map(([label, members]) =>
      label ? h("optgroup", { key: label, label }, members.map(option)) : members.map(option),
    ),
  );
}

/** A form whose fields become part of the URL. */
export function form(changes, ...fields) {
  const onsubmit = (event) => {
    event.preventDefault();
    go(here(changes(new FormData(event.target), event.target)));
  };
  return h("form.row", { onsubmit }, fields);
}

export const tile = ({ name, text, href, current, title }, ...rest) =>
  h(
    href ? "a.tile" : "div.tile",
    { key: name, href, title, "aria-current": current },
    h("span", name),
    h("b", text),
    rest,
  );

export const table = (head, rows) =>
  h(
    "div.scroll",
    { tabindex: 0 },
    h(
      "table",
      h(
        "thead",
        h(
          "tr",
          head.map((name) => h("th", name)),
        ),
      ),
      h("tbody", rows),
    ),
  );

/** Ranked rows, each on a bar. A column is a heading, a row's number and its format; `bar` sets the bars. */
export function ranking(dimension, rows, columns, address, bar = columns[0][1]) {
  if (!rows.length) return quiet("Nothing in this period.");
  const size = (row) => Math.abs(bar(row));
  const most = Math.max(...rows.map(size)) || 1;
  const line = (row) =>
    h(
      "tr",
      { key: row.value },
      h(
        "th",
        { scope: "row", style: `--share: ${size(row) / most}` },
        h(address ? "a" : "span", { href: address?.(row.value), title: row.value }, label(dimension, row.value)),
      ),
      columns.map(([, value, show]) => h("td", show(value(row)))),
    );
  const head = h(
    "tr",
    h("th", words(dimension)),
    columns.map(([name]) => h("th", name)),
  );
  return h("table.ranking", h("thead", head), h("tbody", rows.map(line)));
}
