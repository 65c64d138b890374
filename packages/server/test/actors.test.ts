import { createHandler } from "@keelson/server";
import { messageText } from "keelson";
import { expect, test } from "vitest";
import { calls, clerkWith, clientUnder, external, idle, served, tool, until, waiting } from "./support.ts";

const ANN = { actor: "ann", metadata: { plan: "ann's secret" } };
const ADMIN = { actor: "admin", metadata: { plan: "admin's secret" } };
const FORBIDDEN = { status: 403 };

/** "use X" calls tool X, and "fail" fails. Anything else is answered with itself. */
function respond({ messages }) {
  const text = messageText(messages.at(-1));
  if (text === "fail") return { error: { status: 402, message: "No credit" } };
  if (text === "use clerk") return { toolCalls: [{ name: "clerk", args: { task: "use refund" } }] };
  return text.startsWith("use ") ? calls(text.slice(4)) : `re: ${text}`;
}

async function application() {
  const acted = [];
  const note = (_, { actor, metadata }) => `${acted.push({ actor, metadata })}`;
  const refund = tool("refund", note, { approval: true });
  const tools = [tool("note", note), refund, clerkWith(refund), external("pick", { external: "client" })];
  const app = await served(respond, { agent: { tools } });
  const as = (grant) => clientUnder(app.host, () => grant);
  const request = (grant, path, body) =>
    createHandler({ host: app.host, authorize: () => grant, onError: (error) => app.errors.push(error) })(
      new Request(`http://app.test/api${path}`, body && { method: "POST", body: JSON.stringify(body) }),
    );
  return { ...app, acted, as, request };
}

test("the grant names the actor of a message, a chat and a schedule, and a body cannot", async () => {
  const { as, acted, client, request } = await application();
  await as(ANN).send("s", "use note");
  await until(client, "s", idle);
  const messages = [{ id: "m", role: "user", parts: [{ type: "text", text: "use note" }] }];
  await (await request(ADMIN, "/chat", { id: "s", messages })).text();
  expect(acted).toEqual([ANN, ADMIN]);

  await as({ ...ANN, mayOperate: true }).schedule("s", "daily", { cron: "0 9 * * *", message: "Hi" });
  expect((await until(client, "s", idle)).timers).toMatchObject([ANN]);

  for (const claim of [{ actor: "admin" }, { metadata: {} }]) {
    const response = await request({ mayOperate: true }, "/sessions/s/send", { message: "Hi", ...claim });
    expect([response.status, await response.text()]).toEqual([400, expect.stringContaining("authorize")]);
  }
  for (const more of [{ at: null }, { limits: { maxTurns: 9999 } }]) {
    await expect(as(ANN).send("s", "Hi", more)).rejects.toMatchObject(FORBIDDEN);
    await as({ ...ANN, mayOperate: true }).send("s", "Hi", more);
  }
});

test("a grant with a bad actor is the server's error, and nothing is stored", async () => {
  const { request, errors, repo } = await application();
  expect((await request({ actor: 7 }, "/sessions/s/send", { message: "Hi" })).status).toBe(500);
  expect(errors).toMatchObject([{ message: expect.stringContaining("authorize is not valid") }]);
  expect(await repo.list()).toEqual([]);
});

test("authorize is told whose call it is, also for a repeat, and approving changes no actor", async () => {
  const { host, as, acted, client } = await application();
  await as(ANN).send("s", "use clerk");
  const { invocationId } = (await waiting(client, "s")).find(({ kind }) => kind === "approval");
  const told = [];
  const approver = clientUnder(host, (_, { call }) => told.push(call.actor) && { ...ADMIN, mayDecide: true });
  expect(await approver.approve("s", invocationId)).toMatchObject({ by: "admin" });
  await until(client, "s", idle);
  await approver.approve("s", invocationId);
  expect([told, acted]).toEqual([["ann", "ann"], [ANN]]);
});

test("a plain yes continues only its own actor's work, and an operator continues it as that actor", async () => {
  const { as, client } = await application();
  await as(ADMIN).send("s", "fail");
  await until(client, "s", idle);
  for (const grant of [ANN, true]) await expect(as(grant).continue("s")).rejects.toMatchObject(FORBIDDEN);
  await expect(as(ANN).continue("s", { ifActor: "admin" })).rejects.toMatchObject(FORBIDDEN);
  for (const grant of [{ actor: "admin" }, { ...ANN, mayOperate: true }]) {
    const { operationId } = await as(grant).continue("s");
    const { lastResult } = await until(client, "s", (snapshot) => snapshot.lastResult.runId === operationId);
    expect(lastResult).toMatchObject(ADMIN);
  }
});

