// The funnel: its steps, how many took each, and the same for each value of a dimension.
import { ask } from "./api.js";
import { h } from "./dom.js";
import { count, duration, exact, percent } from "./format.js";
import { answer, card, caveat, form, notes, otherNotes, quiet, ranking, select } from "./parts.js";
import { get, getAll, here, scope } from "./state.js";

const WINDOWS = Object.entries({
  "30m": "30 minutes",
  "1h": "an hour",
  "24h": "a day",
  "7d": "7 days",
  "30d": "30 days",
});

export function funnel(query, dimensions) {
  const steps = getAll("step");
  const window = get("window") || "24h";
  const source = steps.length > 0 && query("funnel", { step: steps, window, by: get("by") });
  const options = h(
    "div.row",
    select(
      "window",
      "Window",
      WINDOWS.map(([value, text]) => [value, `Within ${text}`]),
      undefined,
      window,
    ),
    select("by", "Breakdown", [["", "No breakdown"], ...dimensions]),
  );
  const hint = quiet("Add the steps in order. Each is an event type or a /page.");
  return [
    card("Funnel", options, editor(steps), source ? answer(source, bars) : hint),
    source.data?.breakdown && card("Breakdown", null, answer(source, breakdown)),
    notes(otherNotes(source.data)),
  ];
}

function editor(steps) {
  // Suggestions come from the store. Without it, steps can still be typed.
  const common = (by) =>
    ask(`steps ${by}`, "breakdown", { ...scope(), by, limit: 30 }, 60).data?.breakdown.map((row) => row.value) ?? [];
  const [types, pages] = [common("event_type"), common("page").filter((page) => page.startsWith("/"))];
  const chip = (step, at) =>
    h(
      "a.chip",
      { href: here({ step: steps.toSpliced(at, 1) }), title: "Remove this step" },
      h("span", `${at + 1}. `, h("b", step)),
    );
  const add = (fields, element) => {
    element.reset();
    return { step: [...steps, fields.get("step").trim()] };
  };
  const offers = types.filter((type) => !steps.includes(type)).slice(0, 6);
  return [
    h(
      "div.filters",
      steps.map(chip),
      form(
        add,
        h("input", {
          name: "step",
          list: "steps",
          required: true,
          placeholder: "event or /page",
          "aria-label": "Next step",
        }),
        h(
          "datalist",
          { id: "steps" },
          [...types, ...pages].map((value) => h("option", { value })),
        ),
        h("button", "Add step"),
      ),
    ),
    h(
      "p.offers",
      offers.map((type) => h("a", { key: type, href: here({ step: [...steps, type] }) }, `+ ${type}`)),
    ),
  ];
}

function bars(data) {
  const { steps } = data;
  const bar = (step, at) =>
    h(
      "li",
      h("p", h("b", step.step), h("span", h("b", exact(step.users)), ` · ${percent(step.rate)}`)),
      h("div.track", { style: `--share: ${step.rate ?? 0}; --before: ${steps[at - 1]?.rate ?? 0}` }),
      at > 0 &&
        step.users > 0 &&
        h("small", `${percent(step.step_rate)} of the step before, a median of ${duration(step.median_seconds)} later`),
    );
  return [h("ol.funnel", steps.map(bar)), caveat(data)];
}

function breakdown(data) {
  const columns = [
    ["Began", (row) => row.steps[0].users, count],
    ["Finished", (row) => row.steps.at(-1).users, count],
    ["Rate", (row) => row.steps.at(-1).rate, percent],
  ];
  return ranking(get("by") || "value", data.breakdown, columns);
}
