import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { AgentHarness, jsonlRepo, sqliteRepo, unwrap } from "keelson";
import { scriptedModels } from "keelson/testing";
import { expect, onTestFinished } from "vitest";
import { tempDir } from "../../../keelson/test/support.ts";
import { runInProcess } from "../in-process.ts";

const BIN = fileURLToPath(new URL("../../bin/keelson.js", import.meta.url));
const PROGRESS = /^\w+ing… .*\n/gm;

export const STORES = ["store.db", "jsonl:store"];

/** On a busy machine any command can take long enough to show progress. */
const withoutProgress = (ended) => ({ ...ended, stderr: ended.stderr.replace(PROGRESS, "") });

/**
 * A directory in which a test runs the real command, and opens the same stores itself. `inProcess` is for tests of
 * what a command makes of many files, which would spend nearly all their time starting Node.
 */
export function workspace({ inProcess = false } = {}) {
  const cwd = tempDir();
  const self = {
    path: (name) => join(cwd, name),
    read: (name) => readFileSync(join(cwd, name), "utf8"),
    write: (name, content) => writeFileSync(join(cwd, name), content),

    start(...args) {
      const child = spawn(process.execPath, [BIN, ...args], { cwd, env: {} });
      onTestFinished(() => child.kill("SIGKILL"));
      const output = { stdout: "", stderr: "" };
      for (const name in output) child[name].setEncoding("utf8").on("data", (text) => (output[name] += text));
      const done = once(child, "close").then(([code]) => withoutProgress({ code, ...output }));
      return { child, output, done };
    },
    run: (...args) => (inProcess ? runInProcess(cwd, args).then(withoutProgress) : self.start(...args).done),
    /** Runs a command that must succeed, and gives its output. */
    async ok(...args) {
      const result = await self.run(...args);
      expect(result.code, result.stderr + result.stdout).toBe(0);
      return result.stdout;
    },
    /** Runs a command that must fail in one line, and gives that line. */
    async refused(...args) {
      const result = await self.run(...args);
      expect(result).toEqual({ code: 1, stdout: "", stderr: expect.stringMatching(/^keelson: .*\n$/) });
      return result.stderr;
    },

    async repo(store, use) {
      const repo = await (store.startsWith("jsonl:")
        ? jsonlRepo(join(cwd, store.slice("jsonl:".length)))
        : sqliteRepo(join(cwd, store)));
      return use(repo).finally(() => repo.close());
    },
    /** Attaches a harness with the strict scripted model for the length of `use`. */
    agent: (store, id, { script = [], ...options }, use) =>
      self.repo(store, async (repo) => {
        const models = scriptedModels(script);
        const session = await repo.open(id, { create: true });
        const { harness } = await AgentHarness.create({ session, models, ...options });
        return use(harness, { models, session }).finally(() => harness.close());
      }),
    /** Makes a session of one prompt and its answer. */
    chat: (store, id, prompt = "Hello") =>
      self.agent(store, id, { script: ["Hi"] }, async (harness) => unwrap(await harness.prompt(prompt))),
    /** The messages that the model accepts with the next prompt. */
    nextRequest: (store, id) =>
      self.agent(store, id, { script: ["Fine"] }, async (harness, { models }) => {
        expect(unwrap(await harness.prompt("Next"))).toMatchObject({ kind: "completed" });
        return models.requests[0].messages;
      }),
    ids: (store) => self.repo(store, async (repo) => (await repo.list()).map(({ id }) => id)),
    records: (store, id) =>
      self.repo(store, async (repo) => {
        const records = [];
        for await (const record of repo.export(id)) records.push(record);
        return records.sort((a, b) => a.seq - b.seq);
      }),
  };
  return self;
}
