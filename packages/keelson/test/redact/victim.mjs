// Redacts an entry, and kills itself as it is about to rename a JSONL draft, or to start the rebuild of a SQLite file.
import fs from "node:fs";
import { syncBuiltinESMExports } from "node:module";
import threads from "node:worker_threads";

const [kind, path, entryId, step] = process.argv.slice(2);
let armed = false;
const dieAt = (holder, name) => {
  const real = holder[name];
  holder[name] = function (...args) {
    if (armed && name === step) process.kill(process.pid, "SIGKILL");
    return new.target ? new real(...args) : real(...args);
  };
};
dieAt(fs, "renameSync");
dieAt(threads, "Worker");
syncBuiltinESMExports();

const keelson = await import("keelson");
const { standIn } = await import("keelson/hosting");
const repo = await keelson[`${kind}Repo`](path);
const harness = await standIn(await repo.open("s"));
armed = true;
await harness.redact(entryId);
