import { once } from "node:events";
import { serve } from "@hono/node-server";
import { createHandler, Unauthorized } from "@keelson/server";
import { createClient } from "@keelson/server/client";
import { localModel, piModels } from "keelson";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { startModelServer } from "../../../scripts/model-server.mjs";
import { calls, clerkWith, gate, idle, openChat, resyncOnly, served, tool, until } from "./support.ts";

const chatId = "ann/ticket-42";

/** The manual's `authorize` as 0.1.0 had it: a plain yes for a customer's own sessions. */
function customersOwn(request, { sessionId, prefix }) {
  const id = request.headers.get("authorization")?.slice("Bearer ".length);
  if (!id) throw new Unauthorized("Sign in first.");
  return (sessionId ?? prefix ?? "").startsWith(`${id}/`) && { by: id };
}

/** An application on loopback in which Ann is signed in, beside the token holder's server on the same host. */
async function application(script, { authorize = customersOwn, wrap = (host) => host, ...options } = {}) {
  const operator = await served(script, options);
  const errors = [];
  const fetch = createHandler({
    host: wrap(operator.host),
    authorize,
    onError: (error) => errors.push(error),
  });
  const listener = serve({ fetch, hostname: "127.0.0.1", port: 0, overrideGlobalObjects: false });
  await once(listener, "listening");
  onTestFinished(() => listener.close().closeAllConnections());
  const url = `http://127.0.0.1:${listener.address().port}`;
  const headers = { authorization: "Bearer ann" };
  const client = createClient({ url: `${url}/api`, token: "ann" });
  const text = async (path, init) =>
    (await globalThis.fetch(`${url}/api${path}`, { ...init, headers })).text();
  return { operator, errors, client, text, server: { url }, headers, chatId };
}

describe("the right to decide", () => {
  const refunding = (...amounts) => ({
    toolCalls: amounts.map((cents) => ({ name: "refund", args: { cents } })),
  });
  function refunds() {
    const paid = [];
    return { paid, refund: tool("refund", ({ cents }) => `${paid.push(cents)}`, { approval: true }) };
  }
  const waiting = async ({ client }) => {
    const { operation } = await until(client, chatId, (snapshot) => snapshot.operation?.status === "waiting");
    return operation.approvals.map(({ invocationId }) => invocationId);
  };
  const smallOnly = (request, access) =>
    customersOwn(request, access) && { by: "ann", mayDecide: access.call?.args.cents <= 100 };

  test("with the manual's authorize and useChat, a customer who approves their own refund gets a 403", async () => {
    const { paid, refund } = refunds();
    const app = await application([refunding(500), "Done"], { agent: { tools: [refund] } });
    const chat = openChat(app);
    await chat.sendMessage({ text: "Refund me" });
    const [id] = await waiting(app);
    await chat.addToolApprovalResponse({ id, approved: true });
    await vi.waitFor(() => expect(chat.error?.message).toContain("Forbidden"), 20_000);
    // The decision also travels with the next message, and does not keep that from being taken.
    await chat.sendMessage({ text: "Please" });
    expect((await until(app.client, chatId, () => true)).queues.followUp).toHaveLength(1);
    for (const verb of ["approve", "deny"])
      await expect(app.client[verb](chatId, id)).rejects.toMatchObject({ status: 403 });
    expect([paid, await waiting(app)]).toEqual([[], [id]]);

    await app.operator.client.approve(chatId, id);
    await until(app.client, chatId, idle);
    expect(paid).toEqual([500]);
  });

  test("authorize judges each call by what the store has, a subagent's too, and a repeat alike", async () => {
    const { paid, refund } = refunds();
    const clerk = clerkWith(refund);
    const script = [
      { toolCalls: [{ name: "clerk", args: { task: "Go" } }] },
      refunding(500, 50),
      "Paid",
      "Done",
    ];
    const authorize = vi.fn(smallOnly);
    const app = await application(script, { agent: { tools: [clerk] }, authorize });
    await app.client.send(chatId, "Go");
    const [large, small] = await waiting(app);
    await expect(app.client.approve(chatId, large)).rejects.toMatchObject({ status: 403 });
    expect(authorize.mock.lastCall[1]).toEqual({
      action: "approve",
      sessionId: chatId,
      call: { invocationId: large, toolName: "refund", args: { cents: 500 } },
      command: { kind: "approve", invocationId: large },
    });
    const decision = await app.client.approve(chatId, small);
    await vi.waitFor(() => expect(paid).toEqual([50]), 20_000);
    expect(await app.client.approve(chatId, small)).toEqual(decision);
    await app.operator.client.deny(chatId, large);
    await until(app.client, chatId, idle);
    expect(await app.client.approve(chatId, small)).toEqual(decision);
    await expect(app.client.deny(chatId, large)).rejects.toMatchObject({ status: 403 });
  });

  test("a chat's own account of a call counts for nothing, and one refusal loses no other decision", async () => {
    const { paid, refund } = refunds();
    const app = await application([refunding(50, 500)], {
      agent: { tools: [refund] },
      authorize: smallOnly,
    });
    const chat = openChat(app);
    await chat.sendMessage({ text: "Go" });
    const asked = await waiting(app);
    for (const part of chat.lastMessage.parts) if (part.input) part.input = { cents: 1 };
    for (const id of asked) await chat.addToolApprovalResponse({ id, approved: true });
    const states = () => chat.lastMessage.parts.flatMap(({ state }) => state ?? []);
    await vi.waitFor(() => expect(states()).toEqual(["output-available", "approval-requested"]), 20_000);
    expect(chat.lastMessage.parts.findLast(({ input }) => input)).toMatchObject({
      input: { cents: 500 },
      callProviderMetadata: { keelson: { mayDecide: false, refused: expect.stringContaining("mayDecide") } },
    });
    expect([paid, await waiting(app)]).toEqual([[50], [asked[1]]]);
  });

  test("a refusal is the same whether or not the session and the call exist", async () => {
    const app = await application([refunding(500)], {
      agent: { tools: [refunds().refund] },
      authorize: smallOnly,
    });
    await app.client.send(chatId, "Go");
    const [id] = await waiting(app);
    const refusalOf = (sessionId, invocationId) =>
      app.client.approve(sessionId, invocationId).catch(({ status, message }) => ({ status, message }));
    const real = await refusalOf(chatId, id);
    expect(real.status).toBe(403);
    for (const sessionId of [chatId, "ann/none", "bob/none"])
      expect(await refusalOf(sessionId, "none")).toEqual(real);
    await expect(app.operator.client.approve(chatId, "none")).rejects.toMatchObject({
      name: "ApprovalNotFound",
    });
  });
});

