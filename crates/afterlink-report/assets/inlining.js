// What was inlined where.
import { rows } from "./data.js";
import { html, note } from "./dom.js";
import { compact, exact, hex, plural } from "./format.js";
import { calleeLink } from "./inspector.js";
import { addressOf } from "./place.js";

const MAX_INLININGS = 10;

/** Each callee of each caller, with the calls that went, hottest first. */
const inlinings = rows
  .flatMap((caller) => (caller.inlined ?? []).map(([callee, calls, runs, at]) => ({ caller, callee, calls, runs, at })))
  .sort((a, b) => b.runs - a.runs);

function inliningTable(title, all) {
  const line = ({ caller, callee, calls, runs, at }) => {
    const href = addressOf({ function: hex(caller.address), side: "after", block: hex(at) });
    return html(
      "tr",
      {},
      html("td", { class: "wrap" }, calleeLink(callee, 48), " in ", calleeLink(caller.rank, 48)),
      html("td", { class: "number" }, html("a", { href }, plural(calls, "call"))),
      html("td", { class: "number" }, `${compact(runs)} runs`),
    );
  };
  const more = all.length - MAX_INLININGS;
  return (
    all.length > 0 && [
      html("h3", {}, title),
      html("table", { class: "inlinings" }, html("tbody", {}, all.slice(0, MAX_INLININGS).map(line))),
      more > 0 && note(`And ${exact(more)} more, which run less often.`),
    ]
  );
}

export function hottestInlinings() {
  return inliningTable("Inlined most often", inlinings);
}

export function inliningsOf(row) {
  const here = inlinings.filter(({ caller }) => caller === row);
  const elsewhere = inlinings.filter(({ callee }) => callee === row.rank);
  return [inliningTable("Inlined here", here), inliningTable("Inlined elsewhere", elsewhere)];
}
