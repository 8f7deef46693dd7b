// Prints a line for each of some parts of Node.js where native code and generated code meet.
const crypto = require("crypto");
const { once } = require("events");
const v8 = require("v8");
const vm = require("vm");
const { Worker } = require("worker_threads");
const zlib = require("zlib");

const text = Array.from({ length: 50000 }, (_, i) => (i * i).toString(36)).join(" ");
const hash = (data, name = "sha256") => crypto.createHash(name).update(data).digest("hex");
// Exports `divide`, a signed 32-bit division.
const divider = "0061736d0100000001070160027f7f017f03020100070a010664697669646500000a09010700200020016d0b";

function caught(action) {
  try {
    return action();
  } catch (error) {
    return error.message;
  }
}

const checks = {
  digests: () => crypto.getHashes().map((name) => caught(() => hash(text, name))),
  compression: () => [zlib.gzipSync(text), zlib.brotliCompressSync(text), zlib.inflateSync(zlib.deflateSync(text))],
  expressions: () => text.replace(/(?<=\d)([a-f]+)\1|\b(\w)\w*\2\b/g, "<$&>"),
  integers: () => (7n ** 40000n / 3n ** 30000n).toString(),
  locales: () => ["de", "ja", "ar"].map((locale) => new Date(0).toLocaleString(locale, { timeZone: "Asia/Tokyo" })),
  serialization: () => [...v8.deserialize(v8.serialize(new Map(text.split(" ").entries())))],
  overflow: () => caught(function deeper() { return deeper() + 1; }),
  interruption: () => caught(() => vm.runInNewContext("for (;;);", {}, { timeout: 50 })),
  deoptimization: () => [1, 1.5, "s", 1n].map((x) => Array.from({ length: 200000 }, () => x + x).pop().toString()),
  wasm: () => {
    const { divide } = new WebAssembly.Instance(new WebAssembly.Module(Buffer.from(divider, "hex"))).exports;
    return [divide(84, 2), caught(() => divide(1, 0))];
  },
  workers: () => {
    const source = "require('worker_threads').parentPort.postMessage(Array(1e6).fill(1).map(String).join().length)";
    return Promise.all([1, 2, 3].map(() => once(new Worker(source, { eval: true }), "message")));
  },
};

(async () => {
  for (const [name, check] of Object.entries(checks)) {
    console.log(`${name}\t${hash(JSON.stringify(await check()))}`);
  }
})();
