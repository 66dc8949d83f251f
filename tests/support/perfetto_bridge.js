// Runs Perfetto's trace processor under Node, with its RPC stream on standard input and output.
// The processor is WebAssembly built for a browser's worker, so this plays the browser's part.
// The argument is the folder that holds engine_bundle.js.

const fs = require("fs");
const path = require("path");
const vm = require("vm");

const read = (url) => fs.readFileSync(path.join(process.argv[2], path.basename(url)));

class LocalRequest {
  open(method, url) {
    this.url = url;
  }

  send() {
    this.status = 200;
    this.response = new Uint8Array(read(this.url)).buffer;
  }
}

const ignore = () => {};
const worker = {
  XMLHttpRequest: LocalRequest,
  WorkerGlobalScope: function () {},
  location: { href: "file:///engine_bundle.js" },
  console: { log: ignore, warn: ignore, error: ignore },
  crypto: require("crypto").webcrypto,
  performance,
  setTimeout,
  clearTimeout,
  TextDecoder,
  TextEncoder,
  Uint8Array,
};
worker.self = worker;
vm.runInNewContext(read("engine_bundle.js").toString(), worker);

// The engine is ready once its own promises have settled.
setTimeout(() => {
  const port = { postMessage: (bytes) => process.stdout.write(Buffer.from(bytes)) };
  worker.onmessage({ data: port });
  process.stdin.on("data", (data) => port.onmessage({ data }));
}, 0);
