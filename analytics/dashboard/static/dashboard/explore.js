// Explore: questions to the archive, under filters that all of its tools share.
import { ask } from "./api.js";
import { h } from "./dom.js";
import { filters } from "./filters.js";
import { words } from "./format.js";
import { funnel } from "./funnel.js";
import { journey } from "./journey.js";
import { chosen, tabs } from "./parts.js";
import { paths } from "./paths.js";
import { retention } from "./retention.js";
import { get, getAll, here, scope } from "./state.js";
import { compare, users } from "./users.js";

// Each tool, and what filters choose in it.
const TOOLS = {
  users: [users, "Filters choose the events that are counted. With a goal they choose the people, not the goal event."],
  funnel: [funnel, "Filters choose the first step. The later steps count wherever they happen."],
  paths: [paths, "Filters choose the step. What comes next or before counts whatever it is."],
  retention: [retention, "Filters choose people by the event that starts their cohort. Returns count wherever they happen."],
  journey: [journey, "Filters choose which of this person's events are listed."],
};
const EXAMPLE = ["page_view", "cart.add", "/checkout", "purchase"];

export function explore({ config, toolbar }) {
  const tool = chosen("tool", TOOLS);
  const [show, meaning] = TOOLS[tool];
  const names = Object.fromEntries(Object.keys(TOOLS).map((name) => [name, words(name)]));
  // A tool's choices stay in the address. `by` is the open tool's, and another's waits under that tool's name.
  const address = (name) =>
    here({
      tool: name,
      rows: "",
      edit: "",
      ...(name !== tool && { by: get(`${name}_by`), [`${name}_by`]: "", [`${tool}_by`]: get("by") }),
      ...(name === "funnel" && config.demo && !get("step") && { step: EXAMPLE }),
    });
  const query = (path, parameters, { name = "explore", seconds = 30 } = {}) =>
    ask(name, path, { ...scope(), filter: getAll("filter"), ...parameters }, seconds);
  return [
    toolbar(h("div.tools", tabs("tool", names, tool, address), tool === "users" && compare())),
    filters(config.dimensions, meaning),
    show(query, config.dimensions),
  ];
}
