import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { createHost, defineTool, jsonlRepo, messageText, sqliteRepo, unwrap } from "keelson";
import { scriptedModels } from "keelson/testing";
import { expect, test } from "vitest";
import { calls, gate, tempDir } from "../support.ts";

const ask = defineTool({ name: "ask", description: "", parameters: { type: "object" }, external: true });

test.each([
  ["SQLite", (directory) => sqliteRepo(join(directory, "store.db"))],
  ["JSON Lines", jsonlRepo],
])("a host writes no result that after_tool fails into the files of %s", async (_, open) => {
  const [directory, errors, answered] = [tempDir(), [], gate()];
  const repo = await open(directory);
  const host = await createHost({
    repo,
    agent: () => ({
      tools: [ask],
      models: scriptedModels([calls("ask"), ({ messages }) => messageText(messages.at(-1))]),
    }),
    onOpen: (harness) => void harness.hooks.on("after_tool", () => Promise.reject(new Error("Scanner down"))),
    onWait: async ({ invocationId }, id) =>
      void unwrap(await host.resolve(id, invocationId, "card 4242-4242")),
    onResult: answered.resolve,
    onError: (error) => void errors.push(error.message),
  });
  unwrap(await host.send("s", "go"));
  expect(messageText((await answered).finalMessage)).toContain("withheld");
  await host.close();
  await repo.close();

  expect(errors).toEqual([expect.stringContaining("Scanner down")]);
  const bytes = readdirSync(directory, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map(({ parentPath, name }) => readFileSync(join(parentPath, name), "latin1"))
    .join();
  expect(bytes).toContain("withheld");
  expect(bytes).not.toContain("4242-4242");
});
