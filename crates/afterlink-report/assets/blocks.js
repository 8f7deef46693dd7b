// A function's two graphs, ready to be walked, and what its blocks are called.
import { nameOf } from "./data.js";
import { brief, hex } from "./format.js";

/** A block is one level hotter for each of these shares of the hottest one's count that it exceeds. */
const BLOCK_SHARES = [0, 0.0003, 0.003, 0.03, 0.2, 0.6];

function connect(graph, side) {
  const hottest = graph.nodes.reduce((most, node) => Math.max(most, node.count), 0);
  Object.assign(graph, { side, hottest });
  graph.nodes.forEach((node, id) => {
    const heat = BLOCK_SHARES.filter((share) => node.count > share * hottest).length;
    Object.assign(node, { id, graph, heat, arrivals: [], copies: [], duplicates: [], loop: graph.loops[node.loop] });
  });
  for (const from of graph.nodes) {
    from.out = from.out.map(([to, count, measured]) => ({ from, to: graph.nodes[to], count, measured }));
    from.out.sort((a, b) => b.count - a.count);
    for (const edge of from.out) edge.to.arrivals.push(edge);
  }
  for (const node of graph.nodes) node.arrivals.sort((a, b) => b.count - a.count);
  graph.loops.forEach((loop, id) => {
    Object.assign(loop, { number: id + 1, header: graph.nodes[loop.header], parent: graph.loops[loop.parent] });
  });
}

/** Replaces the numbers by which nodes name one another with the nodes themselves. */
export function link({ before, after }) {
  connect(before, "before");
  if (after) connect(after, "after");
  for (const node of after?.nodes ?? []) {
    node.origin = before.nodes[node.origin];
    node.tails = node.tails?.map((tail) => before.nodes[tail]);
    if (node.callee === undefined) node.origin?.copies.push(node);
    for (const tail of node.tails ?? []) tail?.duplicates.push(node);
  }
  return { before, after };
}

/** What the page's address calls a node. One without code has no address of its own. */
export function keyOf(node) {
  return node.size ? hex(node.address) : `node${node.id}`;
}

/** The hottest node of `graph` with code from `start` up to `end`. */
export function hottestIn(graph, start, end) {
  const inside = graph.nodes.filter(({ address, size }) => size && address < end && start < address + size);
  return inside.reduce((a, b) => (b.count > a.count ? b : a), inside[0]);
}

/** The node that has this key, or that holds this address. */
export function nodeAt(graph, key = "") {
  return key.startsWith("node") ? graph.nodes[Number(key.slice(4))] : hottestIn(graph, Number(key), Number(key) + 1);
}

export function isInLoop(node, loop) {
  let around = node.loop;
  while (around && around !== loop) around = around.parent;
  return around !== undefined;
}

/** How often a loop's header runs each time that it is entered from outside the loop. */
export function trips(loop) {
  const { arrivals, count } = loop.header;
  const repeats = arrivals.filter((edge) => isInLoop(edge.from, loop)).reduce((sum, edge) => sum + edge.count, 0);
  return count / Math.max(count - repeats, 1);
}

export function titleOf(node) {
  if (node.size) return hex(node.address);
  if (node.callee === undefined) return "jump table";
  return node.origin ? `original ${hex(node.address)}` : `to ${brief(nameOf(node.callee))}`;
}

/** What is special about a node, as pairs of a class and a text. */
export function tagsOf(node) {
  const { loop, tails, duplicates, callee } = node;
  return [
    node.id === 0 && ["entry", "entry"],
    loop?.header === node && ["loop", `${loop.irreducible ? "irreducible " : ""}loop ${loop.number}`],
    node.size && callee !== undefined && ["inlined", `inlined ${brief(nameOf(callee), 22)}`],
    tails && ["tail", `+ tail ${tails.map((tail) => (tail ? hex(tail.address) : "of a callee")).join(", ")}`],
    duplicates.length > 0 && ["tail", `tail, duplicated ×${duplicates.length}`],
    node.cold && ["cold", "cold part"],
  ].filter(Boolean);
}
