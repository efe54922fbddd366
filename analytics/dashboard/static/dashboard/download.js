// Any table as a CSV file.
import { askOnce } from "./api.js";
import { h } from "./dom.js";
import { exact } from "./format.js";
import { changed, get } from "./state.js";

/** The most rows that a route gives. */
export const MOST_ROWS = 10_000;
// As in `clickstream export`: text that starts like a formula, or with a ', gets a ' before it.
const ESCAPED_START = /^[=+\-@'\t\n\f\r ＝＋－＠]/;

function cell(value) {
  if (value == null) return "";
  if (typeof value === "number" || typeof value === "boolean") return String(value);
  const text = typeof value === "string" ? value : JSON.stringify(value);
  return `"${text.replace(ESCAPED_START, "'$&").replaceAll('"', '""')}"`;
}

function save(name, columns, rows) {
  const lines = [columns.map(([title]) => title), ...rows.map((row) => columns.map(([, value]) => value(row)))];
  // Without the byte order mark, Excel does not read UTF-8.
  const file = new Blob(["\uFEFF", ...lines.map((line) => `${line.map(cell).join(",")}\n`)], { type: "text/csv" });
  const href = URL.createObjectURL(file);
  const stem = [name, get("site")].filter(Boolean).join("-").replace(/[^\p{L}\p{N}._]+/gu, "-");
  Object.assign(document.createElement("a"), { href, download: `${stem.slice(0, 100)}.csv` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** Columns that are the rows' own fields. */
export const fields = (...names) => names.map((name) => [name, (row) => row[name]]);

/** The sheet that has each field of these rows. */
export const sheetOf = (rows) => ({ columns: fields(...new Set(rows.flatMap(Object.keys))), rows });

const remarks = new Map(); // On a download that is being prepared, has failed or was cut.
const PREPARING = "Preparing…";

/**
 * The button that saves a panel's table. `sheet` makes {columns, rows, truncated} of an answer, where a column is a
 * heading and a row's value. With `changes`, such as {limit: MOST_ROWS}, the panel's question is asked again.
 */
export function download(name, source, sheet, changes) {
  const key = `${name} ${source.path}${source.search}`;
  const remark = (text) => {
    text ? remarks.set(key, text) : remarks.delete(key);
    changed();
  };
  const onclick = async () => {
    if (remarks.get(key) === PREPARING) return;
    remark(PREPARING);
    const { data, error } = changes || source.stale ? await askOnce(source, changes ?? {}) : source;
    if (error) return remark(`Not downloaded. ${error}`);
    const { columns, rows, truncated = data.truncated } = sheet(data);
    save(name, columns, rows);
    remark(truncated && `The file has only the first ${exact(rows.length)} rows.`);
  };
  return h(
    "span.download",
    { key: "download" },
    h("span", { role: "status" }, remarks.get(key)),
    h("button", { type: "button", "aria-label": `Download ${name} as CSV`, onclick }, "CSV"),
  );
}
