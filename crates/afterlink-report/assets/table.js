// The table of functions. Only one page of it is ever in the document.
import { linkTo, overview, rows, whyUnmoved } from "./data.js";
import { button, html, onKeys, refill } from "./dom.js";
import { brief, bytes, change, compact, exact, hex, percent, plural } from "./format.js";

const PAGE_ROWS = 15;

const passColumns = overview.passes
  .map((pass, index) => ({ title: pass.name, pass, key: (row) => row.changes?.[index] ?? 0, style: "pass" }))
  .filter(({ pass }) => pass.places > 0);

/** Cut at its end, a long C++ name would show only its class's template arguments. */
const LONGEST_LABEL = 80;
const tableLabel = (name) => (name.length > LONGEST_LABEL ? brief(name, LONGEST_LABEL) : name);

/** `key` gives what a column is sorted by. All but names start with the largest. */
const COLUMNS = [
  { title: "Function", key: (row) => row.name, style: "name" },
  { title: "Executed", key: (row) => row.executed, hint: "Its share of all counted instructions" },
  { title: "Calls", key: (row) => row.calls },
  { title: "Size", key: (row) => row.size },
  { title: "Hot copy", key: (row) => row.copy?.[0] ?? -1, hint: "The size of its copy, without the cold part" },
  { title: "Branches", key: (row) => (row.taken ? row.taken[0] - row.taken[1] : 0), hint: "Taken branches saved" },
  ...passColumns,
];

function searchText(row) {
  if (!row.searchText) {
    const done = row.copy ? passColumns.filter(({ key }) => key(row)).map(({ title }) => title) : [whyUnmoved(row)];
    row.searchText = [row.name, hex(row.address), ...done].join(" ").toLowerCase();
  }
  return row.searchText;
}

function matching(query) {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  const holds = (row, word) => word.startsWith("0x") && row.address <= word && word < row.address + row.size;
  return rows.filter((row) => words.every((word) => searchText(row).includes(word) || holds(row, word)));
}

function tableRow(row) {
  const number = (...content) => html("td", { class: "number" }, content);
  const passCell = ({ pass, key }) => {
    const mark = pass.unit === "function" ? "●" : compact(key(row));
    return key(row) ? html("td", { class: "pass", title: `${pass.name}: ${pass.effect}` }, mark) : html("td");
  };
  const width = (100 * row.executed) / (rows[0].executed || 1);
  return html(
    "tr",
    {},
    html("td", { class: "name" }, html("a", { href: linkTo(row), title: row.name }, tableLabel(row.name))),
    html("td", { class: "number share", style: `--width: ${width}%` }, row.executed ? percent(row.share) : "unseen"),
    number(row.executed > 0 && compact(row.calls)),
    number(bytes(row.size)),
    row.copy
      ? [number(bytes(row.copy[0])), number(row.taken && change(...row.taken)), passColumns.map(passCell)]
      : html("td", { class: "unmoved", colspan: 2 + passColumns.length }, whyUnmoved(row)),
  );
}

/** Returns the table's elements, and a function that searches it. */
export function functionTable() {
  let [shown, first, sorted, direction] = [rows, 0, COLUMNS[1], -1];
  const [body, status] = [html("tbody"), html("span", { class: "note", role: "status" })];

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
      Enter: () => shown.length > 0 && location.assign(linkTo(shown[first])),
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
  return { elements: [toolbar, html("div", { class: "scroll" }, table)], search };
}
