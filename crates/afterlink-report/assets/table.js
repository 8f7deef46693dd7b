// The table of functions. Only one page of it is ever in the document.
import { linkTo, overview, rows, whyUnmoved } from "./data.js";
import { button, html, onKeys, refill } from "./dom.js";
import { brief, bytes, change, compact, difference, exact, hex, percent, plural } from "./format.js";
import { exactly, isAddress, sideHolding, whyMissing } from "./lookup.js";
import { goTo } from "./place.js";

const PAGE_ROWS = 15;

const passColumns = overview.passes
  .map((pass, index) => ({ title: pass.name, pass, key: (row) => row.changes?.[index] ?? 0, style: "pass" }))
  .filter(({ pass }) => pass.places > 0);

/** Cut at its end, a long C++ name would show only its class's template arguments. */
const LONGEST_LABEL = 80;
const tableLabel = (name) => (name.length > LONGEST_LABEL ? brief(name, LONGEST_LABEL) : name);

const saved = (pair) => (pair ? pair[0] - pair[1] : 0);

/** `key` gives what a column is sorted by. All but names start with the largest. */
const COLUMNS = [
  { title: "Function", key: (row) => row.name, style: "name" },
  { title: "Executed", key: (row) => row.executed, hint: "Its share of all counted instructions" },
  { title: "Calls", key: (row) => row.calls },
  { title: "Size", key: (row) => row.size },
  { title: "Hot copy", key: (row) => row.copy?.[0] ?? -1, hint: "The size of its copy, without the cold part" },
  { title: "Branches", key: (row) => saved(row.taken), hint: "The change in taken branches" },
  { title: "Instructions", key: (row) => saved(row.work), hint: "The change in executed instructions" },
  ...passColumns,
];

function searchText(row) {
  if (!row.searchText) {
    const done = row.copy ? passColumns.filter(({ key }) => key(row)).map(({ title }) => title) : [whyUnmoved(row)];
    row.searchText = [row.name, hex(row.address), ...done].join(" ").toLowerCase();
  }
  return row.searchText;
}

/** Whether `row` has one word of a search. `pass:NAME` and `pinned:CODE` match no names. */
function hasWord(row, word) {
  const [, kind, value] = word.match(/^(pass|pinned):([^:]+)$/) ?? [];
  if (kind === "pass") return passColumns.some(({ title, key }) => title === value && key(row) > 0);
  if (kind === "pinned") return row.pin === value;
  return searchText(row).includes(word) || (isAddress(word) && sideHolding(row, Number(word)) !== undefined);
}

/** The functions that a search finds. */
export function matching(query) {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  const named = words.length === 1 && !words[0].includes(":") && exactly(query.trim());
  return rows.filter((row) => row === named || words.every((word) => hasWord(row, word)));
}

function tableRow(row) {
  const number = (label, ...content) => html("td", { class: "number", "data-label": label }, content);
  const changed = (label, pair) =>
    number(label, pair && [difference(...pair), html("small", {}, ` ${change(...pair)}`)]);
  const passCell = ({ pass, key }) => {
    const mark = pass.unit === "function" ? "●" : compact(key(row));
    const attributes = { class: "pass", title: `${pass.name}: ${pass.effect}`, "data-label": pass.name };
    return key(row) ? html("td", attributes, mark) : html("td");
  };
  const width = (100 * row.executed) / (rows[0].executed || 1);
  return html(
    "tr",
    {},
    html("td", { class: "name" }, html("a", { href: linkTo(row), title: row.name }, tableLabel(row.name))),
    html("td", { class: "number share", style: `--width: ${width}%` }, row.executed ? percent(row.share) : "unseen"),
    number("calls", row.executed > 0 && compact(row.calls)),
    number("size", bytes(row.size)),
    row.copy
      ? [
          number("copy", bytes(row.copy[0])),
          changed("branches", row.taken),
          changed("instructions", row.work),
          passColumns.map(passCell),
        ]
      : html("td", { class: "unmoved", colspan: 3 + passColumns.length }, whyUnmoved(row)),
  );
}

