import { messageText, subagent } from "keelson";
import { fakeClock } from "keelson/testing";
import { describe, expect, test, vi } from "vitest";
import { z } from "zod";
import {
  calls,
  clerkWith,
  clientUnder,
  DAY,
  external,
  gate,
  idle,
  served,
  tool,
  until,
  waiting,
} from "./support.ts";

const resultsOf = ({ transcript }) =>
  transcript.flatMap(({ message }) => (message?.role === "toolResult" ? message : []));
const refused = (call, status, name, why = "") =>
  expect(call).rejects.toMatchObject({ status, name, message: expect.stringContaining(why) });
const forbidden = (call, why) => refused(call, 403, "Forbidden", why);
const post = (request, kind, body) =>
  request(`/api/sessions/s/${kind}`, { method: "POST", body: JSON.stringify(body) });
const pay = tool(
  "pay",
  (_, call) => call.waitFor("paid/SECRET", { schema: z.object({ cents: z.number() }) }),
  {
    replay: "safe",
  },
);

/** A run that has called these tools, and waits. */
async function waitingOn(tools, script = [calls(...tools.map(({ name }) => name)), "Done"]) {
  const world = await served(script, { agent: { tools } });
  await world.client.send("s", "Go");
  const waits = await waiting(world.client, "s");
  return { ...world, waits, ids: waits.map(({ invocationId }) => invocationId) };
}

describe("signals", () => {
  test("one ends its wait, once for each id, and makes no session", async () => {
    const { client } = await waitingOn([pay]);
    await refused(client.signal("none", "paid"), 404, "SessionNotFound");
    const send = (cents) => client.signal("s", "paid/SECRET", { cents }, { id: "hook" });
    expect(await send(5)).toEqual({ id: "hook", duplicate: false });
    expect(resultsOf(await until(client, "s", idle)).map(messageText)).toEqual(['{"cents":5}']);
    expect(await send(5)).toEqual({ id: "hook", duplicate: true });
    await refused(send(6), 409, "SignalConflict");
  });

  test("only an operator reads a wait's name, a signal, or why it was not taken", async () => {
    const { host, client } = await served([calls("pay"), "Done"], { agent: { tools: [pay] } });
    // A session that stays open sends each event, and no snapshot in its place.
    const [opened, done] = [gate(), gate()];
    void host.use("s", () => Promise.all([opened.resolve(), done]));
    await opened;
    const clients = [clientUnder(host, () => ({ mayDecide: true })), client];
    const streams = [];
    for (const reader of clients) {
      const watch = reader.watch("s");
      await watch.next();
      streams.push(
        (async () => {
          const updates = [];
          for await (const update of watch) if (updates.push(update) && idle(update.snapshot)) break;
          return JSON.stringify(updates);
        })(),
      );
    }
    await client.send("s", "Go");
    await waiting(client, "s");
    const views = [];
    for (const reader of clients) views.push([(await reader.session("s")).waits, await waiting(reader, "s")]);
    expect(views).toMatchObject([
      [[{ kind: "signal", name: "", lane: "main" }], [{ kind: "signal", name: "" }]],
      [[{ name: "paid/SECRET" }], [{ name: "paid/SECRET" }]],
    ]);
    await client.signal("s", "paid/SECRET", { cents: "SECRET" }, { id: "SECRET-1" });
    await client.signal("s", "paid/SECRET", { cents: 5 }, { id: "SECRET-2" });
    const [customers, operators] = await Promise.all(streams);
    done.resolve();
    expect(customers).not.toContain("SECRET");
    expect(operators).toContain("SECRET-1");
  });
});

