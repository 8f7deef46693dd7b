// Runs in every engine's shell.
const say = globalThis.print ?? console.log;
const scenario = (globalThis.scriptArgs ?? globalThis.arguments ?? process.argv).at(-1);

const tree = (depth) => (depth === 0 ? [] : [tree(depth - 1), tree(depth - 1)]);
const size = (node) => node.reduce((total, child) => total + size(child), 1);
const parse = (text, depth) => (depth === 0 ? JSON.parse(text) : [depth - 1].map((next) => parse(text, next))[0] + 1);

function attempt(action, describe = (error) => error.name) {
  try {
    say(String(action()));
  } catch (error) {
    say(describe(error));
  }
}

function work(count) {
  let total = 0;
  for (let i = 0; i < count; i++) total += parse(String(i), 3) + String(i).replace(/1+/g, (ones) => ones.length).length;
  return total;
}

// (func (export "load") (param i32) (result i32) (i32.load (local.get 0))), with one page of memory.
const wasm = "0061736d01000000" + "01060160017f017f" + "03020100" + "0503010001" + "070801046c6f61640000" + "0a0901070020002802000b";

attempt(() => work(5000) + size(tree(10)));
if (scenario === "errors") {
  attempt(() => parse("x", 3));
  attempt(() => parse(Symbol(), 3));
  attempt(() => [2, 1].sort(() => null.missing));
  attempt(() => new Proxy({}, { get: () => BigInt("x") }).key);
  // Optimized code meets another type.
  attempt(() => work(20000) + parse('"text"', 3));
  (async () => parse(await "x", 3))().catch((error) => say(error.name));
} else if (scenario === "collect") {
  const kept = [];
  for (let i = 0; i < 30; i++) kept[i % 8] = [14].map(tree)[0];
  say(size(kept));
} else if (scenario === "overflow") {
  attempt(() => parse("1", -1));
  attempt(() => JSON.stringify({ toJSON: function deeper() { return JSON.stringify({ toJSON: deeper }); } }));
} else if (scenario === "signal") {
  const bytes = Uint8Array.from(wasm.match(/../g), (pair) => parseInt(pair, 16));
  const { load } = new WebAssembly.Instance(new WebAssembly.Module(bytes)).exports;
  attempt(() => load(0));
  attempt(() => load(1 << 20));
} else if (scenario === "backtrace") {
  attempt(() => parse("x", 3), (error) => error.stack);
} else if (scenario === "crash") {
  parse("x", 3);
}
