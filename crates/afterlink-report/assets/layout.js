// Lays a directed graph out in layers, with control flowing down.
//
// An edge that passes a layer takes a *lane* in it, which is placed like a thin box. Edges with an end in
// common share their lanes, so an interpreter's hundred ways back to its dispatch are drawn as one.

const GAP = { box: 26, lane: 13, layer: 46, margin: 36 };
/** Boxes that would make a layer wider than this go to the next. */
const LAYER_WIDTH = 1100;
/** The edges of a box with more than this many share their lanes. Others share with those to the same box. */
const FAN = 3;
const SWEEPS = { sorting: 8, settling: 60 };

/** Marks the edges that close cycles, and orders the boxes so that all others lead forward, heaviest first. */
function forwardOrder(boxes) {
  const [open, finished] = [new Set(), new Set()];
  const visit = (box) => {
    open.add(box);
    for (const edge of box.edges.toSorted((a, b) => a.weight - b.weight)) {
      edge.isBack = open.has(edge.to);
      if (!edge.isBack && !finished.has(edge.to)) visit(edge.to);
    }
    open.delete(box);
    finished.add(box);
  };
  for (const box of boxes) if (!finished.has(box)) visit(box);
  return [...finished].reverse();
}

function assignLayers(boxes) {
  const layers = [];
  const isFull = (layer, box) => layer?.reduce((sum, it) => sum + it.width + GAP.box, box.width) > LAYER_WIDTH;
  for (const box of forwardOrder(boxes)) {
    while (isFull(layers[box.layer], box)) box.layer++;
    layers[box.layer] ??= [];
    layers[box.layer].push(box);
    for (const { to, isBack } of box.edges) if (!isBack) to.layer = Math.max(to.layer, box.layer + 1);
  }
  return layers;
}

/** Gives each edge its lanes, from the top down, and ties each item to its neighbours above and below. */
function addLanes(layers, edges) {
  for (const edge of edges) {
    const { from, to, isBack } = edge;
    const [owner, kind] = isBack ? [to, "back"] : from.edges.length > FAN ? [from, "out"] : [to, "in"];
    const [first, last] = isBack ? [to.layer, from.layer] : [from.layer + 1, to.layer - 1];
    edge.lanes = [];
    for (let layer = first; layer <= last; layer++) {
      const key = `${kind} ${layer}`;
      if (!owner.lanes.has(key)) {
        owner.lanes.set(key, { isLane: true, layer, width: 0, height: 0, x: 0, above: new Map(), below: new Map() });
        layers[layer].push(owner.lanes.get(key));
      }
      edge.lanes.push(owner.lanes.get(key));
    }
    const chain = isBack ? edge.lanes : [from, ...edge.lanes, to];
    chain.slice(1).forEach((lower, index) => {
      const upper = chain[index];
      const pull = Math.max(upper.below.get(lower) ?? 0, upper.isLane && lower.isLane ? 16 : 1 + 6 * edge.weight);
      upper.below.set(lower, pull);
      lower.above.set(upper, pull);
    });
    if (isBack) [edge.lanes[0].beside, edge.lanes.at(-1).beside] = [to, from];
  }
}

/** Where an item would like to be, given its `neighbours`, and how much. */
function aim(item, neighbours) {
  const pulls = neighbours.map(([other, pull]) => [other.x, pull]);
  if (item.beside) {
    const { x, width } = item.beside;
    pulls.push([x + (item.x < x ? -1 : 1) * (width / 2 + GAP.lane), 2]);
  }
  item.pull = pulls.reduce((sum, [, pull]) => sum + pull, 0.01);
  item.wish = pulls.reduce((sum, [x, pull]) => sum + x * pull, item.x * 0.01) / item.pull;
}

/** Puts items as near to their wishes as their order allows. Those that would overlap move as one group. */
function place(layer) {
  const groups = [];
  layer.forEach((item, index) => {
    const left = layer[index - 1];
    const gap = item.isLane || left?.isLane ? GAP.lane : GAP.box;
    item.offset = left ? left.offset + (left.width + item.width) / 2 + gap : 0;
    let group = { items: [item], shift: item.wish - item.offset, pull: item.pull };
    while (groups.at(-1)?.shift > group.shift) {
      const other = groups.pop();
      const pull = other.pull + group.pull;
      const shift = (other.shift * other.pull + group.shift * group.pull) / pull;
      group = { items: [...other.items, ...group.items], shift, pull };
    }
    groups.push(group);
  });
  for (const { items, shift } of groups) for (const item of items) item.x = item.offset + shift;
}

