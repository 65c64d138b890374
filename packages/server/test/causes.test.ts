// A thrown error's causes are for operators. The model and other readers get only a code.
import { messageText } from "keelson";
import { expect, test } from "vitest";
import { world } from "../../keelson/test/support.ts";
import { calls, clientUnder, gate, idle, served, tool, until } from "./support.ts";

const failure = (cause) => new TypeError("fetch failed", { cause });
const refused = (address) =>
  Object.assign(new Error(`connect ECONNREFUSED ${address}`), { code: "ECONNREFUSED" });
const throwing = (name, error) => tool(name, () => Promise.reject(error));
const results = ({ transcript }) => transcript.filter(({ message }) => message.role === "toolResult");

test("only an operator reads them, in events, snapshots and entries", async () => {
  const [thrown, ended] = [gate(), gate()];
  const error = failure(new AggregateError([refused("db.internal:1"), refused("db.internal:2")]));
  const tools = [tool("slow", () => ended), tool("fetch", () => thrown.then(() => Promise.reject(error)))];
  const { host, client, models } = await served([calls("slow", "fetch"), "Sorry"], { agent: { tools } });
  const customer = clientUnder(host, () => true);
  const isStaged = ({ operation }) => operation?.finishedTools.length === 1;
  await client.send("s", "Go");
  const heard = [];
  for await (const update of customer.watch("s")) {
    heard.push(update);
    thrown.resolve();
    if (update.event.type === "tool_end" && isStaged(update.snapshot)) {
      heard.push(await until(customer, "s", isStaged));
      expect((await until(client, "s", isStaged)).operation.finishedTools[0].causes).toHaveLength(2);
      ended.resolve();
    }
    if (idle(update.snapshot)) break;
  }

  const [, entry] = results(await until(client, "s", idle));
  expect([messageText(entry.message), ...entry.causes]).toEqual([
    "fetch failed (ECONNREFUSED)",
    "connect ECONNREFUSED db.internal:1",
    "connect ECONNREFUSED db.internal:2",
  ]);
  heard.push(await customer.entries("s"), await customer.entry("s", entry.id));
  for (const seen of [heard, models.requests]) {
    expect(JSON.stringify(seen)).toContain("fetch failed (ECONNREFUSED)");
    expect(JSON.stringify(seen)).not.toContain("db.internal");
  }
  await client.redact("s", entry.id);
  expect(JSON.stringify(await client.entries("s"))).not.toContain("db.internal");
});

test("they are stored without credentials, and within bounds", async () => {
  const loop = new Error("Again");
  loop.cause = loop;
  const cases = [
    [new Error("No postgres://app:hunter2@db:5432"), ["No postgres://[redacted]@db:5432"]],
    ["POST https://hooks.test/T1/hunter2?a=b gave 500", ["POST https://hooks.test/[redacted] gave 500"]],
    [
      new Error('Sent Bearer hunter2, {"api_key": "hunter 2"}'),
      ['Sent Bearer [redacted] {"api_key": [redacted]}'],
    ],
    [{ message: "401\n\0", code: "hunter2", headers: { cookie: "hunter2" } }, ["401"]],
    [{ headers: { cookie: "hunter2" } }, undefined],
    [Object.defineProperty({}, "code", { get: () => JSON.parse("") }), undefined],
    [loop, ["Again"]],
    ["x".repeat(1e6), ["x".repeat(500)]],
    [Array.from({ length: 99 }).reduce(failure, undefined), Array(8).fill("fetch failed")],
  ];
  const tools = cases.map(([cause], index) => throwing(`t${index}`, failure(cause)));
  const { client } = await served([calls(...tools.map(({ name }) => name)), "Sorry"], { agent: { tools } });
  await client.send("s", "Go");
  const entries = results(await until(client, "s", idle));
  expect(entries.map(({ message, causes }) => [messageText(message), causes])).toEqual(
    cases.map(([, causes]) => ["fetch failed", causes]),
  );
});

test("none passes by an after_tool hook", async () => {
  const tools = [throwing("fetch", failure(refused("db:1")))];
  const { harness } = await world("memory").open([calls("fetch"), "Sorry"], { tools });
  harness.hooks.on("after_tool", () => {});
  await harness.prompt("Go");
  const [{ message, causes }] = results((await harness.watch()).snapshot);
  expect([messageText(message), causes]).toEqual(["fetch failed (ECONNREFUSED)", undefined]);
});