/** Returns the table's elements, and a function that searches it. */
export function functionTable() {
  let [shown, first, sorted, direction] = [rows, 0, COLUMNS[1], -1];
  const [body, status] = [html("tbody"), html("span", { class: "note", role: "status" })];
  const missing = html("p", { class: "unmoved missing", "aria-live": "polite" });

  const turnTo = (start) => {
    if (start < 0 || (start > 0 && start >= shown.length)) return false;
    first = start;
    const page = shown.slice(first, first + PAGE_ROWS);
    refill(body, page.map(tableRow));
    const range = `${exact(first + 1)}–${exact(first + page.length)} of ${plural(shown.length, "function")}`;
    status.textContent = page.length > 0 ? range : "No function matches";
    previous.setAttribute("aria-disabled", first === 0);
    next.setAttribute("aria-disabled", first + PAGE_ROWS >= shown.length);
    return true;
  };
  const update = () => {
    const { key } = sorted;
    shown = matching(input.value).sort((a, b) => direction * ((key(a) > key(b)) - (key(a) < key(b))));
    headers.forEach((header, index) => {
      const order = direction > 0 ? "ascending" : "descending";
      header.setAttribute("aria-sort", COLUMNS[index] === sorted ? order : "none");
    });
    turnTo(0);
    explain(input.value.trim());
  };
  const explain = async (text) => {
    missing.textContent = "";
    if (!text || exactly(text)) return;
    // Among other matches, only a function of exactly this name is worth a word.
    const isEmpty = shown.length === 0;
    const reason = await whyMissing(text, isEmpty);
    if (input.value.trim() === text && (isEmpty || !reason.startsWith("There is no"))) missing.textContent = reason;
  };
  const openBest = () => {
    const text = input.value.trim();
    if (text && exactly(text)) goTo({ function: text });
    else if (shown.length > 0) goTo({ function: hex(shown[first].address) });
  };
  const sortBy = (column) => () => {
    const initial = column === COLUMNS[0] ? 1 : -1;
    [sorted, direction] = [column, column === sorted ? -direction : initial];
    update();
  };
  const focusRow = (position) => {
    const start = position - (position % PAGE_ROWS);
    if (position < 0) input.focus();
    else if (position < shown.length && (start === first || turnTo(start))) {
      body.rows[position - start].querySelector("a").focus();
    }
  };
  const move = (by) => (event) => focusRow(first + event.target.closest("tr").sectionRowIndex + by);
  body.addEventListener(
    "keydown",
    onKeys({ ArrowUp: move(-1), ArrowDown: move(1), PageUp: move(-PAGE_ROWS), PageDown: move(PAGE_ROWS) }),
  );

  const input = html("input", {
    type: "search",
    placeholder: "Search by name, address, pass or “pinned”  ( / )",
    "aria-label": "Search functions",
    oninput: update,
    onkeydown: onKeys({
      ArrowDown: () => focusRow(first),
      Enter: openBest,
    }),
  });
  const previous = button("Previous", () => turnTo(first - PAGE_ROWS));
  const next = button("Next", () => turnTo(first + PAGE_ROWS));
  const headers = COLUMNS.map((column) => {
    const sorter = button(column.title, sortBy(column), { title: column.hint ?? column.pass?.effect });
    return html("th", { scope: "col", class: column.style ?? "number" }, sorter);
  });
  update();

  const search = (text = input.value) => {
    input.value = text;
    update();
    input.focus();
    input.select();
  };
  const table = html("table", {}, html("thead", {}, html("tr", {}, headers)), body);
  const toolbar = html("div", { class: "toolbar" }, input, status, previous, next);
  return { elements: [toolbar, missing, html("div", { class: "scroll" }, table)], search };
}
