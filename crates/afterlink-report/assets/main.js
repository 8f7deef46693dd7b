// Puts the page together.
import { workingSets } from "./curve.js";
import { overview, rows } from "./data.js";
import { refill } from "./dom.js";
import { hex } from "./format.js";
import { showAbsence, showFunction } from "./function.js";
import { heatMaps } from "./heat.js";
import { hottestInlinings } from "./inlining.js";
import { exactly, isAddress, sideHolding, whyMissing } from "./lookup.js";
import { keepPlace, readPlace } from "./place.js";
import { omissions, passes, profileQuality, summary } from "./summary.js";
import { functionTable } from "./table.js";

const byId = (id) => document.getElementById(id);
const addTo = (id, content) => refill(byId(id), [...byId(id).children], content);

/** The function, the side and the block that are shown, as the address has them. */
let opened = { function: hex(rows[0].address) };
let visits = 0;

/** Shows what `wanted` names. Does nothing once `isOutdated`. */
async function openPlace(wanted, isOutdated) {
  const row = exactly(wanted.function);
  if (!row) {
    const reason = await whyMissing(wanted.function, false);
    if (isOutdated()) return;
    opened = { function: wanted.function };
    showAbsence(byId("function"), reason);
    return;
  }
  const isInside = isAddress(wanted.function) && Number(wanted.function) !== row.address;
  const block = wanted.block ?? (isInside ? wanted.function : undefined);
  const side = wanted.side ?? (block && sideHolding(row, Number(block)));
  const onChoice = (choice) => {
    opened = { function: hex(row.address), ...choice };
    keepPlace(opened);
  };
  await showFunction(byId("function"), row, { side, block, onChoice, isOutdated });
}

/** Makes the page agree with its address. The browser itself scrolls to where the reader has been before. */
async function followAddress(event) {
  const [{ section, ...named }, visit] = [readPlace(), ++visits];
  const wanted = named.function ? named : { ...opened, ...named };
  const isShown = event && ["function", "side", "block"].every((key) => wanted[key] === opened[key]);
  if (!isShown) await openPlace(wanted, () => visit !== visits);
  if (visit !== visits) return;
  keepPlace({ ...opened, section });
  document.body.removeAttribute("aria-busy");
  const target = byId(section) ?? byId("function");
  if (event?.state?.isSeen || (!event && section === "summary")) return;
  target.querySelector("h2")?.focus({ preventScroll: true });
  target.scrollIntoView();
}

function toggleTheme() {
  const { style } = document.documentElement;
  const isDark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = isDark ? "light" : "dark";
}

const functions = functionTable();
document.title = `${overview.binary}: afterlink report`;
byId("loading").remove();
byId("theme").addEventListener("click", toggleTheme);
addTo("summary", summary());
addTo("heat", heatMaps());
addTo("working-set", workingSets());
addTo("functions", functions.elements);
addTo("passes", [passes(functions.search), hottestInlinings()]);
addTo("profile", profileQuality());
addTo("omissions", omissions());

addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input")) return;
  event.preventDefault();
  functions.search();
});
// Unlike `hashchange`, this also comes for a link to the function that is already open.
addEventListener("popstate", followAddress);
await followAddress();
