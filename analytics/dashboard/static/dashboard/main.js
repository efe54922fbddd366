// The frame around the views, drawn again whenever the URL or an answer changes.
import { ask, settle } from "./api.js";
import { draw, h } from "./dom.js";
import { explore } from "./explore.js";
import { between, labels } from "./format.js";
import { live } from "./live.js";
import { answer, chosen, select, tabs } from "./parts.js";
import { pipeline } from "./pipeline.js";
import { changed, elsewhere, get, go, here, isExactRange } from "./state.js";

const VIEWS = { live, explore, pipeline };
const NAMES = { live: "Live", explore: "Explore", pipeline: "Pipeline" };
const PERIODS = [
  ["30m", "Last 30 minutes"],
  ["today", "Today"],
  ["yesterday", "Yesterday"],
  ["7d", "Last 7 days"],
  ["30d", "Last 30 days"],
  ["90d", "Last 90 days"],
  ["365d", "Last 365 days"],
  ["all", "All time"],
  ["custom", "Choose days…"],
];

const darkness = matchMedia("(prefers-color-scheme: dark)");
const usualTheme = () => (darkness.matches ? "dark" : "light");
let theme = withStorage((storage) => storage.getItem("theme"));

/** Where the browser blocks site storage, the theme lasts as long as the page. */
function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}

function switchTheme() {
  const other = (theme ?? usualTheme()) === "dark" ? "light" : "dark";
  theme = other === usualTheme() ? null : other; // Switching back follows the system again.
  withStorage((storage) => (theme ? storage.setItem("theme", theme) : storage.removeItem("theme")));
  changed();
}

const isTime = (text) => /^[\d-]{10}T[\d:]{8}/.test(text) && Date.parse(text.slice(0, 19));

function toolbar(sites, timeZone, middle) {
  const today = new Date().toLocaleDateString("en-CA", { timeZone });
  const choose = (period) => ({
    period,
    every: "",
    from: period === "custom" && today,
    through: period === "custom" && today,
  });
  const day = (name, title) =>
    h("input", {
      type: "date",
      "aria-label": title,
      ".value": get(name),
      // A year that is still being typed is not yet a day.
      min: "1970-01-01",
      max: "2099-12-31",
      onchange: ({ target }) => target.value && target.validity.valid && go(here({ [name]: target.value, every: "" })),
    });
  const [from, through] = [get("from"), get("through")];
  const instants = isExactRange() && [from, through].every(isTime) && ["exact", between(from, through)];
  const period = instants ? "exact" : get("period") || "7d";
  return h(
    "div.toolbar",
    select("site", "Site", [["", "All sites"], ...sites.map((site) => [site, site])]),
    h("div.middle", middle),
    period === "custom" && h("div.row", { key: "days" }, day("from", "First day"), day("through", "Last day")),
    select("period", "Period", instants ? [...PERIODS, instants] : PERIODS, choose, period),
  );
}

function body(view, config) {
  for (const [name, label] of Object.entries(config.labels)) labels.set(name, label);
  const known = ask("sites", "sites", {}, 5).data ?? { sites: [], aggregates: [], timezone: config.timezone };
  try {
    return VIEWS[view]({ config, known, toolbar: (middle) => toolbar(known.sites, known.timezone, middle) });
  } catch (error) {
    // Or the last view would stay, and its numbers look current.
    reportError(error);
    return answer({ error: `The page failed to draw this view: ${error.message}`, status: 400 });
  }
}

// A question takes some typing, so Explore's tab leads back to the last one.
const left = {};

function render() {
  const view = chosen("view", VIEWS);
  if (view === "explore") left.explore = location.search;
  const config = ask("config", "config", {}, Infinity);
  document.documentElement.dataset.theme = theme ?? usualTheme();
  document.title = `${NAMES[view]} · clickstream`;
  draw(document.getElementById("page"), [
    h(
      "header.top",
      h("h1", h("img", { src: "static/icon.svg", alt: "" }), h("span", "clickstream")),
      tabs("view", NAMES, view, (name) => elsewhere({ view: name }, name === view ? "" : left[name])),
      config.data?.demo && h("a.button", { href: "shop", target: "_blank" }, "Shop"),
      h("button.theme", { "aria-label": "Switch between light and dark", onclick: switchTheme }),
    ),
    h("main", { key: view }, config.data ? body(view, config.data) : answer(config)),
  ]);
  settle();
}

addEventListener("change-of-state", render);
darkness.addEventListener("change", render);
render();
