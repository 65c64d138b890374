// Backends, the model port and the host refuse an option that they do not know, as the harness does.
import { join } from "node:path";
import { createHost, jsonlRepo, localModel, memoryRepo, piModels, sqliteRepo } from "keelson";
import { scriptedModels } from "keelson/testing";
import { expect, onTestFinished, test } from "vitest";
import { tempDir } from "../support.ts";

const unknown = (name) => ({
  name: "InvalidInput",
  message: expect.stringContaining(`"${name}" is not an option`),
});

test.each([
  ["readOnly", () => sqliteRepo(join(tempDir(), "a.db"), { readOnly: true })],
  ["sync", () => jsonlRepo(tempDir(), { sync: true })],
  ["apiKey", () => localModel({ baseUrl: "http://127.0.0.1", id: "m", apiKey: "k" })],
  ["apiKeys", () => piModels({ apiKeys: {} })],
  ["onresult", async () => createHost({ repo: await memoryRepo(), agent: () => ({}), onresult() {} })],
])("%s is thrown out where it is no option", async (name, call) => {
  await expect((async () => call())()).rejects.toMatchObject(unknown(name));
});

test("a host refuses them before it makes a session", async () => {
  const repo = await memoryRepo();
  const host = createHost({ repo, agent: () => ({ models: scriptedModels(["Hi"]) }) });
  onTestFinished(() => host.close());
  expect(await host.send("s", "Go", { operationId: "1" })).toMatchObject({ error: unknown("operationId") });
  expect(await host.abort("s", { runId: "1" })).toMatchObject({ error: unknown("runId") });
  await expect(host.watch("s", { name: "side" })).rejects.toMatchObject(unknown("name"));
  await expect(host.watch("s", { lane: null })).rejects.toMatchObject({ name: "InvalidInput" });
  expect(await repo.list()).toEqual([]);
});
