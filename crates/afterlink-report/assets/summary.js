// The parts of the page that are only figures: the forecast, the passes, the profile, and what is left out.
import { overview, rows } from "./data.js";
import { button, facts, html, note } from "./dom.js";
import { bytes, change, compact, exact, percent, plural } from "./format.js";
import { matching } from "./table.js";

function card(label, { before, after }, format, detail) {
  const bar = (side, value) =>
    html("div", { class: `bar ${side}`, style: `width: ${(100 * value) / (Math.max(before, after) || 1)}%` });
  return html(
    "div",
    { class: "card" },
    html("div", { class: "label" }, label, html("b", {}, change(before, after))),
    html("div", { class: "figure" }, html("span", {}, `${format(before)} → `), format(after)),
    bar("before", before),
    bar("after", after),
    note(detail),
  );
}

/** What the coverage figure leaves out, if anything. */
function leftOut({ functions, bytes: size, called }) {
  const seen = called > 0 ? `, ${exact(called)} of them seen to be called` : "";
  return functions > 0 && `That leaves out ${plural(functions, "uncounted function")} (${bytes(size)})${seen}. `;
}

export function summary() {
  const { binary, options, forecast, functions, lines, pages, caveats } = overview;
  const instructions = { before: forecast.instructions, after: forecast.instructions - forecast.instructions_saved };
  const sizes = ({ before, after }, { size }) => `${bytes(before * size)} → ${bytes(after * size)}`;
  return [
    html("h1", {}, binary),
    note(
      `${exact(functions.moved)} of ${plural(functions.all, "function")} move. `,
      `They hold ${percent(forecast.coverage)} of the counted instructions. `,
      leftOut(forecast.uncounted),
      options.length > 0 && ["Options: ", html("code", {}, options.join(" "))],
    ),
    html(
      "div",
      { class: "cards" },
      card("Hot cache lines", forecast.hot_lines, exact, sizes(forecast.hot_lines, lines)),
      card("Hot pages", forecast.hot_pages, exact, sizes(forecast.hot_pages, pages)),
      card("Taken branches", overview.branch_rate, (rate) => rate.toFixed(1), "in 1,000 instructions"),
      card("Instructions", instructions, compact, "executed in the profile's run"),
      card("All code", overview.code_size, bytes, "The original stays beside its copy"),
    ),
    note(
      caveats.map((caveat) => `${caveat} `),
      "These figures do not tell the speed-up. ",
      html("code", {}, "afterlink compare"),
      " measures it.",
    ),
  ];
}

/** `search` shows the functions that match some text. */
export function passes(search) {
  const line = (name, effect, query, amount) => {
    const count = matching(query).length;
    return html(
      "tr",
      { class: count === 0 ? "muted" : undefined },
      html("td", {}, count === 0 ? name : button(name, () => search(query), { class: "link" })),
      html("td", { class: "wrap" }, effect),
      html("td", { class: "number" }, amount, plural(count, "function")),
    );
  };
  const passLine = ({ name, effect, unit, places }) =>
    line(name, effect, `pass:${name}`, unit !== "function" && `${plural(places, unit)} in `);
  const table = (lines) => html("div", { class: "scroll" }, html("table", {}, html("tbody", {}, lines)));
  return [
    table(overview.passes.map(passLine)),
    overview.pins.length > 0 && [
      html("h3", {}, "Pinned"),
      table(overview.pins.map(({ code, reason }) => line(code, reason, `pinned:${code}`))),
    ],
  ];
}

const MEASUREMENTS = {
  counters: [
    "Counters",
    "The share of the counts that had to move for flow to balance. Counters cannot see pinned code, which is in no figure here.",
  ],
  earlier: [
    "Counters of another build",
    "The share of the counts on recognised edges that had to move for flow to balance in this build. New code has only inferred counts.",
  ],
  branches: [
    "Branch records or traces",
    "The share of the recorded branches that had to move for flow to balance. Inference joins the pieces of a sampled run, and fills in what has no records.",
  ],
  samples: [
    "Plain samples",
    "The share of the samples that lie elsewhere than the inferred counts would put them if every instruction took the same time. Stalls and chance make it large.",
  ],
  none: [
    "Estimates",
    "The counts were inferred earlier, from samples or from another file, and the measurements behind them cannot be laid over this file. Counters of any one build give the figure, as do perf.data and .fdata of this one.",
  ],
};
const MAX_SOURCES = 8;

export function profileQuality() {
  const { sources, forecast, functions, measured, correction } = overview;
  const bar = (share) => html("div", { class: "bar after", style: `width: ${100 * share}%` });
  const meter = (share) => html("div", { class: "meter" }, html("b", {}, percent(share)), html("div", {}, bar(share)));
  const worst = sources.toSorted((a, b) => a.matched - b.matched).slice(0, MAX_SOURCES);
  const [kind, meaning] = MEASUREMENTS[measured];
  return facts([
    ["Made from", html("b", {}, kind)],
    [
      "Coverage",
      [
        meter(forecast.coverage),
        note("The share of counted instructions in functions that move. ", leftOut(forecast.uncounted)),
        note(`${exact(functions.ran)} of ${plural(functions.all, "function")} were seen to run.`),
      ],
    ],
    [
      "Matched",
      [
        worst.map(({ name, format, matched }) => [meter(matched), note(`of ${name} (${format})`)]),
        sources.length > worst.length && note(`These are the worst of ${exact(sources.length)} profiles.`),
      ],
    ],
    ["Corrected", [correction === null ? html("b", {}, "Not known") : meter(correction), note(meaning)]],
  ]);
}

export function omissions() {
  const { functions, version } = overview;
  const drawn = rows.filter((row) => row.isDrawn);
  const held = Math.min(1, drawn.reduce((sum, row) => sum + row.executed, 0) / overview.forecast.instructions);
  const unlisted = functions.ran + functions.idle - rows.length;
  const unpinned = functions.all - functions.ran - functions.idle;
  return note(
    drawn.length < functions.ran
      ? `To keep this page small, it has graphs for ${exact(drawn.length)} of the ${exact(functions.ran)} functions that ran, hottest first. They hold ${percent(held)} of the executed instructions. `
      : "Every function that ran has its graphs. ",
    drawn.length < functions.ran && [html("code", {}, "--draw"), " adds any other. "],
    unlisted > 0 && `The table leaves out the coldest ${plural(unlisted, "function")}. `,
    unpinned > 0 && `Not listed: ${plural(unpinned, "function")} neither seen to run nor pinned. `,
    `Written by afterlink ${version}.`,
  );
}