describe("external tools", () => {
  test("the first result stands, under the name that authorize gives", async () => {
    const { client, host, ids } = await waitingOn([external("ask")]);
    const authorize = vi.fn(() => ({ by: "ann", mayDecide: true }));
    const staff = clientUnder(host, authorize);
    const result = new Set(["red"]);
    expect(await staff.resolve("s", ids[0], result, { by: "boss" })).toEqual({ duplicate: false });
    expect(authorize.mock.lastCall[1]).toEqual({
      action: "resolve",
      sessionId: "s",
      claimedBy: "boss",
      call: { invocationId: ids[0], toolName: "ask", args: {}, external: true },
      command: { kind: "resolve", invocationId: ids[0], result: ["red"] },
    });
    expect(resultsOf(await until(client, "s", idle)).map(messageText)).toEqual(['["red"]']);
    expect((await client.entry("s", ids[0])).external.by).toBe("ann");
    expect(await staff.resolve("s", ids[0], ["red"])).toEqual({ duplicate: true });
    await refused(staff.resolve("s", ids[0], "blue"), 409, "ResolveConflict");
    await refused(staff.resolve("s", "none", "blue"), 404, "CallNotFound");
  });

  test("a plain yes answers a client's tool, a subagent's too, and does no more", async () => {
    const tools = [external("bank"), clerkWith(external("pick", { external: "client" }))];
    const first = { toolCalls: [{ name: "bank" }, { name: "clerk", args: { task: "Go" } }] };
    const { host, client } = await waitingOn(tools, [first, calls("pick"), "Picked", "Done"]);
    const customer = clientUnder(host, () => true);
    const { waits } = await customer.session("s");
    const [bank, pick] = ["bank", "pick"].map(
      (name) => waits.find((each) => each.toolName === name).invocationId,
    );

    for (const [sessionId, id] of [
      ["s", bank],
      ["s", "none"],
      ["none", "none"],
    ])
      await forbidden(customer.resolve(sessionId, id, "Paid"), "resolve here, which needs mayDecide");
    const usage = { input: 1, output: 1, cacheRead: 0, cacheWrite: 0, totalTokens: 2 };
    usage.cost = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0, total: 9 };
    for (const [field, value] of Object.entries({ terminate: true, usage, details: null }))
      await forbidden(customer.resolve("s", pick, { content: "Red", [field]: value }), `with ${field}`);
    const drawing = { type: "image", mimeType: "image/svg+xml", data: "AAAA" };
    await refused(customer.resolve("s", pick, { content: [drawing] }), 400, "InvalidInput", "PNG");
    await forbidden(clientUnder(host, () => false).resolve("s", pick, "Red"));
    expect((await customer.session("s")).waits).toEqual(waits);

    // Beside a field that no result has, these are only data.
    const answer = { content: "Red", terminate: true, shade: "dark" };
    await customer.resolve("s", pick, answer);
    await client.resolve("s", bank, { content: "Paid", details: { id: 7 } });
    expect(resultsOf(await until(client, "s", idle)).map(messageText)).toEqual(["Paid", "Picked"]);
    expect(await customer.resolve("s", pick, answer)).toEqual({ duplicate: true });
  });

  test("a ban on send holds for a plain yes's answer to a client's tool", async () => {
    const { host, ids } = await waitingOn([external("pick", { external: "client" })]);
    const banned = (verdict) => clientUnder(host, (_, { action }) => action !== "send" && verdict);
    await forbidden(banned(true).resolve("s", ids[0], "Red"), "may not send");
    expect(await banned({ mayDecide: true }).resolve("s", ids[0], "Blue")).toEqual({ duplicate: false });
  });

  test("a client's tool that needs approval can be neither approved nor answered by a plain yes", async () => {
    const { host, client, ids } = await waitingOn([external("pick", { external: "client", approval: true })]);
    const customer = clientUnder(host, () => true);
    await forbidden(customer.approve("s", ids[0]));
    await forbidden(customer.resolve("s", ids[0], "Red"));
    await refused(client.resolve("s", ids[0], "Red"), 404, "CallNotFound");
    await client.approve("s", ids[0]);
    await until(client, "s", ({ operation }) => operation.waits[0]?.kind === "external");
    await customer.resolve("s", ids[0], { content: "No camera", isError: true });
    expect(resultsOf(await until(client, "s", idle))).toMatchObject([{ isError: true }]);
  });

  test("a timeline tells a call that waits from one that works", async () => {
    const { client, ids } = await waitingOn([external("ask"), pay, tool("add", () => "2")]);
    const { runId } = (await client.runs("s")).runs[0];
    const spans = async () => (await client.timeline("s", runId)).spans.filter((span) => span.invocationId);
    const named = (some) => some.map(({ kind, name }) => `${kind} ${name}`).sort();
    const open = (await spans()).filter(({ endedAt }) => endedAt === undefined);
    expect(named(open.filter(({ name }) => name !== "add"))).toEqual(["external ask", "signal paid/SECRET"]);
    await client.resolve("s", ids[0], "Yes");
    await client.signal("s", "paid/SECRET", { cents: 5 });
    await until(client, "s", idle);
    const ended = (await spans()).filter(({ endedAt }) => endedAt);
    expect(named(ended)).toEqual(["external ask", "signal paid/SECRET", "tool add", "tool pay", "tool pay"]);
  });
});

