// The drawn control-flow graph. Of a large function it shows the hottest blocks, and those around the chosen one.
import { isInLoop, tagsOf, titleOf } from "./blocks.js";
import { html, onKeys, refill, svg } from "./dom.js";
import { compact, percent } from "./format.js";
import { listing, tags } from "./inspector.js";
import { layOut } from "./layout.js";

/** A longer block shows its first and last lines. The inspector has all. */
const BOX_LINES = 9;
const NEIGHBOURS = 3;
/** A way through hidden blocks is drawn if it takes this share of its source's runs. */
const BYPASS_SHARE = 0.02;

function visibleNodes({ nodes }, limit, chosen) {
  if (nodes.length <= limit) return nodes;
  const hottest = nodes.filter((node) => node.count > 0 && node.id > 0).sort((a, b) => b.count - a.count);
  const shown = new Set([nodes[0], ...hottest.slice(0, limit - 1)]);
  if (!shown.has(chosen)) {
    const around = [...chosen.arrivals.slice(0, NEIGHBOURS), ...chosen.out.slice(0, NEIGHBOURS)];
    for (const { from, to } of around) shown.add(from).add(to);
  }
  return [...shown.add(chosen)];
}

/** The first box on the hottest way on from `start`. */
function nextBox(start, boxes) {
  const [pending, seen] = [[start], new Set()];
  for (let node = pending.pop(); node; node = pending.pop()) {
    if (boxes.has(node)) return boxes.get(node);
    if (seen.has(node)) continue;
    seen.add(node);
    for (const edge of node.out.toReversed()) if (edge.count > 0) pending.push(edge.to);
  }
  return undefined;
}

function edgesFrom(from, boxes) {
  const edges = new Map();
  for (const { to: node, count } of from.node.out) {
    const isBypass = !boxes.has(node);
    const to = isBypass ? count > from.node.count * BYPASS_SHARE && nextBox(node, boxes) : boxes.get(node);
    if (!to) continue;
    const edge = edges.get(to) ?? { from, to, count: 0, isBypass };
    edge.count += count;
    edge.isBypass &&= isBypass;
    edge.weight = Math.min(1, edge.count / (node.graph.hottest || 1));
    edges.set(to, edge);
  }
  return [...edges.values()];
}

function drawEdge({ from, to, count, weight, isBack, isBypass, path, end }) {
  const closesLoop = isBack && to.node.loop && isInLoop(from.node, to.node.loop);
  const style = ["edge", closesLoop && "loop", isBypass && "bypass", count === 0 && "unused"].filter(Boolean);
  return svg(
    "g",
    { class: style.join(" ") },
    svg("path", { d: path, "stroke-width": 1 + 2.5 * Math.sqrt(weight) }),
    svg("path", { class: "arrow", d: `M${end.x - 4.5} ${end.y - 2}h9l-4.5 8z` }),
  );
}

function labelEdge({ from, count, start }) {
  if (from.node.out.length !== 2 || count === 0 || count >= from.node.count) return false;
  const share = count / from.node.count;
  const isLeft = start.x < from.x;
  const place = { x: start.x + (isLeft ? -5 : 5), y: start.y + 13, "text-anchor": isLeft ? "end" : "start" };
  return svg("text", place, percent(share));
}

function drawNode(node, hasCode) {
  const { code, measured } = node;
  const hidden = code.length - BOX_LINES + 1;
  const lines = hidden > 1 ? [...code.slice(0, 5), `…\u00a0${hidden}\u00a0more`, ...code.slice(5 + hidden)] : code;
  const differs = measured !== undefined && measured !== node.count;
  return html(
    "div",
    { class: `node heat-${node.heat}` },
    html(
      "div",
      { class: "title" },
      titleOf(node),
      html("b", {}, differs && html("small", {}, `${compact(measured)} seen, `), compact(node.count)),
    ),
    tagsOf(node).length > 0 && tags(node),
    hasCode && lines.length > 0 && listing(lines, false),
  );
}

