import { messageText, unwrap, value } from "keelson";
import { scriptedModels } from "keelson/testing";
import { expect } from "vitest";
import { gate } from "../../keelson/test/support.ts";
import { startProxy } from "../../storage-postgres/test/proxy.ts";
import { eventually, usePostgres } from "../../storage-postgres/test/setup.ts";
import { agentWith, answer, join } from "./support.ts";

const { postgres, test } = usePostgres("the cluster's tests of a message's way");
const STAYS = { agent: agentWith(), idleMs: 3_600_000 };

const said = async (sent) => messageText((await answer(sent)).finalMessage);
const posted = async (url) => (await postgres.sql(url, "SELECT FROM commands")).length;

/** A worker that holds session "s", after one message through the mailbox. */
async function holding(url, options = {}) {
  const worker = await join(url, { ...STAYS, ...options });
  await answer(worker.send("s", "first", { id: "first" }));
  return worker;
}

test("a message passes the mailbox by on the node that holds its session, and keeps its order and its id", async () => {
  const url = postgres.newUrl();
  const worker = await holding(url);
  const sent = await Promise.all(["a", "b", "c"].map((id) => worker.send("s", id, { id })));
  expect(await posted(url)).toBe(1);
  await Promise.all(sent.map(answer));
  const [{ texts }] = await postgres.sql(
    url,
    `SELECT array_agg(json::json #>> '{message,content,0,text}' ORDER BY seq) AS texts FROM entries
      WHERE json::json #>> '{message,role}' = 'user'`,
  );
  expect(texts).toEqual(["first", "a", "b", "c"]);
  expect(unwrap(await worker.send("s", "a", { id: "a" })).duplicate).toBe(true);
  expect((await worker.send("s", "other", { id: "a" })).error.name).toBe("SendConflict");
});

test("a node that has lost its session, and does not know yet, has its message applied by the next holder", async () => {
  const url = postgres.newUrl();
  const worker = await holding(url, { leaseMs: 3_600_000 });
  await postgres.sql(url, "SET keelson.format = 2; DELETE FROM owners");
  const other = await join(url, STAYS);
  const sent = await worker.send("s", "third", { ifTip: (await answer(other.send("s", "second"))).tipId });
  expect([unwrap(sent).duplicate, await said(sent)]).toEqual([false, "re: third"]);
  // With so long a lease it still believes that it holds the session, and could take every wake for it.
  await worker.close({ timeoutMs: 0 });
  await postgres.sql(url, "SET keelson.format = 2; DELETE FROM owners");
  expect(await said(other.send("s", "fourth"))).toBe("re: fourth");
});

test("a message whose commit's answer is lost is stored once, and is no duplicate to its sender", async () => {
  const url = postgres.newUrl();
  const proxy = await startProxy(url);
  const worker = await holding(proxy.url);
  proxy.onRequest = (request) => {
    if (!request.includes("only once")) return undefined;
    proxy.onRequest = () => undefined;
    return "drop";
  };
  const sent = await worker.send("s", "only once");
  expect([unwrap(sent).duplicate, await said(sent)]).toEqual([false, "re: only once"]);
  expect(await postgres.sql(url, `SELECT FROM entries WHERE json LIKE '%"only once"%'`)).toHaveLength(1);
});

test.for(["its own", "another"])(
  "a message on which a listener hangs goes with a delete on %s node",
  async (node) => {
    const url = postgres.newUrl();
    const [hung, never] = [gate(), gate()];
    let hangs = false;
    const onOpen = (harness) => harness.events.on("run_start", () => hangs && (hung.resolve() ?? never));
    const worker = await holding(url, { onOpen });
    const deleter = node === "another" ? await join(url) : worker;
    hangs = true;
    const sent = worker.send("s", "the second");
    await hung;
    expect(unwrap(await deleter.delete("s"))).toEqual({ deleted: true });
    expect((await sent).error?.name).toBe("SessionNotFound");
    never.resolve();
    await eventually(async () => expect(await worker.repo.list()).toEqual([]));
  },
);

test("a result is read from another node whatever its run is called, and whatever its output holds", async () => {
  const url = postgres.newUrl();
  const text = JSON.stringify({ finalEntryId: "none", runId: "none", text: "\0" });
  await join(url, { agent: () => ({ models: scriptedModels(() => text) }) });
  const front = await join(url);
  const metadata = { finalEntryId: "none", runId: "none" };
  const first = await answer(front.send("s", "Hi", { output: { type: "object" }, metadata }));
  expect([first.output.text, messageText(first.finalMessage)]).toEqual(["\0", text]);
  const operationId = `"\0${"long".repeat(100)}`;
  const again = unwrap(await front.compact("s", { operationId }));
  expect(await again.result()).toMatchObject({ runId: operationId });
});

test("a message reaches a session after a commit that was not its harness's has lost its answer", async () => {
  const proxy = await startProxy(postgres.newUrl());
  const sessions = [];
  const worker = await holding(proxy.url, { onOpen: ({ session }) => sessions.push(session) });
  proxy.onRequest = (request) => (request.includes("a note") ? "drop" : undefined);
  await expect(sessions[0].setValue(value("app"), "a note")).rejects.toMatchObject({ name: "StoreFailed" });
  expect(await said(worker.send("s", "second"))).toBe("re: second");
  expect(worker.errors[0]).toMatchObject({ name: "HarnessFault" });
});
