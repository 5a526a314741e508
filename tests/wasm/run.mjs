// Runs a WebAssembly program, and gives it nothing to import.
import { readFileSync } from "node:fs";

const { instance } = await WebAssembly.instantiate(readFileSync(process.argv[2]), {});
process.exitCode = instance.exports.main(0, 0);
console.log(process.exitCode === 0 ? "every check passed" : `check ${process.exitCode} failed`);
