// Working-set curves: how much of the executed code the hottest lines or pages hold.
import { overview } from "./data.js";
import { html, legend, note, onKeys, pointIn, svg } from "./dom.js";
import { bytes, compact, exact, percent, plural } from "./format.js";

const PLOT = { left: 44, right: 548, top: 10, bottom: 190 };

function workingSet(noun, { size, points, stops }) {
  const most = Math.max(2, ...Object.values(points).map((curve) => curve.at(-1)?.[0] ?? 0));
  const xOf = (granules) => PLOT.left + ((PLOT.right - PLOT.left) * Math.log(granules)) / Math.log(most);
  const yOf = (share) => PLOT.bottom - (PLOT.bottom - PLOT.top) * share;
  const trace = (curve) => [...curve, [most, 1]].map(([granules, share]) => `${xOf(granules)},${yOf(share)}`);
  const base = most > 100 ? 10 : 2;
  const ticks = Array.from({ length: Math.floor(Math.log(most) / Math.log(base)) + 1 }, (_, power) => base ** power);

  const marks = svg("g");
  const caption = html("p", { class: "note readout", "aria-live": "polite" });
  let current;
  const mark = (stop) => {
    if (!stop) return;
    current = stop;
    const [share, { before, after }] = stop;
    const dot = (side, granules) => svg("circle", { class: side, cx: xOf(granules || 1), cy: yOf(share), r: 4 });
    marks.replaceChildren(dot("before", before), dot("after", after));
    caption.textContent = `${percent(share)} is in ${plural(before, noun)} before (${bytes(before * size)}), and in ${exact(after)} after (${bytes(after * size)})`;
  };
  const picture = svg(
    "svg",
    {
      class: "plot",
      viewBox: "0 0 560 212",
      tabindex: 0,
      role: "application",
      "aria-label": `Working set in ${noun}s. The up and down keys choose a share.`,
      onpointermove: (event) => {
        const share = (PLOT.bottom - pointIn(picture, event).y) / (PLOT.bottom - PLOT.top);
        mark(stops.reduce((a, b) => (Math.abs(b[0] - share) < Math.abs(a[0] - share) ? b : a)));
      },
      onkeydown: onKeys({
        ArrowUp: () => mark(stops[stops.indexOf(current) + 1]),
        ArrowDown: () => mark(stops[stops.indexOf(current) - 1]),
      }),
    },
    [0, 0.25, 0.5, 0.75, 1].map((share) => [
      svg("path", { class: "grid", d: `M${PLOT.left} ${yOf(share)}H${PLOT.right}` }),
      svg("text", { x: PLOT.left - 8, y: yOf(share) + 4, "text-anchor": "end" }, percent(share)),
    ]),
    ticks.map((tick) => [
      svg("path", { class: "grid", d: `M${xOf(tick)} ${PLOT.top}V${PLOT.bottom}` }),
      svg("text", { x: xOf(tick), y: PLOT.bottom + 17, "text-anchor": "middle" }, compact(tick)),
    ]),
    svg("polygon", { class: "after", points: [...trace(points.before), ...trace(points.after).reverse()].join(" ") }),
    ["before", "after"].map((side) => svg("polyline", { class: side, points: trace(points[side]).join(" ") })),
    marks,
  );
  mark(stops.find(([share]) => share === overview.hot_share));
  return html("figure", {}, html("figcaption", {}, `In ${noun}s of ${bytes(size)}`), picture, caption);
}

export function workingSets() {
  return [
    note("The share of the executed bytes that the hottest lines or pages hold. Further left is better."),
    html("div", { class: "pair" }, workingSet("cache line", overview.lines), workingSet("page", overview.pages)),
    legend([
      ["before", "before"],
      ["after", "after"],
    ]),
  ];
}
