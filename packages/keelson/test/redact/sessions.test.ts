import { createHash } from "node:crypto";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { createHost, jsonlRepo, messageText, sqliteRepo, unwrap } from "keelson";
import { fakeClock, scriptedModels } from "keelson/testing";
import { describe, expect, onTestFinished, test } from "vitest";
import { until } from "../../../runtime/test/support.ts";
import { calls, tempDir, tool } from "../support.ts";

/** Its parts are stored in different escapes, and only the marks between them read the same in all. */
const MARK = "Zq41";
const SECRET = `${MARK}"\\\n${MARK}é漢😀\u2028${MARK}\u0000\ud800${MARK}`;
const hashOf = (data) => createHash("sha256").update(JSON.stringify(data)).digest("base64url");

describe.each([
  ["sqlite", sqliteRepo],
  ["jsonl", jsonlRepo],
])("on %s, no file has the text of", (_, openRepo) => {
  async function site(replies, agent = {}, options = {}) {
    const directory = tempDir();
    const repo = await openRepo(join(directory, "store"));
    const clock = fakeClock();
    const models = scriptedModels((_, index) => replies[index] ?? "ok");
    const host = createHost({ repo, clock, agent: () => ({ models, ...agent }), onError() {}, ...options });
    onTestFinished(() => host.close().then(() => repo.close()));
    const has = (text = MARK) =>
      readdirSync(directory, { recursive: true, withFileTypes: true }).some(
        (file) => file.isFile() && readFileSync(join(file.parentPath, file.name)).includes(text),
      );
    async function entries() {
      const view = await repo.open("s", { readOnly: true });
      return view.scanEntries().finally(() => view.close());
    }
    async function say(...args) {
      const sent = unwrap(await host.send("s", ...args));
      return { ...(await sent.answer()), entryId: sent.entryId };
    }
    const idle = () => until(async () => expect((await repo.list())[0].status).toBe("idle"));
    async function erase(id, text = MARK) {
      expect(has(text)).toBe(true);
      unwrap(await host.redact("s", id));
      expect(has(text)).toBe(false);
    }
    const find = async () => (await entries()).find((entry) => JSON.stringify(entry).includes(MARK)).id;
    return { host, repo, clock, has, entries, say, idle, erase, find };
  }

  test("a result that was checkpointed and memoised, and that onResult has yet to take", async () => {
    async function look(_, call) {
      await call.step("read", () => SECRET);
      await call.update({ content: SECRET }, { checkpoint: true });
      return { content: SECRET, details: { [SECRET]: 1 }, terminate: true };
    }
    const onResult = () => Promise.reject(new Error("Down"));
    const app = await site([calls("look")], { tools: [tool("look", look)] }, { onResult });
    await app.say("Look");
    await app.erase(await app.find());
  });

  test("a response that was streamed and then aborted", async () => {
    const app = await site([{ text: [SECRET, SECRET], hang: true }]);
    await app.host.send("s", "Go");
    await until(() => {
      app.clock.advance(1000);
      expect(app.has()).toBe(true);
    });
    await app.host.abort("s");
    await app.idle();
    await app.erase(await app.find());
  });

  test("a prompt that the failures of its run and of its retries quote", async () => {
    const failure = { error: { message: `Cannot take ${SECRET}` } };
    const app = await site([failure, failure, failure]);
    const { entryId, runId } = await app.say(SECRET, { limits: { maxTurns: 3 }, metadata: { note: SECRET } });
    unwrap(await app.host.continue("s", { failedRun: runId }));
    await app.idle();
    unwrap(await app.host.continue("s", { at: entryId }));
    await app.idle();
    await app.erase(entryId);
    expect((await app.say("Next")).kind).toBe("completed");
  });

  test("a delayed message", async () => {
    const app = await site([]);
    const sent = unwrap(await app.host.send("s", SECRET, { notBefore: app.clock.now() + 5000 }));
    await until(async () => {
      app.clock.advance(5000);
      expect(await app.entries()).toHaveLength(2);
    });
    await sent.answer();
    await app.erase(sent.entryId);
  });

  test("a schedule that was removed after its entry was redacted, once that is repeated", async () => {
    const app = await site([]);
    unwrap(await app.host.schedule("s", "yearly", { cron: "0 0 1 1 *", message: SECRET }));
    const { entryId } = unwrap(await app.host.send("s", "Hello"));
    await app.idle();
    unwrap(await app.host.redact("s", entryId));
    unwrap(await app.host.unschedule("s", "yearly"));
    await app.erase(entryId);
  });

  const listen = () =>
    tool("listen", async (_, call) => (await call.waitFor("pin", { timeoutMs: 0 })) ?? "None", {
      replay: "safe",
    });

  test("a signal that came before its run, nor its fingerprint", async () => {
    const app = await site(["ok", calls("listen")], { tools: [listen()] });
    await app.say("Hello");
    unwrap(await app.host.signal("s", "pin", SECRET));
    await app.say("Listen");
    await app.erase(await app.find(), hashOf(["pin", SECRET]));
    expect(app.has()).toBe(false);
  });

  test("a signal that no wait has taken, which no wait then gets", async () => {
    const app = await site(["ok", calls("listen"), "ok", calls("listen")], { tools: [listen()] });
    await app.say("Hello");
    for (const [id, value] of Object.entries({ a: "First", b: SECRET, c: "Third" }))
      unwrap(await app.host.signal("s", "pin", value, { id }));
    await app.say("Listen");
    await app.erase("b");
    expect(app.has(hashOf(["pin", SECRET]))).toBe(false);
    expect(unwrap(await app.host.signal("s", "pin", SECRET, { id: "b" })).duplicate).toBe(true);
    await app.say("Listen");
    const results = (await app.entries()).filter(({ message }) => message.role === "toolResult");
    expect(results.map(({ message }) => messageText(message))).toEqual(["First", "Third"]);
  });

  test("a message that a fork has too, once it is redacted in both", async () => {
    const app = await site([]);
    const { entryId } = await app.say(SECRET, { metadata: { note: SECRET } });
    await (await app.repo.fork("s", { id: "fork" })).close();
    unwrap(await app.host.redact("fork", entryId));
    await app.erase(entryId);
    expect((await unwrap(await app.host.send("fork", "Next")).answer()).kind).toBe("completed");
  });
});
