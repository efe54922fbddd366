// One line over time, with the period before behind it. The arrow keys read it point by point.
import { draw, h } from "./dom.js";
import { isThisYear, time } from "./format.js";

const LABEL_GAP = 28;
const RIGHT_PADDING = 24;
const TICK_MINUTES = [1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720];
const ruler = document.createElement("canvas").getContext("2d");

function widest(font, texts) {
  ruler.font = font;
  return Math.max(0, ...texts.map((text) => ruler.measureText(text).width));
}

/** Ever sparser choices of points to label, down to one point or none. */
function* roundTimes({ series, every }) {
  const where = (isRound) => [...series.keys()].filter((at) => isRound(series[at].start));
  const minutes = (start) => Date.parse(`1970-01-01${start.slice(10, 19)}Z`) / 60_000;
  if (every !== "day") for (const step of TICK_MINUTES) yield where((start) => minutes(start) % step === 0);
  const isLong = every === "day" && series.length > 100;
  const days = where((start) => (isLong ? start.includes("-01T") : every === "day" || minutes(start) === 0));
  for (let step = 1; ; step++) yield days.filter((_, at) => at % step === 0);
}

/** `line` has `name`, `every`, `series`, `before`, `unfinished`, `value(row)`, `show(number)` and `exact(number)`. */
export const chart = (line) =>
  h("line-chart", {
    ".line": line,
    tabindex: 0,
    role: "group",
    "aria-label": `${line.name}. Arrow keys read the chart.`,
  });

customElements.define(
  "line-chart",
  class extends HTMLElement {
    #line;
    #plot;
    #painted;
    #font;
    #tip = Object.assign(document.createElement("div"), { className: "tip", ariaLive: "polite" });
    #sizes = new ResizeObserver(() => this.#plot.setSize({ width: this.clientWidth, height: this.clientHeight }));

    set line(line) {
      this.#line = line;
      if (this.#plot) this.#paint();
    }

    connectedCallback() {
      this.#plot = new uPlot(this.#options(), [[], [], [], []], this);
      this.#painted = null;
      this.append(this.#tip);
      this.#sizes.observe(this);
      this.onkeydown = (event) => this.#move(event);
      this.onblur = () => this.#plot.setCursor({ left: -10, top: -10 });
      this.#paint();
    }

    disconnectedCallback() {
      this.#sizes.disconnect();
      this.#plot.destroy();
    }

    // Points are evenly spaced by their index, so a repeated hour is simply two of them.
    #paint() {
      const { name, series, before = [], unfinished, value } = this.#line;
      const values = series.map(value);
      const last = unfinished && values.length > 1 ? values.length - 1 : Infinity;
      const data = [
        series.map((_, at) => at),
        series.map((_, at) => (before[at] ? value(before[at]) : null)),
        values.map((each, at) => (at < last ? each : null)),
        values.map((each, at) => (at >= last - 1 ? each : null)),
      ];
      const picture = JSON.stringify([name, series[0]?.start, data, document.documentElement.dataset.theme]);
      if (picture !== this.#painted) this.#plot.setData(data);
      this.#painted = picture;
    }

    #options() {
      const colour = (name) => () => getComputedStyle(this).getPropertyValue(`--${name}`);
      this.#font = `12px ${getComputedStyle(this).fontFamily}`;
      const axis = { stroke: colour("muted"), font: this.#font, ticks: { show: false } };
      const points = { show: (plot) => plot.data[0].length === 1, size: 8 };
      const line = { stroke: colour("accent"), width: 2, points };
      return {
        width: this.clientWidth,
        height: this.clientHeight,
        padding: [12, RIGHT_PADDING, 0, 0],
        legend: { show: false },
        cursor: { y: false, drag: { x: false, y: false }, points: { size: 8 } },
        scales: {
          x: { time: false, range: (_, least, most) => (most > least ? [least, most] : [-1, 1]) },
          y: { range: (_, least, most) => [Math.min(least, 0), most > 0 ? most * 1.08 : 1] },
        },
        series: [
          {},
          { stroke: colour("before"), width: 1.5, points },
          { ...line, fill: colour("wash") },
          { ...line, fill: colour("wash"), dash: [4, 5] },
        ],
        axes: [
          {
            ...axis,
            size: 32,
            grid: { show: false },
            splits: (plot) => this.#ticks(plot),
            values: (_, ticks) => this.#names(ticks),
          },
          {
            ...axis,
            size: (_, labels) => Math.max(widest(this.#font, labels ?? []) + 18, 44),
            space: 36,
            grid: { stroke: colour("line"), width: 1 },
            values: (_, ticks) => ticks.map((tick) => (this.#line.whole && tick % 1 ? "" : this.#line.show(tick))),
          },
        ],
        hooks: { setCursor: [(plot) => this.#explain(plot.cursor)] },
      };
    }

    /** Ticks fall on round times of the numbers' own clock, as close as their labels allow. */
    #ticks(plot) {
      const { series } = this.#line;
      const gap = Math.max(plot.bbox.width / devicePixelRatio, 1) / Math.max(series.length - 1, 1);
      for (const ticks of roundTimes(this.#line)) {
        const closest = Math.min(...ticks.slice(1).map((at, n) => at - ticks[n])) * gap;
        if (closest < LABEL_GAP) continue;
        const width = widest(this.#font, this.#names(ticks));
        // A label is centred on its point, and the last must not run over the edge.
        const fits = (at) => (series.length - 1 - at) * gap + RIGHT_PADDING >= width / 2 || series.length === 1;
        if (closest >= width + LABEL_GAP) return ticks.filter(fits);
      }
    }

    #names(ticks) {
      const { series, every } = this.#line;
      const isMonthly = series.length > 62 && ticks.every((at) => series[at].start.includes("-01T"));
      const date = series.every(({ start }) => isThisYear(start)) ? "date" : "year";
      return ticks.map((at) => {
        const { start } = series[at];
        if (every === "day") return time(start, isMonthly ? "month" : date);
        return time(start, every !== "second" && start.includes("T00:00") ? date : "clock");
      });
    }

    #explain({ idx, left }) {
      const { name, series, before = [], every, unfinished, value, show, exact = show } = this.#line;
      const style = { day: "day", second: "second" }[every] ?? "moment";
      const row = (kind, point, remark = "") =>
        point && h(`p.${kind}`, h("span", time(point.start, style), remark), h("b", exact(value(point))));
      const current = row("now", series[idx], unfinished && idx === series.length - 1 ? ", so far" : "");
      draw(this.#tip, current ? [h("h3", name), current, row("before", before[idx])].filter(Boolean) : []);
      const isLeft = left < this.clientWidth / 2;
      const room = this.clientWidth - this.#tip.offsetWidth;
      this.#tip.style.left = `${Math.max(Math.min(isLeft ? left + 68 : left + 36 - this.#tip.offsetWidth, room), 0)}px`;
    }

    #move(event) {
      const last = this.#line.series.length - 1;
      const at = this.#plot.cursor.idx ?? last + 1;
      const next = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: last }[event.key];
      if (next === undefined) return;
      event.preventDefault();
      this.#plot.setCursor({ left: this.#plot.valToPos(Math.max(Math.min(next, last), 0), "x"), top: 0 });
    }
  },
);
