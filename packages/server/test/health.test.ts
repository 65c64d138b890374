import { rmSync } from "node:fs";
import { join } from "node:path";
import { createHandler } from "@keelson/server";
import { jsonlRepo, sqliteRepo } from "keelson";
import { expect, onTestFinished, test } from "vitest";
import { served, tempDir } from "./support.ts";

const shown = async (response) => [response.status, await response.json()];

test("the health route needs no token, opens no other route, and fails once the host closes", async () => {
  const { server, host } = await served();
  expect(await shown(await fetch(`${server.url}/api/health`))).toEqual([200, { ok: true }]);
  expect((await fetch(`${server.url}/api/health`, { method: "HEAD" })).status).toBe(200);
  expect((await fetch(`${server.url}/api/health`, { method: "POST" })).status).toBe(404);
  expect((await fetch(`${server.url}/api/health/../sessions`)).status).toBe(401);
  await host.close();
  expect(await shown(await fetch(`${server.url}/api/health`))).toEqual([
    503,
    { ok: false, reason: "closing" },
  ]);
});

test.each([
  ["SQLite", sqliteRepo],
  ["JSONL", jsonlRepo],
])("it fails when a %s store is removed, names no path, and asks no authorize", async (_, openRepo) => {
  const path = join(tempDir(), "store");
  const repo = await openRepo(path);
  onTestFinished(() => repo.close().catch(() => {}));
  const handler = createHandler({ repo, authorize: () => expect.unreachable() });
  const check = async () => shown(await handler(new Request("http://app.test/api/health")));
  expect(await check()).toEqual([200, { ok: true }]);
  rmSync(path, { recursive: true });
  expect(await check()).toEqual([503, { ok: false, reason: "store_failed" }]);
});
