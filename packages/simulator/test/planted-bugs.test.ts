// Shows that each kind of simulation can fail. How much the tests catch is measured by `npm run mutation`.
import { expect, test } from "vitest";
import { copyBuild } from "./copy-build.ts";
import { simulator } from "./simulator.ts";

test.each([
  {
    bug: "a compaction drops the earlier summary",
    kind: "harness",
    path: "core/src/context/compaction.ts",
    code: 'entries[0]?.type === "compaction" ? entries[0].summary : ""',
    planted: '""',
    breaks: "a summary covers all that it replaces",
  },
  {
    bug: "a compaction drops the newest message",
    kind: "harness",
    path: "core/src/context/compaction.ts",
    code: "rest.filter((item) => !before(item))",
    planted: "rest.filter((item) => !before(item)).slice(0, -1)",
    breaks: "a summary covers all that it replaces",
  },
  {
    bug: "a Retry-After is ignored",
    kind: "harness",
    path: "core/src/transitions/retry.ts",
    code: "Math.max(now + jittered, retryAfterAt(failed, now))",
    planted: "now + jittered",
    breaks: "a Retry-After is honoured",
  },
  {
    bug: "a before_tool that throws lets the tool run",
    kind: "harness",
    path: "runtime/src/drive/run-hook.ts",
    code: "throw new HookFailed(name, cause);",
    planted: 'if (name !== "before_tool") throw new HookFailed(name, cause);',
    breaks: "a hook that fails stops what it guards",
  },
  {
    bug: "a subagent that failed is reported as a success",
    kind: "harness",
    path: "core/src/context/reports.ts",
    code: "(result)}`, isError: true",
    planted: "(result)}`, isError: false",
    breaks: "a parent hears how its subagent ended",
  },
  {
    bug: "an outbox acknowledges before it delivers",
    kind: "host",
    path: "host/src/outbox.ts",
    code: "await this.#handle(found.item);",
    planted: "await this.#shelf.acknowledge(id); await this.#handle(found.item); return;",
    breaks: "an outbox keeps an item until its handler returns",
  },
  {
    bug: "the sweep of a cluster passes over what is due",
    kind: "cluster",
    path: "cluster/src/wakes.ts",
    code: "found.map(({ session, called })",
    planted: "found.filter((one) => one.called).map(({ session, called })",
    breaks: "due work is done in time",
  },
  {
    bug: "a torn JSONL tail is left in place",
    kind: "files",
    path: "storage-jsonl/src/writer.ts",
    code: "await writer.#setTailAside();",
    planted: ";",
    breaks: "the store works whenever its disk does",
  },
  {
    bug: "a JSONL rewrite has no directory sync",
    kind: "files",
    path: "storage-jsonl/src/writer.ts",
    code: "if (durable) await syncDirectory(paths.directory);\n      this.#identity",
    planted: "this.#identity",
    breaks: "what was synced survives power loss",
  },
])("the simulator finds that $bug", async ({ kind, path, code, planted, breaks }) => {
  const copy = copyBuild();
  copy.replace(path, code, planted);
  const { status, output } = await simulator({ kind, runs: 1000 }, copy.main);
  expect(/^Seed \d+ breaks "(.*?)"/.exec(output)?.[1], output).toBe(breaks);
  expect(status).toBe(1);
});
