import { fork } from "node:child_process";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { onTestFinished } from "vitest";
import { tempDir } from "../support.ts";
import { THIS_CHECKOUT } from "./releases.ts";

/** One store, the processes that run on it, and the ledger that they share. */
export function newSite(backend, newUrl) {
  const directory = tempDir();
  const ledger = join(directory, "ledger");
  writeFileSync(ledger, "");
  const location = ["postgres", "cluster"].includes(backend) ? newUrl() : join(directory, "store");
  const records = (sessionId = undefined) =>
    readFileSync(ledger, "utf8")
      .split("\n")
      .slice(0, -1)
      .map((line) => JSON.parse(line))
      .filter((record) => sessionId === undefined || record.sessionId === sessionId);
  return {
    location,
    records,
    /** What has been done for a session, in order: its requests, effects and results. */
    lines: (sessionId) => records(sessionId).flatMap(({ line }) => line ?? []),
    start: (library, options = {}) =>
      startNode({ library, isOld: library !== THIS_CHECKOUT, backend, location, ledger, ...options }),
  };
}

/** Starts `node.mjs`. `call` gives the value of a call there, and throws its refusal or its error. */
async function startNode(settings) {
  const child = fork(new URL("node.mjs", import.meta.url), [JSON.stringify(settings)], { execArgv: [] });
  const exited = once(child, "exit");
  const kill = async () => {
    child.kill("SIGKILL");
    await exited;
  };
  onTestFinished(kill);
  const waiting = [];
  const nextReply = () => new Promise((resolve, reject) => waiting.push({ resolve, reject }));
  child.on("message", ({ number, value, error }) =>
    error ? waiting[number].reject(Object.assign(new Error(), error)) : waiting[number].resolve(value),
  );
  void exited.then(() => {
    for (const { reject } of waiting) reject(new Error("The node's process has ended."));
  });
  await nextReply();
  const call = (method, ...args) => {
    child.send({ number: waiting.length, method, args });
    return nextReply();
  };
  return { call, kill };
}