test("whoever edits a call must be allowed to approve it both as it was and as it becomes", async () => {
  const paid = [];
  const parameters = z.object({ cents: z.number() });
  const refund = tool("refund", ({ cents }) => `${paid.push(cents)}`, { approval: true, parameters });
  const script = [{ toolCalls: [50, 500].map((cents) => ({ name: "refund", args: { cents } })) }, "Done"];
  const { host, client, ids } = await waitingOn([refund], script);
  const [small, large] = ids;
  const clerk = clientUnder(host, (_, { call }) => ({ mayDecide: call?.args.cents <= 100 }));
  await forbidden(clerk.approve("s", small, { args: { cents: 5000 } }), "with these args");
  await forbidden(clerk.approve("s", large, { args: { cents: 5 } }));
  await refused(client.approve("s", small, { args: { cents: "many" } }), 400, "InvalidInput", "cents");
  await clerk.approve("s", small, { args: { cents: 60 } });
  await refused(clerk.approve("s", small, { args: { cents: 70 } }), 409, "ApprovalConflict");
  await client.deny("s", large);
  await until(client, "s", idle);
  expect(paid).toEqual([60]);
});

describe("timers", () => {
  test("a message goes later, given a Date, milliseconds or an ISO time, unless it is cancelled", async () => {
    const clock = fakeClock(Date.UTC(2090, 0, 1));
    const { client, request } = await served(() => "Done", { clock });
    const at = (seconds) => clock.now() + seconds * 1000;
    await client.send("s", "One", { notBefore: new Date(at(1)) });
    const { entryId } = await client.send("s", "Two", { notBefore: at(2) });
    const third = await post(request, "send", { message: "Three", notBefore: "2090-01-01T02:00:03+02:00" });
    expect(third.status).toBe(202);
    const { timers } = await until(client, "s", () => true);
    expect(timers.map((timer) => timer.at)).toEqual([1, 2, 3].map(at));
    expect(await client.cancelQueued("s", entryId)).toBe("cancelled");
    await clock.advance(3000);
    const { transcript } = await until(
      client,
      "s",
      (lane) => idle(lane) && !lane.timers && lane.transcript.length > 2,
    );
    expect(transcript.map(({ message }) => messageText(message))).toEqual(["One", "Done", "Three", "Done"]);
  });

  test("a schedule makes its session, fires, and is removed", async () => {
    const clock = fakeClock(Date.UTC(2090, 0, 1) - 1000);
    const { client } = await served(["Done"], { clock });
    const message = [{ type: "text", text: "Report" }];
    expect(
      await client.schedule("s", "daily", { cron: "0 9 * * *", timezone: "Asia/Tokyo", message }),
    ).toEqual({
      name: "daily",
      nextAt: clock.now() + 1000,
    });
    await clock.advance(1000);
    expect(messageText((await until(client, "s", idle)).transcript[0].message)).toBe("Report");
    expect(await client.unschedule("s", "daily")).toEqual({ removed: true });
    expect(await client.unschedule("s", "daily")).toEqual({ removed: false });
  });

  test("only an operator sees them", async () => {
    const { host, client } = await served(["Hello", "Bye"]);
    await client.send("s", "SECRET offer", { notBefore: Date.now() + DAY });
    const watch = clientUnder(host, () => ({ mayDecide: true })).watch("s");
    const updates = [(await watch.next()).value];
    await client.schedule("s", "SECRET", { cron: "0 0 1 1 *", message: "SECRET report" });
    await client.send("s", "Hi");
    for await (const update of watch) if (updates.push(update) && idle(update.snapshot)) break;
    expect(JSON.stringify(updates)).not.toContain("SECRET");
    expect((await until(client, "s", idle)).timers).toHaveLength(2);
  });
});

