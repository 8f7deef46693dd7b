// One function: what was done to it, its block order, and its graphs.
import { hottestIn, keyOf, link, nodeAt, trips } from "./blocks.js";
import { graphsOf, overview, rows, whyUnmoved } from "./data.js";
import { button, facts, html, legend, note, refill } from "./dom.js";
import { bytes, compact, exact, hex, percent, plural } from "./format.js";
import { graphView } from "./graph.js";
import { inliningsOf } from "./inlining.js";
import { calleeLink, inspect } from "./inspector.js";
import { orderView } from "./order.js";

const BLOCK_LIMITS = [30, 100, 300];
const MAX_LISTED = { loops: 100, twins: 8 };

function figures(row) {
  const { copy, taken, work, correction } = row;
  return facts([
    ["Address", hex(row.address)],
    ["Executed", row.executed ? percent(row.share) : "unseen"],
    row.executed > 0 && ["Calls", compact(row.calls)],
    ["Size", bytes(row.size)],
    copy && ["Copy", `${bytes(copy[0])}${copy[1] ? ` + ${bytes(copy[1])} cold` : ""}`],
    taken && ["Taken branches", taken.map(compact).join(" → ")],
    work && ["Instructions", work.map(compact).join(" → ")],
    correction !== undefined && ["Counts corrected", percent(correction)],
  ]);
}

function passesDone(row) {
  if (!row.copy) return [];
  const entry = ({ name, effect, unit }, index) => {
    const places = row.changes[index];
    return (
      places > 0 && html("li", {}, html("b", {}, name), effect, unit !== "function" && ` (${plural(places, unit)})`)
    );
  };
  const twins = row.keeper === undefined ? rows.filter((it) => it.keeper === row.rank) : [rows[row.keeper] ?? row];
  const named = twins.slice(0, MAX_LISTED.twins).map((twin, index) => [index > 0 && ", ", calleeLink(twin.rank, 60)]);
  return [
    html("ul", { class: "history" }, overview.passes.map(entry)),
    twins.length > 0 &&
      note(
        "It shares its copy with ",
        named,
        twins.length > named.length && ` and ${exact(twins.length - named.length)} more`,
        ". The copy's counts are those of all together.",
      ),
  ];
}

function graphKey() {
  const key = (name) => html("kbd", {}, name);
  return [
    legend([
      ["heat-0", "not seen to run"],
      ["heat-3", "rarely"],
      ["heat-6", "most often"],
      ["loop", "loop"],
      ["inlined", "inlined"],
      ["tail", "duplicated tail"],
      ["bypass", "by way of hidden blocks"],
    ]),
    html(
      "p",
      { class: "note", id: "graph-keys" },
      [key("↓"), key("↑"), " follow the hottest edge, ", key("←"), key("→"), " follow the block order, "],
      [key("Home"), " goes to the entry, ", key("+"), key("-"), key("0"), " zoom."],
    ),
  ];
}

/** Fills `section`, which must be in the document for blocks to be measured. It starts at `first`. */
function explore(section, graphs, first, onChoice) {
  let chosen;
  const choose = (node) => {
    const hadFocus = inspector.contains(document.activeElement);
    if (node.graph !== chosen?.graph) listLoops(node.graph);
    chosen = node;
    const shown = graph.show(node, { limit: Number(limit.value), hasCode: code.checked });
    status.textContent = `${exact(shown)} of ${plural(node.graph.nodes.length, "node")}`;
    for (const [side, tab] of Object.entries(tabs)) tab.setAttribute("aria-pressed", side === node.graph.side);
    loops.value = node.loop?.header === node ? node.id : "";
    order.mark(node);
    refill(inspector, inspect(node, choose));
    if (hadFocus) inspector.firstChild.focus({ preventScroll: true });
    onChoice({ side: node.graph.side, block: keyOf(node) });
  };
  const listLoops = ({ loops: all }) => {
    const hottest = all.toSorted((a, b) => b.header.count - a.header.count).slice(0, MAX_LISTED.loops);
    const option = (loop) => {
      const runs =
        loop.header.count > 0 ? `${compact(loop.header.count)} runs, ${compact(trips(loop))} trips` : "not seen to run";
      return html("option", { value: loop.header.id }, `Loop ${loop.number}: ${runs}`);
    };
    refill(loops, html("option", { value: "" }, plural(all.length, "loop")), hottest.map(option));
    loops.disabled = all.length === 0;
  };
  const tab = (side, label) => {
    const counterpart = () => (side === "before" ? chosen.origin : (chosen.copies[0] ?? chosen.duplicates[0]));
    const turn = () => chosen.graph.side !== side && choose(counterpart() ?? graphs[side].nodes[0]);
    return button(label, turn, { disabled: graphs[side] ? undefined : "" });
  };

  const [graph, order] = [graphView(choose), orderView(graphs, choose)];
  const inspector = html("aside", { class: "inspector", "aria-label": "The chosen block", "aria-live": "polite" });
  const tabs = { before: tab("before", "Before"), after: tab("after", "After") };
  const status = html("span", { class: "note" });
  const limit = html(
    "select",
    { "aria-label": "Blocks to draw", onchange: () => choose(chosen) },
    BLOCK_LIMITS.map((value) => html("option", { value }, `Hottest ${value} blocks`)),
  );
  const code = html("input", { type: "checkbox", checked: "", onchange: () => choose(chosen) });
  const goToLoop = () => loops.value && choose(chosen.graph.nodes[loops.value]);
  const loops = html("select", { "aria-label": "Go to a loop", onchange: goToLoop });
  const zoom = [
    button("−", graph.zoom(0.8), { "aria-label": "Zoom out" }),
    button("Fit", graph.fit),
    button("+", graph.zoom(1.25), { "aria-label": "Zoom in" }),
  ];
  const group = (buttons) => html("div", { class: "group" }, buttons);
  section.append(
    html(
      "div",
      { class: "toolbar" },
      group(Object.values(tabs)),
      limit,
      loops,
      html("label", {}, code, "Disassembly"),
      status,
      group(zoom),
    ),
    html("div", { class: "explorer" }, graph.element, inspector),
    ...graphKey(),
    order.element,
  );
  choose(first);
}

/** Shows the function of `row` in `section`, at `side` and `block` if they are given, unless the wish `isOutdated`.
 * `onChoice` hears of the side and the block that are shown, now and whenever the reader picks others. */
export async function showFunction(section, row, { side, block, onChoice, isOutdated }) {
  const graphs = row.isDrawn && link(await graphsOf(row));
  if (isOutdated()) return;
  const reason = !row.copy && html("p", { class: "unmoved" }, whyUnmoved(row));
  refill(section, html("h2", { tabindex: -1 }, row.name), figures(row), reason);
  if (graphs) {
    const graph = (side === "after" && graphs.after) || graphs.before;
    explore(section, graphs, nodeAt(graph, block) ?? hottestIn(graph, 0, Infinity), onChoice);
  } else {
    onChoice({});
    const flag = html("code", {}, `--draw ${hex(row.address)}`);
    const advice = note("This page has no room for its graphs. Write the report again with ", flag, " to get them.");
    section.append(row.executed > 0 ? advice : note("It has no counts, and so no graphs."));
  }
  section.append(html("div", { class: "done" }, passesDone(row), inliningsOf(row)));
}

/** Says in `section` that there is no function to show. */
export function showAbsence(section, reason) {
  refill(section, html("h2", { tabindex: -1 }, "No function to show"), html("p", { class: "unmoved" }, reason));
}
