// The report's data. Its fields are described where they are written, in `src/page`.
import { hex } from "./format.js";

async function unpack(packed) {
  const deflated = atob(packed);
  const octets = new Uint8Array(deflated.length);
  for (let index = 0; index < octets.length; index++) octets[index] = deflated.charCodeAt(index);
  return await new Response(new Response(octets).body.pipeThrough(new DecompressionStream("deflate-raw"))).json();
}

function packedLines(id) {
  return document.getElementById(id).textContent.split("\n");
}

const packedGraphs = packedLines("packed-graphs");

export const overview = await unpack(packedLines("packed-overview")[0]);

/** The functions, by rank: hottest first. One with no symbol goes by its address. */
export const rows = (await Promise.all(packedLines("packed-rows").map(unpack))).flat();
rows.forEach((row, rank) => {
  row.rank = rank;
  row.name ||= hex(row.address);
  row.share = row.executed / Math.max(overview.forecast.instructions, 1);
  row.isDrawn = Boolean(packedGraphs[rank]);
});

let unlistedRows;

/** The functions that the table lacks. */
export async function unlisted() {
  unlistedRows ??= unpack(packedLines("packed-unlisted")[0]);
  const all = await unlistedRows;
  for (const row of all) row.name ||= hex(row.address);
  return all;
}

export function graphsOf(row) {
  return unpack(packedGraphs[row.rank]);
}

/** The link that opens a function. */
export function linkTo(row) {
  return `#${hex(row.address)}`;
}

/** A callee is a rank, or else a name. */
export function nameOf(callee) {
  return typeof callee === "number" ? rows[callee].name : callee;
}

/** Why a function has no copy. */
export function whyUnmoved(row) {
  const pin = overview.pins.find(({ code }) => code === row.pin);
  if (pin) return `Pinned (${pin.code}): ${pin.reason}`;
  return "Not moved: it runs too little for its size";
}
