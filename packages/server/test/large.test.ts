import { spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { createHandler } from "@keelson/server";
import { createClient } from "@keelson/server/client";
import { messageText, sqliteRepo, write } from "keelson";
import { addresses, laneHead } from "keelson/core";
import { expect, onTestFinished, test } from "vitest";
import { storeLargeRun } from "../../../scripts/faults/large-run.mjs";
import { openChat, served, tempDir, until } from "./support.ts";

const MB = 1e6;
const SERVER = fileURLToPath(new URL("capped-server.mjs", import.meta.url));
const outputsOf = (messages) =>
  messages
    .flatMap(({ parts }) => parts.filter(({ state }) => state === "output-available"))
    .map(({ output }) => output);

/** A chain of users' messages, as the main lane of the session `s`. */
async function storeMessages(repo, contents) {
  const session = await repo.create({ id: "s" });
  const entries = contents.map((content, index) => {
    const place = { id: `e${index}`, parentId: index ? `e${index - 1}` : null, timestamp: 1 };
    return write.entry({ ...place, type: "message", message: { role: "user", content, timestamp: 1 } });
  });
  await session.commit([...entries, write.set(laneHead("main"), { tipId: `e${contents.length - 1}` })]);
  await session.close();
}

// A third of the results are details, a third text and a third images. Holding on to any one third would pass the cap.
test("a run with 300 results of 1 MB gives its history, replay, timeline, tree and entries under a 100 MB heap", async () => {
  const file = join(tempDir(), "store.db");
  const repo = await sqliteRepo(file, { durability: "process" });
  const { runId, resultIds } = await storeLargeRun(repo, "s", { count: 300, bytes: MB, open: true });
  await repo.close();
  const child = spawn(process.execPath, ["--max-old-space-size=100", SERVER, file]);
  onTestFinished(() => void child.kill("SIGKILL"));
  const [url] = await once(createInterface(child.stdout), "line");
  const client = createClient({ url: `${url}/api`, token: "t" });
  const get = (path) => fetch(`${url}/api${path}`, { headers: { authorization: "Bearer t" } });

  const [history, { spans }, { branches }, page] = await Promise.all([
    get("/chat/s/messages").then((response) => response.json()),
    client.timeline("s", runId),
    client.tree("s"),
    client.entries("s"),
  ]);
  expect(outputsOf(history)).toHaveLength(300);
  const replay = await (await get("/chat/s/stream")).text();
  expect(replay.match(/"tool-output-available"/g)).toHaveLength(300);
  expect(spans.filter(({ kind }) => kind === "tool")).toHaveLength(300);
  expect(branches).toMatchObject([{ entryCount: 602, lanes: ["main"] }]);
  expect(page.next).toBe(page.entries.at(-1).parentId);
  expect((await client.entry("s", resultIds[0])).message.details.filler).toHaveLength(MB);
});

test("a page of entries that is cut by bytes says where the next starts, also after an entry larger than a page", async () => {
  const { repo, client } = await served();
  const sizes = [1, 9 * MB, 1, 3 * MB, 3 * MB, 3 * MB, 1];
  await storeMessages(
    repo,
    sizes.map((size) => "x".repeat(size)),
  );
  const pages = [await client.entries("s")];
  while (pages.at(-1).next) pages.push(await client.entries("s", { from: pages.at(-1).next }));
  expect(pages.map(({ entries }) => entries.map(({ message }) => message.content.length))).toEqual([
    [1, 3 * MB, 3 * MB, 3 * MB],
    [1, 9 * MB],
    [1],
  ]);
  await expect(client.entry("s", "absent")).rejects.toMatchObject({ status: 404, name: "EntryNotFound" });
});

test("a page of runs that is cut by bytes goes on from its cursor", async () => {
  const { repo, client } = await served();
  const session = await repo.create({ id: "s" });
  // The ids are not in the order of the runs.
  const runIds = ["d", "b", "g", "a", "ab", "f", "c"];
  const error = { code: "hook_failed", message: "x".repeat(3 * MB) };
  await session.commit(
    runIds.map((runId) => write.set(addresses.result(runId), { runId, lane: "main", kind: "failed", error })),
  );
  await session.close();
  const pages = [await client.runs("s")];
  while (pages.at(-1).cursor) pages.push(await client.runs("s", { cursor: pages.at(-1).cursor }));
  expect(pages.map(({ runs }) => runs.map(({ runId }) => runId))).toEqual([
    ["c", "f", "ab"],
    ["a", "g", "b"],
    ["d"],
  ]);
});

test("a chat's history and its replay cut the same older results, and name the entries that have them", async () => {
  const setup = await served();
  const { resultIds } = await storeLargeRun(setup.repo, "s", {
    count: 12,
    bytes: MB,
    kinds: ["text"],
    open: true,
  });
  const outputs = outputsOf(await (await setup.request("/api/chat/s/messages")).json());
  expect(outputs.map((output) => output.length === MB)).toEqual([
    ...Array(3).fill(false),
    ...Array(9).fill(true),
  ]);
  expect(outputs[1]).toBe(
    `${"1".padEnd(1000, "A")}… [Left out: 999000 more characters. Entry ${resultIds[1]} has all of it.]`,
  );
  expect(messageText((await setup.client.entry("s", resultIds[1])).message)).toHaveLength(MB);

  const chat = openChat({ ...setup, chatId: "s" });
  await chat.resumeStream();
  expect(outputsOf(chat.messages).map(({ length }) => length)).toEqual(outputs.map(({ length }) => length));
});

test("an older image in a chat's history gives way to a note", async () => {
  const { repo, request } = await served();
  const photo = [{ type: "image", mimeType: "image/png", data: "A".repeat(5 * MB) }];
  await storeMessages(repo, [photo, photo, photo]);
  const history = await (await request("/api/chat/s/messages")).json();
  expect(history.map(({ parts: [{ text, url }] }) => text ?? url.length > 5 * MB)).toEqual([
    "[Left out: an image. Entry e0 has all of it.]",
    true,
    true,
  ]);
});

test("a history that is too large even when cut is refused, with a limit that fits", async () => {
  const { repo, request } = await served();
  const blocks = Array(1000).fill({ type: "text", text: "x".repeat(1000) });
  await storeMessages(repo, Array(36).fill(blocks));
  const refusal = await request("/api/chat/s/messages");
  expect(refusal.status).toBe(400);
  const [, limit] = /a limit of at most (\d+)/.exec((await refusal.json()).error.message);
  expect(await (await request(`/api/chat/s/messages?limit=${limit}`)).json()).toHaveLength(Number(limit));
});

test("a snapshot of several megabytes leaves in pieces, and arrives as one", async () => {
  const { repo, host, client } = await served();
  const contents = ["a", "b", "c"].map((letter) => letter.repeat(2 * MB));
  await storeMessages(repo, contents);
  const handler = createHandler({ host, authorize: () => true });
  const reader = (await handler(new Request("http://localhost/api/sessions/s/watch"))).body.getReader();
  expect((await reader.read()).value.length).toBeLessThan(3 * MB);
  await reader.cancel();
  const { transcript } = await until(client, "s", () => true);
  expect(transcript.map(({ message }, index) => message.content === contents[index])).toEqual([
    true,
    true,
    true,
  ]);
});
