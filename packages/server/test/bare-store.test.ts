import { join } from "node:path";
import { serve } from "@keelson/server";
import { createClient } from "@keelson/server/client";
import { AgentHarness, jsonlStore, Repo, sqliteStore } from "keelson";
import { scriptedModels } from "keelson/testing";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { calls, clerkWith, served, tempDir, tool, until } from "./support.ts";

describe.each([
  ["sqlite", (directory) => sqliteStore(join(directory, "store.db"))],
  ["jsonl", jsonlStore],
])("a server on a bare %s store", (_, openStore) => {
  /** A repo to write to, and a server that has only its files. */
  async function shown() {
    const directory = tempDir();
    const [writer, store] = [new Repo(await openStore(directory)), await openStore(directory)];
    const repo = new Repo(store);
    const server = await serve({ repo });
    onTestFinished(async () => {
      await server.close();
      await Promise.all([writer.close(), repo.close()]);
    });
    return { writer, store, client: createClient({ url: `${server.url}/api`, token: server.token }) };
  }

  test("says what a host says of a run whose subagent waits for approval", async () => {
    const { writer, client } = await shown();
    const tools = [clerkWith(tool("refund", () => "ok", { approval: true }))];
    const script = [{ toolCalls: [{ name: "clerk", args: { task: "Go" } }] }, calls("refund")];
    const hosted = await served(script, { repo: writer, agent: { tools } });
    await hosted.client.send("s", "Go");
    await until(hosted.client, "s", ({ operation }) => operation?.status === "waiting");

    for (const reader of [hosted.client, client]) {
      expect((await reader.sessions()).sessions).toMatchObject([{ id: "s", status: "waiting" }]);
      expect((await reader.session("s")).lanes).toEqual([
        { name: "main", tipId: expect.any(String), status: "waiting" },
        {
          name: expect.stringContaining("clerk"),
          tipId: expect.any(String),
          status: "waiting",
          subagent: expect.objectContaining({ name: "clerk", task: "Go", status: "waiting" }),
        },
      ]);
      expect((await until(reader, "s", () => true)).operation).toMatchObject({
        status: "waiting",
        waits: [{ kind: "child" }, { kind: "approval", toolName: "refund" }],
      });
    }
  });

  test("opens no session for 200 watchers of idle ones, and then only the one that changes", async () => {
    const { writer, store, client } = await shown();
    const ids = Array.from({ length: 200 }, (_, index) => `s${index}`);
    for (const id of ids) await (await writer.create({ id })).close();
    const watches = ids.map((id) => client.watch(id));
    await Promise.all(watches.map((watch) => watch.next()));

    const [opens, polls] = [vi.spyOn(store, "open"), vi.spyOn(store, "revisions")];
    await vi.waitFor(() => expect(polls.mock.calls.length).toBeGreaterThan(3), 20_000);
    expect(polls.mock.lastCall[0]).toHaveLength(200);
    expect(opens).not.toHaveBeenCalled();

    const { harness } = await AgentHarness.create({
      session: await writer.open("s7"),
      models: scriptedModels(["Hello"]),
    });
    await harness.prompt("Hi");
    await harness.close();
    for await (const { snapshot } of watches[7]) if (snapshot.lastResult) break;
    expect(new Set(opens.mock.calls.map(([id]) => id))).toEqual(new Set(["s7"]));
    await Promise.all(watches.map((watch) => watch.return()));
  });
});