describe("the text of a failure", () => {
  const ACCOUNT = "org-acme-billing";
  const chatPath = `/chat/${encodeURIComponent(chatId)}`;

  test("a provider's 401 that names the account is a code in the chat, and its text goes to onError once", async () => {
    const provider = await startModelServer(() => ({
      status: 401,
      body: { error: { message: `The key of ${ACCOUNT} was revoked` } },
    }));
    onTestFinished(() => provider.close());
    const model = localModel({ id: "test", baseUrl: `${provider.url}/v1` });
    const app = await application([], { agent: { model, models: piModels() } });
    const chat = openChat(app);
    await chat.sendMessage({ text: "Hi" });
    expect(chat.error.message).toBe("The run failed (provider_error).");

    const body = JSON.stringify({ id: chatId, messages: chat.messages.slice(0, 1) });
    const replay = await app.text("/chat", { method: "POST", body });
    expect(replay).toContain("provider_error");
    expect(replay + (await app.text(`${chatPath}/messages`))).not.toContain(ACCOUNT);
    expect(app.errors).toMatchObject([
      { message: expect.stringMatching(/ann\/ticket-42.*org-acme-billing/) },
    ]);
  });

  test.each([
    ["every event", (host) => host],
    ["only snapshots", resyncOnly],
  ])("only an operator reads it, on any route, from a host that sends %s", async (_, wrap) => {
    const go = gate();
    const details = { errorMessage: "the tool's own", error: "also its own" };
    const script = [
      () => go.then(() => ({ error: { message: `${ACCOUNT} is over its rate`, retryable: true } })),
      calls("look"),
      { error: { message: `${ACCOUNT} has no credit` } },
    ];
    const tools = [tool("look", () => ({ content: "seen", details }))];
    const app = await application(script, { agent: { tools }, wrap });
    await app.operator.host.use(chatId, (harness) => {
      harness.events.on("tool_end", () => Promise.reject(new Error(`${ACCOUNT} has no webhook`)));
    });
    await app.client.send(chatId, "Go");

    async function readAll(client, watch, first) {
      const updates = [first.value];
      for await (const update of watch) if (updates.push(update) && idle(update.snapshot)) break;
      const runs = await client.runs(chatId);
      return [
        updates,
        await until(client, chatId, idle),
        await client.entries(chatId),
        runs,
        await client.timeline(chatId, runs.runs[0].runId),
      ].map((view) => JSON.stringify(view));
    }
    const readers = [];
    for (const client of [app.client, app.operator.client]) {
      const watch = client.watch(chatId);
      readers.push(readAll(client, watch, await watch.next()));
    }
    go.resolve();
    const [customers, operators] = await Promise.all(readers);
    for (const view of operators) expect(view).toContain(ACCOUNT);
    for (const view of [...customers, JSON.stringify(await app.client.tree(chatId))])
      expect(view).not.toContain(ACCOUNT);
    expect(customers[1]).toContain('"code":"provider_error"');
    expect(customers[1]).toContain(JSON.stringify(details));
  });

  test("an operator and a customer who watch one lane through one handler each get their own view", async () => {
    const authorize = ({ headers }) => ({ mayOperate: headers.get("authorization") === "Bearer staff" });
    const app = await application([{ error: { message: ACCOUNT } }], { authorize });
    await (await app.operator.host.send(chatId, "Go")).value.answer();
    const staff = createClient({ url: `${app.server.url}/api`, token: "staff" }).watch(chatId);
    expect((await staff.next()).value.snapshot.lastResult.error.message).toBe(ACCOUNT);
    expect(JSON.stringify(await until(app.client, chatId, idle))).not.toContain(ACCOUNT);
    await staff.return();
  });
});