/** Scrolls `element` as the mouse drags it. A drag does not end in a click. */
function panOnDrag(element) {
  let dragged = 0;
  element.addEventListener("pointerdown", () => {
    dragged = 0;
  });
  element.addEventListener("pointermove", ({ buttons, pointerType, movementX, movementY }) => {
    if (buttons !== 1 || pointerType !== "mouse") return;
    dragged += Math.hypot(movementX, movementY);
    element.scrollBy(-movementX, -movementY);
  });
  element.addEventListener("click", (event) => dragged > 4 && event.stopPropagation(), true);
}

/** `choose` is called with the node that the user picks, and must lead to `show`, which also takes the `limit`
 * on the number of blocks, and whether each `hasCode`. */
export function graphView(choose) {
  let [boxes, chosen, drawnAs, size, scale] = [new Map()];
  const sheet = html("div", { class: "sheet" });
  const frame = html("div", { class: "frame" }, sheet);

  const centre = () => {
    const { x, top, height } = boxes.get(chosen);
    const left = frame.offsetLeft + x * scale - element.clientWidth / 2;
    element.scrollTo(left, (top + height / 2) * scale - element.clientHeight / 2);
  };
  const rescale = (wanted) => {
    scale = Math.min(1.5, Math.max(0.05, wanted));
    sheet.style.scale = scale;
    frame.style.cssText = `width: ${size.width * scale}px; height: ${size.height * scale}px`;
    centre();
  };
  const draw = (detail) => {
    const box = (node) => [node, { node, element: drawNode(node, detail.hasCode) }];
    boxes = new Map(visibleNodes(chosen.graph, detail.limit, chosen).map(box));
    const all = [...boxes.values()];
    refill(
      sheet,
      all.map((it) => it.element),
    );
    for (const it of all) Object.assign(it, { width: it.element.offsetWidth, height: it.element.offsetHeight });
    const edges = all.flatMap((from) => edgesFrom(from, boxes)).sort((a, b) => a.count - b.count);
    size = layOut(all, edges);
    for (const it of all) {
      it.element.style.translate = `${Math.round(it.x - it.width / 2)}px ${it.top}px`;
      it.element.addEventListener("click", () => choose(it.node));
    }
    sheet.prepend(svg("svg", { ...size, "aria-hidden": true }, edges.map(drawEdge), edges.map(labelEdge)));
    drawnAs = detail;
    rescale(scale ?? Math.min(1, Math.max(0.8, element.clientWidth / size.width)));
  };
  const show = (node, detail) => {
    chosen = node;
    if (!boxes.has(node) || detail.limit !== drawnAs.limit || detail.hasCode !== drawnAs.hasCode) draw(detail);
    for (const box of boxes.values()) {
      box.element.classList.toggle("chosen", box.node === node);
      box.element.classList.toggle("in-loop", Boolean(node.loop) && isInLoop(box.node, node.loop));
    }
    const [inner, outer] = [boxes.get(node).element, element].map((it) => it.getBoundingClientRect());
    if (
      ["top", "left"].some((it) => inner[it] < outer[it]) ||
      ["bottom", "right"].some((it) => inner[it] > outer[it])
    ) {
      centre();
    }
    return boxes.size;
  };

  const zoom = (factor) => () => rescale(scale * factor);
  const fit = () => rescale(Math.min(1, element.clientWidth / size.width, element.clientHeight / size.height));
  const go = (pick) => () => choose(pick() ?? chosen);
  const other = (nodes) => nodes.find((node) => node !== chosen);
  const element = html(
    "div",
    {
      class: "graph",
      tabindex: 0,
      role: "application",
      "aria-label": "Control-flow graph",
      "aria-describedby": "graph-keys",
      onkeydown: onKeys({
        ArrowDown: go(() => other(chosen.out.map((edge) => edge.to))),
        ArrowUp: go(() => other(chosen.arrivals.map((edge) => edge.from))),
        ArrowLeft: go(() => chosen.graph.nodes[chosen.id - 1]),
        ArrowRight: go(() => chosen.graph.nodes[chosen.id + 1]),
        Home: go(() => chosen.graph.nodes[0]),
        "+": zoom(1.25),
        "-": zoom(0.8),
        0: fit,
      }),
    },
    frame,
  );
  panOnDrag(element);
  return { element, show, zoom, fit };
}