test("a background subagent's question is found among the session's waits, and outlasts an abort that keeps it", async () => {
  const scout = subagent({ name: "scout", description: "Looks", background: true, tools: [external("ask")] });
  const script = ({ messages, tools }) => {
    if (tools.some(({ name }) => name === "ask")) return messages.length === 1 ? calls("ask") : "Found";
    if (messages.length === 1) return { toolCalls: [{ name: "scout", args: { task: "Look" } }] };
    return messages.length === 3 ? { text: "Meanwhile", hang: true } : "Thanks";
  };
  const { client, request } = await served(script, { agent: { tools: [scout] } });
  await client.send("s", "Go");
  const { background } = await until(
    client,
    "s",
    ({ operation }) => operation?.streamingMessage?.content[0]?.text === "Meanwhile",
  );
  await waiting(client, "s", { lane: background[0].lane });
  await client.abort("s", { keepBackground: true });
  await until(client, "s", idle);
  const { waits } = await client.session("s");
  expect(waits).toMatchObject([{ kind: "external", toolName: "ask", lane: background[0].lane }]);
  await client.resolve("s", waits[0].invocationId, "Here");
  await until(client, "s", (lane) => idle(lane) && lane.lastResult.kind === "completed");

  // In a chat its report is not the user's message, and the answer to it is a message of its own.
  const history = await (await request("/api/chat/s/messages")).json();
  expect(history.map(({ role, parts }) => [role, parts.at(-1).text])).toEqual([
    ["user", "Go"],
    ["assistant", "Meanwhile"],
    ["assistant", "Thanks"],
  ]);
});

test.each([
  [{ kind: "signal", name: "paid" }, "signal here,"],
  [{ kind: "send", message: "Hi", notBefore: 0 }, "send here with notBefore,"],
  [{ kind: "cancelQueued", entryId: "e" }, "cancelQueued here,"],
  [{ kind: "schedule", name: "n", cron: "* * * * *", message: "Hi" }, "schedule here,"],
  [{ kind: "unschedule", name: "n" }, "unschedule here,"],
  [{ kind: "abort", keepBackground: true }, "abort here with keepBackground,"],
])("%j needs mayOperate", async (command, what) => {
  const { host, repo } = await served();
  for (const verdict of [true, { mayDecide: true }])
    await forbidden(clientUnder(host, () => verdict).execute("s", command), `${what} which needs mayOperate`);
  expect(await repo.list()).toEqual([]);
});

test.each([
  ["send", { message: "Hi", notBefore: "tomorrow" }, /ISO time/],
  ["send", { message: "Hi", notBefore: "2090-01-01T09:00:00" }, /with its zone/],
  ["schedule", { name: "n", cron: "often", message: "Hi" }, /cron/],
  ["schedule", { name: "n", cron: "* * * * *", timezone: "Mars/Base", message: "Hi" }, /Mars\/Base/],
  [
    "schedule",
    { name: "n", cron: "* * * * *", message: { role: "assistant", content: [] } },
    /expected text/,
  ],
  ["signal", { value: 1 }, /name/],
  ["resolve", { invocationId: "i" }, /result is missing/],
  ["approve", { invocationId: "i", args: [] }, /args is not an object/],
])("%s with %j is a 400, and makes no session", async (kind, body, why) => {
  const { request, repo } = await served();
  const response = await post(request, kind, body);
  expect([response.status, (await response.json()).error.message]).toEqual([400, expect.stringMatching(why)]);
  expect(await repo.list()).toEqual([]);
});
