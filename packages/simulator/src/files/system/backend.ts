// The built JSON Lines backend has no seam for its files or its clock. So its code is wrapped in a function, as Node
// wraps CommonJS, whose `require` and globals are the simulated machine's. Nothing else in this process is changed.
import * as crypto from "node:crypto";
import * as path from "node:path";
import { fileURLToPath } from "node:url";
import * as util from "node:util";
import { compileFunction } from "node:vm";
import * as zlib from "node:zlib";
import * as session from "@keelson/session";
import type * as Jsonl from "@keelson/storage-jsonl";
import { running } from "./machine.ts";
import { fileModules, USER } from "./node-fs.ts";

const chance = (probability: number) => running().machine.dice.chance(probability);
const now = () => running().machine.world.now;

/** The real ones choose by how long work has taken. These take either way at random. */
const turns: Pick<typeof session, "inTurn" | "flusher"> = {
  inTurn: (work) => (chance(0.8) ? work() : running().sleep().then(work)),
  flusher: (hasOneWriter) => async (here, onAnotherThread) =>
    hasOneWriter() && chance(0.5) ? here() : onAnotherThread(),
};

const MODULES: Record<string, object> = {
  ...fileModules(running),
  "node:timers/promises": {
    setImmediate: () => running().sleep(0),
    setTimeout: (delayMs: number) => running().sleep(delayMs),
  },
  "@keelson/session": { ...session, ...turns },
  "node:crypto": crypto,
  "node:path": path.posix,
  "node:util": util,
  "node:zlib": zlib,
};

const GLOBALS = {
  require(name: string) {
    if (!MODULES[name]) throw new Error(`The backend imports ${name}. Simulate it, or add it to MODULES.`);
    return MODULES[name];
  },
  Date: { now },
  performance: { now },
  process: { platform: "linux", geteuid: () => USER },
  setTimeout(callback: () => void, delayMs: number) {
    const timer = { clear: running().after(delayMs, callback), unref: () => timer };
    return timer;
  },
  clearTimeout: (timer?: { clear(): void }) => timer?.clear(),
};

let backend: Promise<typeof Jsonl> | undefined;

/** `@keelson/storage-jsonl`, for the processes of simulated machines. */
export function loadBackend() {
  backend ??= load();
  return backend;
}

async function load() {
  const { build, stop } = await import("esbuild");
  const { outputFiles } = await build({
    entryPoints: [fileURLToPath(import.meta.resolve("@keelson/storage-jsonl"))],
    bundle: true,
    packages: "external",
    format: "cjs",
    platform: "node",
    supported: { "dynamic-import": false },
    write: false,
  });
  await stop();
  const module = { exports: {} };
  const code = `"use strict";${outputFiles[0]?.text}`;
  const wrapper = compileFunction(code, ["module", ...Object.keys(GLOBALS)], { filename: "storage-jsonl" });
  wrapper(module, ...Object.values(GLOBALS));
  return module.exports as typeof Jsonl;
}
