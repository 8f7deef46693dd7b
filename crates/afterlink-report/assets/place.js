// The page's address, which always holds what is open: `#function=0x1234&side=after&block=0x5678&section=heat`.
// `#0x1234` and `#name` are short for the first part.

const KEYS = ["function", "side", "block", "section"];
/** Browsers refuse more than about 100 changes of the address in 10 seconds, which a held key would make. */
const RATE = { changes: 70, milliseconds: 10000, delay: 400 };

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

/** The parts of the address that are there. */
export function readPlace() {
  const hash = location.hash.slice(1);
  if (KEYS.some((key) => hash.startsWith(`${key}=`))) {
    const parts = hash.split("&").map((part) => part.split(/=(.*)/s));
    return Object.fromEntries(parts.map(([key, value]) => [key, decoded(value ?? "")]));
  }
  if (document.getElementById(hash)?.matches("section, #summary")) return { section: hash };
  return hash ? { function: decoded(hash) } : { section: "summary" };
}

export function addressOf(place) {
  const parts = KEYS.filter((key) => place[key]).map((key) => `${key}=${encodeURIComponent(place[key])}`);
  return `#${parts.join("&")}`;
}

let [recentChanges, unwritten] = [[], undefined];

function writeAddress() {
  if (!unwritten) return;
  history.replaceState({ isSeen: true }, "", unwritten);
  recentChanges.push(Date.now());
  unwritten = undefined;
}

/** Makes `place` the address of the present entry in the history, and the start of every link in the header. */
export function keepPlace(place) {
  for (const link of document.querySelectorAll("nav a")) {
    link.href = addressOf({ ...place, section: link.dataset.section });
  }
  recentChanges = recentChanges.filter((time) => time > Date.now() - RATE.milliseconds);
  const isDue = recentChanges.length < RATE.changes;
  if (!isDue && !unwritten) setTimeout(writeAddress, RATE.delay);
  unwritten = addressOf(place);
  if (isDue) writeAddress();
}

/** Opens `place` as a new entry in the history. */
export function goTo(place) {
  writeAddress();
  location.assign(addressOf(place));
}

addEventListener("click", writeAddress, true);
addEventListener("popstate", () => {
  unwritten = undefined;
});
