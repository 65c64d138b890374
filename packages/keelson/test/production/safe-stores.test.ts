import { existsSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { createHost, defineTool, jsonlRepo, sqliteRepo, unwrap } from "keelson";
import { scriptedModels } from "keelson/testing";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { obedient } from "../../../runtime/test/support.ts";
import { tempDir } from "../support.ts";

const OPENERS = {
  sqlite: (folder, options) => sqliteRepo(join(folder, "agent.db"), options),
  jsonl: jsonlRepo,
};

async function startHost(backend, { durability = "power", script = obedient, tools = [] } = {}) {
  const folder = join(tempDir(), "store");
  const repo = await OPENERS[backend](folder, { durability });
  const host = createHost({ repo, agent: () => ({ models: scriptedModels(script), tools }), onError() {} });
  onTestFinished(() => host.close().finally(() => repo.close()));
  const ask = async (text) => unwrap(await host.send("s", text, { id: text })).answer();
  return { folder, repo, host, ask, removeFolder: () => rmSync(folder, { recursive: true }) };
}

describe.each([
  ["sqlite", "power"],
  ["sqlite", "process"],
  ["jsonl", "power"],
  ["jsonl", "process"],
])("when the folder of a %s store with durability %s is removed under a host", (backend, durability) => {
  test("none of 20 sends is acknowledged", async () => {
    const { folder, host, ask, removeFolder } = await startHost(backend, { durability });
    await ask("before");
    removeFolder();
    for (let n = 0; n < 20; n++) {
      await expect(host.send(n % 2 ? `new-${n}` : "s", `message ${n}`)).rejects.toThrow(
        "removed or replaced",
      );
    }
    expect(existsSync(folder)).toBe(false);
  });

  test("a repeated send is not acknowledged", async () => {
    const { host, ask, removeFolder } = await startHost(backend, { durability });
    await ask("before");
    await host.use("s", async () => {
      removeFolder();
      await expect(host.send("s", "before", { id: "before" })).rejects.toThrow("removed or replaced");
    });
  });

  test("no tool starts", async () => {
    const execute = vi.fn();
    const tools = [
      defineTool({ name: "refund", description: "Pays", parameters: { type: "object" }, execute }),
    ];
    const script = (request) => {
      removeFolder();
      return obedient(request);
    };
    const { host, removeFolder } = await startHost(backend, { durability, script, tools });
    const prompting = host.use("s", async (harness) => (await harness.lane("main")).prompt("call refund"));
    await expect(prompting).rejects.toThrow("removed or replaced");
    expect(execute).not.toHaveBeenCalled();
  });
});

test.each(["sqlite", "jsonl"])(
  "none of a deleted session's 100 messages is in a %s store",
  async (backend) => {
    const { folder, repo, host, ask } = await startHost(backend);
    for (let n = 0; n < 50; n++) await ask(`confidential ${n}`);
    await host.close();
    const holders = () =>
      readdirSync(folder, { withFileTypes: true }).filter(
        (file) => file.isFile() && readFileSync(join(folder, file.name)).includes("confidential"),
      );
    expect(holders()).not.toEqual([]);
    await repo.delete("s");
    await repo.close();
    expect(holders()).toEqual([]);
  },
);
