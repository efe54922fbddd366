// Typing a step: an event type or a /page, with wildcards and conditions.
import { h } from "./dom.js";
import { partsOf } from "./filters.js";
import { form } from "./parts.js";
import { get, getAll, go, here } from "./state.js";
import { ownNames, suggesting, values } from "./suggestions.js";

export const stepHelp = () =>
  h(
    "p.key.help",
    "A step is an event or a /page. It can have a wildcard, as in ",
    h("code", "/products/*"),
    ", and conditions, as in ",
    h("code", "purchase where traits.plan=pro"),
    ".",
  );

/** What the text may go on to be. */
function completions(text, dimensions) {
  const [, start, condition] = text.match(/^(.*? where (?:.* and )?)(.*)$/s) ?? [];
  if (!start) {
    const pages = values("page", text.startsWith("/") ? text : "").filter((page) => page.startsWith("/"));
    const folders = Map.groupBy(pages, (page) => page.match(/^\/[^/]+\//)?.[0]);
    const wildcards = [...folders].filter(([folder, within]) => folder && within.length > 1).map(([folder]) => `${folder}*`);
    return [...values("event_type"), ...wildcards, ...pages];
  }
  const [name, operator, value] = partsOf(condition);
  const names = [...ownNames(), ...dimensions];
  if (!operator) return names.map((each) => `${start}${each}=`);
  return names.includes(name) ? values(name, value).map((each) => start + name + operator + each) : [];
}

const stepInput = (properties, dimensions) =>
  suggesting({ placeholder: "event or /page", ...properties }, (text) => completions(text, dimensions));

/** One step, which is the URL's value for `name`. */
export function stepField(name, title, dimensions, placeholder = "event or /page") {
  // A condition's name, once picked from the list, still needs its value.
  const onchange = ({ target }) => target.value.endsWith("=") || target.form.requestSubmit();
  return h(
    "div.step",
    form(
      (fields) => ({ [name]: fields.get(name), rows: "" }),
      stepInput({ name, placeholder, onchange, ".value": get(name), "aria-label": title, enterkeyhint: "go" }, dimensions),
    ),
    get(name) && h("a.remove", { href: here({ [name]: "" }), "aria-label": `Clear: ${title}` }, "×"),
  );
}

/** The same, with its title before it. */
export const namedStep = (name, title, ...rest) => h("div.field", h("span", title), stepField(name, title, ...rest));

/** The commonest event types, as links. */
export const offers = (address, prefix = "", taken = []) =>
  h(
    "p.offers",
    values("event_type")
      .filter((type) => !taken.includes(type))
      .slice(0, 6)
      .map((type) => h("a", { key: type, href: address(type) }, prefix + type)),
  );

/** Once the click has been followed and the page drawn. */
const focus = (selector) => setTimeout(() => document.querySelector(selector)?.focus());

/** The URL's steps in order. The one that `edit` counts to can be changed and moved. */
export function stepList(dimensions) {
  const steps = getAll("step");
  const edited = Number(get("edit")) - 1;
  const chip = (step, at) =>
    h(
      "li",
      { "aria-current": at === edited },
      h(
        "a",
        { href: here({ edit: at + 1 }), title: "Change or move this step", onclick: () => focus("[name=edited]") },
        `${at + 1}. `,
        h("b", step),
      ),
      h("a.remove", { href: here({ step: steps.toSpliced(at, 1), edit: "" }), "aria-label": `Remove step ${at + 1}` }, "×"),
    );
  const add = (fields, element) => {
    element.reset();
    return { step: [...steps, fields.get("step")] };
  };
  const adding = () =>
    h(
      "div.adding",
      form(add, stepInput({ name: "step", required: true, "aria-label": "Next step" }, dimensions), h("button", "Add step")),
      offers((type) => here({ step: [...steps, type] }), "+ ", steps),
    );
  return [
    steps.length > 0 && h("ol.steps", steps.map(chip)),
    edited in steps ? editor(steps, edited, dimensions) : adding(),
    (edited in steps || steps.length < 2) && stepHelp(),
  ];
}

function editor(steps, at, dimensions) {
  const save = (fields) => {
    focus(`.steps li:nth-child(${at + 1}) a`);
    return { step: steps.with(at, fields.get("edited")), edit: "" };
  };
  const move = (text, to) => {
    const onclick = () => to in steps && go(here({ step: steps.with(at, steps[to]).with(to, steps[at]), edit: to + 1 }));
    return h("button", { type: "button", "aria-disabled": String(!(to in steps)), onclick }, text);
  };
  const field = { name: "edited", key: steps[at], ".value": steps[at], required: true, "aria-label": `Step ${at + 1}` };
  return h(
    "div.editing",
    { key: "editing" },
    form(save, stepInput(field, dimensions), h("button", "Done")),
    h("div.row", move("Move earlier", at - 1), move("Move later", at + 1)),
  );
}
