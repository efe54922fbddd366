// One line over time, with the period before behind it. The arrow keys read it point by point.
import { draw, h } from "./dom.js";
import { time } from "./format.js";

const TICK_STEPS = {
  second: [6, 12],
  minute: [5, 10, 15, 30, 60, 120, 180, 360, 720, 1440],
  hour: [1, 2, 3, 6, 12, 24],
};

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
      const axis = {
        stroke: colour("muted"),
        font: `12px ${getComputedStyle(this).fontFamily}`,
        ticks: { show: false },
      };
      const points = { show: (plot) => plot.data[0].length === 1, size: 8 };
      const line = { stroke: colour("accent"), width: 2, points };
      return {
        width: this.clientWidth,
        height: this.clientHeight,
        padding: [12, 20, 0, 0],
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
          { ...axis, size: 32, grid: { show: false }, splits: () => this.#ticks(), values: (_, at) => this.#names(at) },
          {
            ...axis,
            size: 52,
            space: 36,
            grid: { stroke: colour("line"), width: 1 },
            values: (_, ticks) => ticks.map((tick) => (this.#line.whole && tick % 1 ? "" : this.#line.show(tick))),
          },
        ],
        hooks: { setCursor: [(plot) => this.#explain(plot.cursor)] },
      };
    }

    /** Ticks fall on round times of the numbers' own clock. */
    #ticks() {
      const { series, every } = this.#line;
      const least = series.length / Math.max(Math.floor((this.clientWidth - 80) / 70), 1);
      const step = TICK_STEPS[every]?.find((size) => size >= least) ?? TICK_STEPS[every]?.at(-1) ?? 1;
      const unit = { second: 10, minute: 60, hour: 3600, day: 1 }[every];
      const sinceMidnight = ({ start }) => Date.parse(`1970-01-01${start.slice(10, 19)}Z`) / 1000;
      const round = [...series.keys()].filter((at) => sinceMidnight(series[at]) % (step * unit) === 0);
      return round.filter((_, at) => at % Math.ceil(least / step) === 0);
    }

    #names(ticks) {
      const { series, every } = this.#line;
      return ticks.map((at) => {
        const { start } = series[at];
        if (every === "day") return time(start, series.length > 366 ? "year" : "date");
        return time(start, every !== "second" && start.includes("T00:00") ? "date" : "clock");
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
