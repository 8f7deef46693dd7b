// The heat map: all code in rows of cells, as it is and as it will be.
import { hottestIn } from "./blocks.js";
import { graphsOf, overview, rows } from "./data.js";
import { html, legend, note, onKeys, pathsByHeat, pointIn, svg } from "./dom.js";
import { bytes, hex, percent } from "./format.js";
import { goTo } from "./place.js";

/** A cell is one level hotter for each of these shares of the executed bytes that it reaches. */
const CELL_SHARES = [0, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2];

/** Opens the hottest block of a cell. In the output, the jump at an old entry stands for the entry of the copy. */
async function openCell({ row, address }, wanted) {
  const graphs = row.isDrawn ? await graphsOf(row) : {};
  const side = graphs[wanted] ? wanted : "before";
  const node =
    graphs[side] && (hottestIn(graphs[side], address, address + overview.heat.cell_size) ?? graphs[side].nodes[0]);
  goTo({ function: hex(row.address), side, block: node && hex(node.address) });
}

function heatMap(side, title) {
  const { cells, old_cells: oldCells, new_cells: newCells } = overview.heat;
  const columns = 16 * Math.max(3, Math.round(Math.sqrt(2.2 * (oldCells + newCells)) / 16));
  const labelHeight = columns / 28;
  const newTop = Math.ceil(oldCells / columns) + labelHeight;
  const height = newTop + Math.ceil(newCells / columns);
  const cellAt = (position) => {
    const [index, top] = position < oldCells ? [position, 0] : [position - oldCells, newTop];
    return { x: index % columns, y: top + Math.floor(index / columns), heat: 0 };
  };
  const all = Array.from({ length: oldCells + (side === "after" ? newCells : 0) }, (_, position) => cellAt(position));
  const hot = cells[side].map(([position, address, share, rank]) => {
    const heat = CELL_SHARES.filter((least) => share >= least).length;
    return Object.assign(all[position], { address, share, row: rows[rank], heat });
  });

  const cursor = svg("rect", { class: "cursor", x: -9, width: 0.88, height: 0.88 });
  const caption = html("p", { class: "note readout", "aria-live": "polite" });
  let current = hot.reduce((a, b) => (b.share > a.share ? b : a), hot[0]);
  const point = (cell) => {
    if (!cell) return;
    current = cell;
    cursor.setAttribute("x", cell.x);
    cursor.setAttribute("y", cell.y);
    caption.textContent = `${hex(cell.address)}: ${percent(cell.share)}${cell.row ? `, most in ${cell.row.name}` : ""}`;
  };
  const nearest = (candidates, { x, y }) => {
    const distance = (cell) => Math.hypot(cell.x - x, cell.y - y);
    return candidates.reduce((a, b) => (distance(b) < distance(a) ? b : a), candidates[0]);
  };
  const step = (by) => () => point(hot[hot.indexOf(current) + by]);
  const leap = (by) => () => {
    const beyond = hot.filter((cell) => Math.sign(cell.y - current.y) === by);
    point(nearest(beyond, current));
  };
  const follow = (event) => {
    const { x, y } = pointIn(picture, event);
    point(nearest(hot, { x: x - 0.5, y: y - 0.5 }));
  };
  const open = () => current?.row && openCell(current, side);
  const picture = svg(
    "svg",
    {
      class: "cells",
      viewBox: `0 0 ${columns} ${height}`,
      tabindex: 0,
      role: "application",
      "aria-label": `Heat map: ${title}. Arrow keys move, and Enter opens the code.`,
      onpointermove: follow,
      onpointerdown: follow,
      onclick: open,
      onkeydown: onKeys({
        ArrowLeft: step(-1),
        ArrowRight: step(1),
        ArrowUp: leap(-1),
        ArrowDown: leap(1),
        Enter: open,
      }),
    },
    pathsByHeat(
      all,
      (cell) => cell.heat,
      ({ x, y }) => `M${x} ${y}h.88v.88h-.88z`,
    ),
    side === "after" && svg("text", { y: newTop - labelHeight / 4, "font-size": labelHeight * 0.58 }, "New code"),
    cursor,
  );
  point(current);
  return html("figure", {}, html("figcaption", { class: side }, title), picture, caption);
}

export function heatMaps() {
  const label = (least) => (least === 0 ? "ran" : `≥ ${Number((least * 100).toPrecision(1))}%`);
  const levels = CELL_SHARES.map((least, index) => [`heat-${index + 1}`, label(least)]);
  return [
    note(`Each cell is ${bytes(overview.heat.cell_size)} of code, coloured by its share of the executed bytes.`),
    html("div", { class: "pair" }, heatMap("before", "Before"), heatMap("after", "After")),
    legend([["heat-0", "not seen to run"], ...levels]),
  ];
}
