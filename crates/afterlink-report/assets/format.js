// Numbers and names as people read them.

const compactFormat = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const exactFormat = new Intl.NumberFormat("en");
const percentFormat = new Intl.NumberFormat("en", { style: "percent", maximumSignificantDigits: 3 });
const changeFormat = new Intl.NumberFormat("en", { style: "percent", signDisplay: "exceptZero" });

export const compact = (number) => compactFormat.format(number);
export const exact = (number) => exactFormat.format(number);
export const hex = (address) => `0x${address.toString(16)}`;
export const plural = (number, noun) => `${exact(number)} ${noun}${number === 1 ? "" : "s"}`;

/** Keeps "0%" and "100%" for when they are true. */
export function percent(share) {
  if (share > 0 && share < 1e-4) return "<0.01%";
  if (share > 0.999 && share < 1) return `${Math.floor(share * 1e4) / 100}%`;
  return share < 0.01 ? `${Number((share * 100).toFixed(2))}%` : percentFormat.format(share);
}

/** Keeps "−100%" for when nothing is left. */
export function change(before, after) {
  const ratio = after > 0 ? Math.max(after / before, 0.01) : 0;
  if (before === 0) return after > 0 ? "from 0" : "0%";
  return changeFormat.format(ratio - 1).replace("-", "−");
}

/** By how much something changed, with its sign. */
export function difference(before, after) {
  return `${["−", "", "+"][Math.sign(after - before) + 1]}${compact(Math.abs(after - before))}`;
}

export function bytes(size) {
  const power = Math.min(3, Math.floor(Math.log2(Math.max(size, 1)) / 10));
  const amount = size / 1024 ** power;
  return `${amount < 100 ? Number(amount.toPrecision(3)) : Math.round(amount)} ${["B", "KiB", "MiB", "GiB"][power]}`;
}

/** A name without its parameters and template arguments, cut from the left to fit in a line of code. */
export function brief(name, length = 30) {
  let short = name;
  for (let longer = ""; longer !== short; ) {
    longer = short;
    short = longer.replace(/(?<=\w)<[^<>]*>|\([^()]*\)( const)?(::)?/g, "");
  }
  short = short.trim() || name;
  return short.length > length ? `…${short.slice(1 - length)}` : short;
}
