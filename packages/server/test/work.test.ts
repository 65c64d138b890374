import { createHandler } from "@keelson/server";
import { write } from "keelson";
import { addresses } from "keelson/core";
import { expect, test } from "vitest";
import { hosting, send } from "../../host/test/support.ts";
import { clientUnder, pagesOf } from "./support.ts";

const MESSAGES = 100;

/** A chat of many messages, whose session is closed. `rowsOf` counts what a request reads of the store. */
async function longChat(options = { idleMs: 0 }) {
  const site = await hosting();
  const host = site.start({ onResult: undefined, ...options });
  const runIds = [];
  for (let count = 0; count < MESSAGES; count++) {
    const sent = await send(host, "s", `m${count}`, { clientData: { chat: { ids: [`m${count}`] } } });
    runIds.unshift((await sent.answer()).runId);
  }
  if (options.idleMs === 0) await site.allClosed();
  const handler = createHandler({ host, authorize: () => true });
  const request = (path, init) => handler(new Request(`http://app.test/api${path}`, init));
  async function rowsOf(path) {
    const before = site.reads.rows;
    const { status, body } = await request(path);
    const reader = body.getReader();
    await reader.read();
    await reader.cancel();
    expect(status).toBe(200);
    return site.reads.rows - before;
  }
  return { site, host, runIds, request, rowsOf, client: clientUnder(host, () => true) };
}

test("what shows the end of a long chat reads only its end", async () => {
  const { rowsOf, runIds } = await longChat();
  expect(await rowsOf("/sessions/s/watch")).toBeGreaterThan(2 * MESSAGES);
  for (const path of [
    "/sessions/s/runs?limit=1",
    `/sessions/s/runs?limit=1&cursor=${runIds[50]}`,
    "/sessions/s/watch?tail=5",
    "/chat/s/changes",
    `/chat/s/messages?from=m${MESSAGES - 1}`,
  ])
    expect(await rowsOf(path), path).toBeLessThan(MESSAGES / 2);
});

test("pages of runs join up, also where results name none before them", async () => {
  const { site, client, runIds } = await longChat();
  const listed = async (limit) =>
    (await pagesOf((cursor) => client.runs("s", { limit, cursor }))).map(({ runs }) =>
      runs.map((run) => run.runId),
    );
  for (const limit of [2, 1000]) expect((await listed(limit)).flat()).toEqual(runIds);

  const session = await site.repo.open("s");
  for (const runId of runIds.slice(-7).reverse()) {
    const { previousId: _, ...unlinked } = await session.getValue(addresses.result(runId));
    await session.commit([write.set(addresses.result(runId), unlinked)]);
  }
  for (const runId of runIds.slice(0, -7).reverse())
    await session.commit([
      write.set(addresses.result(runId), await session.getValue(addresses.result(runId))),
    ]);
  await session.close();
  for (const limit of [2, 3]) {
    const pages = await listed(limit);
    expect([pages.flat(), pages.length]).toEqual([runIds, Math.ceil(MESSAGES / limit)]);
  }
});

test("a redaction far back in a chat changes its version, and has the page load it whole", async () => {
  const { host, request } = await longChat({});
  const watch = await host.watch("s");
  watch.unsubscribe();
  const versionIn = async (response) => /"version":"(.*?)"/.exec(await response.text())[1];
  const fromLast = async () => (await request(`/chat/s/messages?from=m${MESSAGES - 1}`)).json();
  const version = await versionIn(await request("/chat/s/changes"));
  const waiting = await request(`/chat/s/changes?after=${version}`);
  expect(await fromLast()).toHaveLength(2);
  await host.redact("s", watch.snapshot.transcript[0].id);
  expect(await versionIn(waiting)).not.toBe(version);
  expect(await fromLast()).toHaveLength(2 * MESSAGES);
});

test("a message through the chat route opens no view of the store", async () => {
  const { site, request } = await longChat({});
  site.viewed = [];
  const messages = [{ id: "new", role: "user", parts: [{ type: "text", text: "Hello" }] }];
  const response = await request("/chat", { method: "POST", body: JSON.stringify({ id: "s", messages }) });
  expect(await response.text()).toMatch(/re: Hello.*"finishReason":"stop"/s);
  expect(site.viewed).toEqual([]);
});