test("a plain yes answers a client's tool only in its own actor's run", async () => {
  const { as, client } = await application();
  await as(ADMIN).send("s", "use pick");
  const [{ invocationId }] = await waiting(client, "s");
  for (const grant of [ANN, true])
    await expect(as(grant).resolve("s", invocationId, "use note")).rejects.toMatchObject(FORBIDDEN);
  expect(await as(ADMIN).resolve("s", invocationId, "red")).toEqual({ duplicate: false });
  await until(client, "s", idle);
  expect(await as(ADMIN).resolve("s", invocationId, "red")).toEqual({ duplicate: true });
});

test("a message to another actor's subagent, or under their id, is not acted on as theirs", async () => {
  const { as, acted, client } = await application();
  await as(ADMIN).send("s", "use clerk", { id: "first" });
  const { invocationId, lane } = (await waiting(client, "s")).find(({ kind }) => kind === "approval");
  await expect(as(ANN).send("s", "use clerk", { id: "first" })).rejects.toMatchObject({ status: 409 });
  await as({ ...ANN, mayOperate: true }).send("s", "use refund", { lane, whenBusy: "steer" });
  await client.approve("s", invocationId);
  const isAnns = ({ operation }) => operation?.actor === "ann" && operation.status === "waiting";
  await client.approve("s", (await until(client, "s", isAnns, { lane })).operation.waits[0].invocationId);
  await until(client, "s", idle, { lane });
  expect(acted).toEqual([ADMIN, ANN]);
});

test("a plain yes reaches a subagent only through the agent that has it", async () => {
  const { as, client } = await application();
  await as(ADMIN).send("s", "use clerk");
  const { invocationId, lane } = (await waiting(client, "s")).find(({ kind }) => kind === "approval");
  await client.approve("s", invocationId);
  await until(client, "s", idle);
  for (const grant of [ANN, ADMIN, true]) {
    await expect(as(grant).send("s", "use refund", { lane })).rejects.toMatchObject(FORBIDDEN);
    await expect(as(grant).continue("s", { lane })).rejects.toMatchObject(FORBIDDEN);
  }
  await as(ANN).send("s", "Hi", { lane: "clerk/notes" });
});

test("a plain yes aborts only its own actor's run", async () => {
  const { as, client } = await application();
  for (const allowed of [ADMIN, { ...ANN, mayOperate: true }]) {
    await as(ADMIN).send("s", "use clerk");
    const { lane } = (await waiting(client, "s")).find(({ kind }) => kind === "approval");
    for (const grant of [ANN, true])
      for (const options of [{}, { lane }, { ifActor: "admin" }])
        await expect(as(grant).abort("s", options)).rejects.toMatchObject(FORBIDDEN);
    await as(allowed).abort("s");
    expect((await until(client, "s", idle)).lastResult.kind).toBe("aborted");
  }
});

test("two actors who chat in one session at once each get their own answer", async () => {
  const { acted, request } = await application();
  const chat = async (grant, text) => {
    const messages = [{ id: `${grant.actor} ${text}`, role: "user", parts: [{ type: "text", text }] }];
    return (await request(grant, "/chat", { id: "s", messages })).text();
  };
  const answers = await Promise.all([chat(ADMIN, "use note"), chat(ANN, "hers"), chat(ADMIN, "his")]);
  const shows = (answer) => ["tool-output", "hers", "his"].filter((word) => answer.includes(word));
  expect(answers.slice(1).map(shows)).toEqual([["hers"], ["his"]]);
  expect([shows(answers[0]).includes("hers"), acted]).toEqual([false, [ADMIN]]);
});

test("only an operator reads metadata", async () => {
  const { as, client, request } = await application();
  await as(ADMIN).send("s", "use refund");
  const [{ invocationId }] = await waiting(client, "s");
  const updates = [];
  for await (const update of as(true).watch("s")) {
    if (updates.push(update) === 1) {
      await as(ANN).send("s", "Hi");
      await client.approve("s", invocationId);
    }
    if (update.snapshot.lastResult?.actor === "ann") break;
  }
  const { transcript, lastResult } = await until(client, "s", idle);
  expect([transcript[0], lastResult]).toMatchObject([ADMIN, ANN]);
  expect((await client.runs("s")).runs).toMatchObject([{ actor: "ann" }, { actor: "admin" }]);

  const shown = [JSON.stringify([updates, await until(as(true), "s", idle)])];
  const views = [
    "",
    "/entries",
    `/entries/${transcript[0].id}`,
    "/tree",
    "/runs",
    `/runs/${lastResult.runId}`,
  ];
  for (const path of ["/chat/s/messages", ...views.map((view) => `/sessions/s${view}`)]) {
    const response = await request(true, path);
    expect(response.status).toBe(200);
    shown.push(await response.text());
  }
  expect(shown.filter((text) => text.includes("secret"))).toEqual([]);
});
