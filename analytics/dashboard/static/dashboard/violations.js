// The Pipeline view's card for the tracking plan: "which release sends wrong events?"
import { h } from "./dom.js";
import { download, MOST_ROWS, sheetOf } from "./download.js";
import { exact, time } from "./format.js";
import { foot, growing, quiet, table } from "./parts.js";

export function violations({ violations, mode }, source) {
  if (!violations.length) return quiet("No violation is recorded for the last day.");
  const hasBlocked = mode === "block" || violations.some((row) => row.blocked);
  const text = (value) => h("td", { title: value }, value ?? "–");
  const line = ({ event_type, problem, source, version, events, blocked, first_hour, last_hour }) =>
    h(
      "tr",
      { key: JSON.stringify([event_type, problem, source, version]) },
      h("th", { scope: "row", title: event_type }, event_type),
      h("td", problem),
      text(source),
      text(version),
      h("td", exact(events)),
      hasBlocked && h("td", exact(blocked)),
      [first_hour, last_hour].map((hour) => h("td.muted", time(hour, "moment"))),
    );
  const head = ["Event type", "Problem", "Source", "Version", "Events", hasBlocked && "Blocked", "First", "Last"];
  const { limit, more, fewer } = growing(8, { name: "violation_rows" });
  return [
    h("div.violations", table(head.filter(Boolean), violations.slice(0, limit).map(line))),
    h(
      "p.key",
      "Violations of the last day, with the hours that they were seen in. ",
      h("code", "clickstream plan report"),
      " shows other days.",
    ),
    foot(
      more(violations.length > limit),
      fewer,
      download("violations", source, (data) => sheetOf(data.violations), { limit: MOST_ROWS }),
    ),
  ];
}
