// All about one block: its counts, its code, its edges, and its counterparts in the other graph.
import { tagsOf, titleOf, trips } from "./blocks.js";
import { linkTo, nameOf, overview, rows } from "./data.js";
import { button, facts, html } from "./dom.js";
import { brief, bytes, compact, exact } from "./format.js";

/** A callee's name, as a link if the table has it. */
export function calleeLink(callee, length) {
  const [title, text] = [nameOf(callee), brief(nameOf(callee), length)];
  return typeof callee === "number"
    ? html("a", { href: linkTo(rows[callee]), title }, text)
    : html("span", { title }, text);
}

/** Disassembly. Each line is a text, or a text and a callee. */
export function listing(lines, hasLinks) {
  const line = (entry) => {
    const [text, callee] = [entry].flat();
    const [, mnemonic, operands] = text.match(/^([^ ]*)(.*)$/s);
    const name = callee !== undefined && (hasLinks ? calleeLink(callee, 36) : brief(nameOf(callee)));
    return html("div", {}, html("span", { class: "mnemonic" }, mnemonic), operands, name);
  };
  return html("div", { class: "listing" }, lines.map(line));
}

export function tags(node) {
  return html(
    "div",
    { class: "tags" },
    tagsOf(node).map(([style, text]) => html("span", { class: style }, text)),
  );
}

export function inspect(node, choose) {
  const goTo = (other, text = titleOf(other)) => button(text, () => choose(other), { class: "link" });
  const nodeList = (label, nodes) => nodes.length > 0 && [label, [...new Set(nodes)].map((it) => [goTo(it), " "])];
  const edgeTable = (title, edges, end) => {
    const isMeasured = edges.some((edge) => edge.measured !== null);
    const cells = (tag, first, inferred, measured) => {
      const numbers = [isMeasured && measured, inferred].filter(Boolean);
      return html(
        "tr",
        {},
        html(tag, {}, first),
        numbers.map((it) => html(tag, { class: "number" }, it)),
      );
    };
    const line = (edge) =>
      cells("td", goTo(edge[end]), exact(edge.count), edge.measured === null ? "–" : exact(edge.measured));
    return edges.length > 0 && html("table", {}, cells("th", title, "Inferred", "Measured"), edges.map(line));
  };
  const { loop, graph, measured, origin, callee } = node;
  const isCopy = graph.side === "after";
  const entered = loop?.header.count > 0 && `, ${compact(trips(loop))} trips`;
  return [
    html("h3", { tabindex: -1 }, titleOf(node)),
    tags(node),
    facts([
      measured !== undefined && [overview.measured === "samples" ? "Samples" : "Measured", exact(measured)],
      ["Inferred", exact(node.count)],
      node.size && ["Size", bytes(node.size)],
      loop && ["Loop", [goTo(loop.header, `loop ${loop.number}`), `, depth ${loop.depth}`, entered]],
      callee !== undefined && [node.size ? "Inlined from" : "Leads to", calleeLink(callee)],
      nodeList(callee !== undefined && node.size ? "Called in" : "Original", isCopy && origin ? [origin] : []),
      nodeList("Tails", node.tails?.filter(Boolean) ?? []),
      nodeList("Copy", node.copies),
      nodeList("Duplicated into", node.duplicates),
    ]),
    node.code.length > 0 && listing(node.code, true),
    edgeTable("To", node.out, "to"),
    edgeTable("From", node.arrivals, "from"),
  ];
}
