// Puts the page together.
import { workingSets } from "./curve.js";
import { linkTo, overview, rows } from "./data.js";
import { refill } from "./dom.js";
import { showFunction } from "./function.js";
import { heatMaps } from "./heat.js";
import { omissions, passes, profileQuality, summary } from "./summary.js";
import { functionTable } from "./table.js";

const byId = (id) => document.getElementById(id);
const addTo = (id, content) => refill(byId(id), [...byId(id).children], content);
const linkedRow = () => location.hash.startsWith("#0x") && rows.find((row) => linkTo(row) === location.hash);

async function openLinkedFunction() {
  const row = linkedRow();
  if (!row) return;
  await showFunction(byId("function"), row);
  byId("function").firstChild.focus({ preventScroll: true });
  byId("function").scrollIntoView();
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
addTo("passes", passes(functions.search));
addTo("profile", profileQuality());
addTo("omissions", omissions());

addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input")) return;
  event.preventDefault();
  functions.search();
});
// Unlike `hashchange`, this also comes for a link to the function that is already open.
addEventListener("popstate", openLinkedFunction);
await (linkedRow() ? openLinkedFunction() : showFunction(byId("function"), rows[0]));
document.body.removeAttribute("aria-busy");
