// A rounded figure, which gives the exact one on hover, on focus and to a touch.
import { h } from "./dom.js";
import { count, exact, exactMoney, money } from "./format.js";

/** Plain text where nothing was rounded away. */
export const rounded = (text, whole) =>
  text === whole ? text : h("rounded-figure", { ".textContent": text, exact: whole, "aria-description": whole });

export const roundedCount = (value) => rounded(count(value), exact(value));
export const roundedMoney = (value, currency) => rounded(money(value, currency), exactMoney(value, currency));

const CONTROL = "a, button, summary";
// There is one, outside the page, so that no table that scrolls can clip it.
const tip = Object.assign(document.createElement("div"), { className: "exact", role: "tooltip", hidden: true });
document.body.append(tip);
let shown;

function show(figure) {
  shown = figure?.isConnected ? figure : null;
  tip.hidden = !shown;
  if (!shown) return;
  tip.textContent = shown.getAttribute("exact");
  const { left, top, width } = shown.getBoundingClientRect();
  const room = document.documentElement.clientWidth - tip.offsetWidth - 4;
  tip.style.left = `${Math.max(Math.min(left + (width - tip.offsetWidth) / 2, room), 4)}px`;
  tip.style.top = `${top - tip.offsetHeight - 4}px`;
}

/** A figure within a link answers for all of that link. */
const figureAt = (target) =>
  target?.closest?.("rounded-figure") ?? target?.closest?.(CONTROL)?.querySelector("rounded-figure");

for (const type of ["pointerover", "focusin"]) addEventListener(type, ({ target }) => show(figureAt(target)));
addEventListener("focusout", ({ target }) => figureAt(target) === shown && show(null));
addEventListener("keydown", ({ key }) => key === "Escape" && show(null));
addEventListener("scroll", () => show(shown), true);

customElements.define(
  "rounded-figure",
  class extends HTMLElement {
    static observedAttributes = ["exact"];

    connectedCallback() {
      if (!this.closest(CONTROL)) this.tabIndex = 0;
    }

    attributeChangedCallback() {
      if (shown === this) show(this);
    }

    disconnectedCallback() {
      this.attributeChangedCallback();
    }
  },
);
