// Finds a function by its name or by an address, or tells why the page has none.
import { overview, rows, unlisted } from "./data.js";
import { brief, hex, plural } from "./format.js";

export const isAddress = (text) => /^0x[0-9a-f]+$/i.test(text);

/** FNV-1a, by which a row knows its mangled symbol. */
function symbolHash(text) {
  return new TextEncoder().encode(text).reduce((hash, byte) => Math.imul(hash ^ byte, 0x01000193), 0x811c9dc5) >>> 0;
}

const within = (ranges, address) => ranges.some(([start, size]) => start <= address && address < start + size);

/** The side on which the code of `row` holds `address`, if it does. */
export function sideHolding(row, address) {
  if (within(row.parts ?? [[row.address, row.size]], address)) return "before";
  return within(row.copy_parts ?? [], address) ? "after" : undefined;
}

/** The hottest of `functions` that has this address, or exactly this name, with or without its arguments. */
export function exactly(text, functions = rows) {
  if (isAddress(text)) return functions.find((row) => sideHolding(row, Number(text)));
  const hash = symbolHash(text);
  // A template's name starts with the type that it returns.
  const forms = (name) => [name.replace(/\([^()]*\)( const)?$/, ""), brief(name, Infinity)];
  const isBrieflyNamed = ({ name }) => forms(name).some((form) => ` ${form}`.endsWith(` ${text}`));
  const word = text.split("::").at(-1);
  return (
    functions.find((row) => row.name === text || row.symbol === hash) ??
    functions.find((row) => row.name.includes(word) && isBrieflyNamed(row))
  );
}

/** Says why no function in the table goes by `text`. With `isSearch`, a part of a name is enough. */
export async function whyMissing(text, isSearch) {
  const others = await unlisted();
  const isPart = (it) => it.name.toLowerCase().includes(text.toLowerCase());
  const other = exactly(text, others) ?? (isSearch ? others.find(isPart) : undefined);
  if (other) {
    const reason = other.is_cut ? "the table has no room for it" : "it was not seen to run, and is not pinned";
    return `${other.name} (${hex(other.address)}) is not listed: ${reason}.`;
  }
  if (isAddress(text)) return `There is no function at ${text} in ${overview.binary}.`;
  const nameless = others.filter((it) => it.name === hex(it.address)).length;
  const rest = ` The page has no names for ${plural(nameless, "function")} more, which were not seen to run, or hardly.`;
  return `There is no function ${isSearch ? "that matches" : "named"} “${text}”.${nameless > 0 ? rest : ""}`;
}
