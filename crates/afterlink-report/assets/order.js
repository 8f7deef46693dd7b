// The old and the new order of a function's blocks: two strips on one scale, with a ribbon for each block that ran.
import { html, pathsByHeat, pointIn, refill, svg } from "./dom.js";
import { bytes } from "./format.js";

const STRIP = { width: 1000, height: 18, tops: { before: 0, after: 82 } };

/** `choose` is called with the node that the user picks. `mark` shows where a node lies in both orders. */
export function orderView({ before, after }, choose) {
  const [old, copy] = [before, after].map((graph) => graph?.nodes.filter((node) => node.size) ?? []);
  const sizeOf = (nodes) => nodes.reduce((sum, node) => sum + node.size, 0);
  const scale = STRIP.width / Math.max(sizeOf(old), sizeOf(copy));
  const spans = new Map();
  for (const nodes of [old, copy]) {
    let left = 0;
    for (const node of nodes) {
      spans.set(node, { left, width: node.size * scale, top: STRIP.tops[node.graph.side] });
      left += node.size * scale;
    }
  }
  const bar = (node, top = spans.get(node).top, height = STRIP.height) => {
    const { left, width } = spans.get(node);
    const inked = Math.max(width - 1, width * 0.8, node.count > 0 ? 0.6 : 0);
    return `M${left} ${top}h${inked}v${height}h${-inked}z`;
  };
  const ribbon = ([from, to]) => {
    const [upper, lower] = [spans.get(from), spans.get(to)];
    const width = Math.max(0.5, Math.min(upper.width, lower.width) - 1);
    const [top, bottom] = [STRIP.height, lower.top];
    const middle = (top + bottom) / 2;
    const down = `C${upper.left} ${middle} ${lower.left} ${middle} ${lower.left} ${bottom}`;
    const up = `C${lower.left + width} ${middle} ${upper.left + width} ${middle} ${upper.left + width} ${top}`;
    return `M${upper.left} ${top}${down}h${width}${up}z`;
  };
  const copied = old.flatMap((from) => from.copies.map((to) => [from, to]));
  const duplicated = old.flatMap((from) => from.duplicates.map((to) => [from, to]));
  const underline = (style, nodes, drop) => {
    const top = STRIP.tops.after + STRIP.height + drop;
    return svg("path", { class: style, d: nodes.map((node) => bar(node, top, 3)).join("") });
  };

  const marks = svg("g", { class: "marks" });
  const pick = (event) => {
    const { x, y } = pointIn(picture, event);
    const nodes = after && y > (STRIP.height + STRIP.tops.after) / 2 ? copy : old;
    choose(nodes.findLast((node) => spans.get(node).left <= x) ?? nodes[0]);
  };
  const height = after ? STRIP.tops.after + STRIP.height + 9 : STRIP.height;
  const picture = svg(
    "svg",
    {
      viewBox: `0 0 ${STRIP.width} ${height}`,
      height,
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": "The order of the blocks. In the graph, the left and right keys follow it.",
      onclick: pick,
    },
    svg(
      "g",
      { class: "ribbons" },
      pathsByHeat(
        copied.filter(([, to]) => to.count > 0),
        ([, to]) => to.heat,
        ribbon,
      ),
    ),
    svg("path", { class: "ribbons tail", d: duplicated.map(ribbon).join("") }),
    pathsByHeat(
      [...spans.keys()],
      (node) => node.heat,
      (node) => bar(node),
    ),
    underline(
      "inlined",
      copy.filter((node) => node.callee !== undefined),
      2,
    ),
    underline(
      "tail",
      copy.filter((node) => node.tails),
      6,
    ),
    marks,
  );
  const mark = (node) => {
    const ties = [...copied, ...duplicated].filter((ends) => ends.includes(node));
    const nodes = [node, ...ties.flat()].filter((it) => spans.has(it));
    refill(marks, svg("path", { d: [...ties.map(ribbon), ...nodes.map((it) => bar(it))].join("") }));
  };
  const label = (title, nodes) => html("span", {}, title, html("small", {}, bytes(sizeOf(nodes))));
  const labels = html("div", {}, label("Old order", old), after && label("New order", copy));
  return { element: html("div", { class: "order" }, labels, picture), mark };
}
