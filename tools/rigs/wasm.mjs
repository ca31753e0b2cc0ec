// Runs main.py of a folder on the WebAssembly build: node wasm.mjs MICROPYTHON.mjs FOLDER
import { readdirSync, readFileSync } from "node:fs";
import { pathToFileURL } from "node:url";

const [build, folder] = process.argv.slice(2);
const { loadMicroPython } = await import(pathToFileURL(build));
const micropython = await loadMicroPython({ heapsize: 16 << 20 });

function copy(source, target) {
  micropython.FS.mkdir(target);
  for (const entry of readdirSync(source, { withFileTypes: true })) {
    const [from, to] = [`${source}/${entry.name}`, `${target}/${entry.name}`];
    entry.isDirectory() ? copy(from, to) : micropython.FS.writeFile(to, readFileSync(from));
  }
}

copy(folder, "/board");
micropython.FS.chdir("/board");
micropython.runPython(readFileSync(`${folder}/main.py`, "utf8"));