/** Sweeps down and up: first to find an order with few crossings, then to straighten the heavy edges. */
function arrange(layers) {
  for (let sweep = 0; sweep <= SWEEPS.sorting + SWEEPS.settling; sweep++) {
    const [isDown, isSorting] = [sweep % 2 === 0, sweep <= SWEEPS.sorting];
    for (const layer of isDown ? layers : layers.toReversed()) {
      for (const item of layer) {
        aim(item, isSorting ? [...(isDown ? item.above : item.below)] : [...item.above, ...item.below]);
      }
      if (isSorting) layer.sort((a, b) => a.wish - b.wish);
      place(layer);
    }
  }
}

/** Puts each run of an edge's lanes in one line, for as long as their neighbours leave a line free. */
function straighten(layers, { lanes }) {
  let [run, low, high] = [[], -Infinity, Infinity];
  const settle = () => {
    const mean = run.reduce((sum, lane) => sum + lane.x, 0) / run.length;
    for (const lane of run) lane.x = Math.min(high, Math.max(low, mean));
    [run, low, high] = [[], -Infinity, Infinity];
  };
  for (const lane of lanes) {
    const [left, right] = [-1, 1].map((side) => {
      const neighbour = layers[lane.layer][layers[lane.layer].indexOf(lane) + side];
      return neighbour ? neighbour.x - side * (neighbour.width / 2 + GAP.lane) : side * Infinity;
    });
    if (left > high || right < low) settle();
    [low, high] = [Math.max(low, left), Math.min(high, right)];
    run.push(lane);
  }
  settle();
}

/** Where on `box` an edge meets it, going to or coming from `other`. All that are `among` get their own place. */
function port(box, other, among) {
  const others = [...new Set(among)].sort((a, b) => a.x - b.x);
  const spacing = Math.min(56, box.width / (others.length + 1));
  return box.x + (others.indexOf(other) - (others.length - 1) / 2) * spacing;
}

const firstStop = ({ lanes, isBack, to }) => lanes.at(isBack ? -1 : 0) ?? to;
const lastStop = ({ lanes, isBack, from }) => lanes.at(isBack ? 0 : -1) ?? from;

function route(edge, edges) {
  const { from, to, lanes, isBack } = edge;
  const start = { x: port(from, firstStop(edge), from.edges.map(firstStop)), y: from.top + from.height };
  const end = { x: port(to, lastStop(edge), edges.filter((it) => it.to === to).map(lastStop)), y: to.top - 6 };
  let [x, y, heading] = [start.x, from.bottom, 1];
  let path = `M${x} ${start.y}V${y}`;
  const bend = (toX, toY, toHeading) => {
    const reach = GAP.layer * (toHeading === heading ? 0.5 : 0.7);
    path += `C${x} ${y + heading * reach} ${toX} ${toY - toHeading * reach} ${toX} ${toY}`;
    [x, y, heading] = [toX, toY, toHeading];
  };
  for (const lane of isBack ? lanes.toReversed() : lanes) {
    bend(lane.x, isBack ? lane.bottom : lane.top, isBack ? -1 : 1);
    y = isBack ? lane.top : lane.bottom;
    path += `V${y}`;
  }
  bend(end.x, end.y, 1);
  Object.assign(edge, { path, start, end });
}

/**
 * Gives each of `boxes`, which have a `width` and a `height`, its centre `x` and its `top`. Gives each of `edges`,
 * which have `from`, `to` and a `weight` from 0 to 1, its `path`, `start`, `end` and `isBack`. Returns the size.
 */
export function layOut(boxes, edges) {
  for (const box of boxes) {
    Object.assign(box, { layer: 0, x: 0, edges: [], lanes: new Map(), above: new Map(), below: new Map() });
  }
  for (const edge of edges) edge.from.edges.push(edge);
  const layers = assignLayers(boxes);
  addLanes(layers, edges);
  arrange(layers);
  const longestLast = edges.toSorted((a, b) => a.lanes.length - b.lanes.length);
  for (const edge of [...longestLast.toReversed(), ...longestLast]) straighten(layers, edge);

  const left = Math.min(...layers.map(([first]) => first.x - first.width / 2)) - GAP.margin;
  let [top, width] = [GAP.margin, 0];
  for (const layer of layers) {
    const bottom = top + Math.max(...layer.map((item) => item.height));
    for (const item of layer) Object.assign(item, { x: item.x - left, top, bottom });
    width = Math.max(width, layer.at(-1).x + layer.at(-1).width / 2 + GAP.margin);
    top = bottom + GAP.layer;
  }
  for (const edge of edges) route(edge, edges);
  return { width, height: top };
}
