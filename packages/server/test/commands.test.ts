import { createHandler } from "@keelson/server";
import { createClient } from "@keelson/server/client";
import { memoryRepo, messageText } from "keelson";
import { describe, expect, test, vi } from "vitest";
import { z } from "zod";
import { clientUnder, gate, idle, served, until } from "./support.ts";

const FAILURE = { error: { message: "No credit" } };
const agent = { compaction: { keepRecentTokens: 1 } };
const OUTPUT = { type: "object", properties: { cents: { type: "integer" } }, required: ["cents"] };

const resultOf = (client, { operationId }) =>
  until(client, "s", ({ lastResult }) => lastResult?.runId === operationId);
const say = async (host, text) => (await host.send("s", text)).value.answer();

describe("every command travels", () => {
  test("continue retries a failed run, once for each operationId, and regenerates from an entry", async () => {
    const { client, host, models } = await served([FAILURE, "First", "Second"]);
    await say(host, "Hi");
    const retry = await client.continue("s", { operationId: "retry" });
    expect(retry).toEqual({ operationId: "retry", lane: "main", kind: "run", startedAt: expect.any(Number) });
    const { transcript, lastResult } = await resultOf(client, retry);
    expect(messageText(lastResult.finalMessage)).toBe("First");
    expect(await client.execute("s", { kind: "continue", operationId: "retry" })).toEqual(retry);
    expect(models.requests).toHaveLength(2);

    const again = await resultOf(client, await client.continue("s", { at: transcript[0].id }));
    expect(again.transcript.map(({ message }) => messageText(message))).toEqual(["Hi", "Second"]);
  });

  test("compact summarises with the caller's instructions", async () => {
    const { client, host, models } = await served(["One", "Two", "The summary"], { agent });
    for (const text of ["a", "b"]) await say(host, text);
    const { transcript } = await resultOf(
      client,
      await client.compact("s", { customInstructions: "Keep the ids" }),
    );
    expect(transcript[0]).toMatchObject({
      type: "compaction",
      summary: expect.stringContaining("The summary"),
    });
    expect(JSON.stringify(models.requests.at(-1).messages)).toContain("Keep the ids");
  });

  test("send takes a JSON Schema, and an answer that misses it is asked for again", async () => {
    const { client } = await served(['{"cents":"many"}', '{"cents":5}']);
    await client.send("s", "How much?", { output: OUTPUT });
    expect((await until(client, "s", idle)).lastResult).toMatchObject({
      kind: "completed",
      output: { cents: 5 },
    });
  });

  test("each refusal has its status and name, and only send makes a session", async () => {
    const go = gate();
    const { client, host, repo } = await served(["One", () => go.then(() => "Two")]);
    const refused = (call, status, name) => expect(call).rejects.toMatchObject({ status, name });
    await refused(client.continue("s"), 404, "SessionNotFound");
    await refused(client.compact("s"), 404, "SessionNotFound");
    expect(await repo.list()).toEqual([]);
    await host.use("s", () => {});
    await refused(client.compact("s"), 409, "NothingToCompact");
    await say(host, "Hi");
    await refused(client.continue("s", { lane: "side" }), 404, "LaneNotFound");
    await refused(client.continue("s", { at: "gone" }), 404, "EntryNotFound");
    await client.continue("s", { operationId: "mine" });
    await refused(client.compact("s"), 409, "LaneBusy");
    await refused(client.compact("s", { operationId: "mine" }), 409, "OperationConflict");
    go.resolve();
  });

  test.each([
    ["send", {}, /message/],
    ["send", { kind: "compact", message: "Hi" }, /path names the command/],
    ["send", { message: "Hi", output: "object" }, /JSON Schema/],
    ["continue", { message: "Hi" }, /"message" is not an option/],
    ["continue", { at: 7 }, /at must be/],
    ["compact", { instructions: "Short" }, /customInstructions/],
  ])("%s with %j is a 400", async (kind, body, why) => {
    const { request, repo } = await served();
    const response = await request(`/api/sessions/s/${kind}`, { method: "POST", body: JSON.stringify(body) });
    expect([response.status, (await response.json()).error.message]).toEqual([
      400,
      expect.stringMatching(why),
    ]);
    expect(await repo.list()).toEqual([]);
  });

  test("the client refuses what JSON would spoil, and an option that names another command", async () => {
    const fetch = vi.fn();
    const client = createClient({ url: "/api", fetch });
    await expect(client.send("s", "Hi", { output: z.object({}) })).rejects.toThrow(/must be JSON Schema/);
    await expect(client.abort("s", { operationId: () => "run" })).rejects.toThrow(/operationId/);
    await expect(client.deny("s", "call", { kind: "approve" })).rejects.toThrow(/"kind" is not an option/);
    await expect(client.execute("s", { kind: "../other/abort" })).rejects.toThrow(/kind is one of/);
    expect(fetch).not.toHaveBeenCalled();
  });
});

describe("the right to each command", () => {
  test("a plain yes may retry, and only an operator may regenerate, compact or set a schema", async () => {
    const { host, client, models } = await served([FAILURE, "Retried", "Again"], { agent });
    await say(host, "Hi");
    const at = (await client.entries("s")).entries.at(-1).id;
    for (const verdict of [true, { by: "ann", mayDecide: true }]) {
      const customer = clientUnder(host, () => verdict);
      for (const [command, why] of [
        [{ kind: "continue", at }, "continue here with at"],
        [{ kind: "continue", at: null }, "continue here with at"],
        [{ kind: "compact" }, "compact here"],
        [{ kind: "send", message: "Hi", output: OUTPUT }, "send here with output"],
      ]) {
        await expect(customer.execute("s", command)).rejects.toMatchObject({
          status: 403,
          message: expect.stringContaining(`${why}, which needs mayOperate`),
        });
      }
    }
    expect(models.requests).toHaveLength(1);
    await resultOf(client, await clientUnder(host, () => true).continue("s"));

    const mayRegenerate = clientUnder(host, (_, { command }) => ({
      mayOperate: command?.kind === "continue",
    }));
    const { lastResult } = await resultOf(client, await mayRegenerate.continue("s", { at }));
    expect(messageText(lastResult.finalMessage)).toBe("Again");
    await expect(mayRegenerate.compact("s")).rejects.toMatchObject({ status: 403 });
  });

  test.each([
    ["refuses send", (_, { action }) => action !== "send"],
    ["allows only the actions that it knows", (_, { action }) => ["read", "send", "abort"].includes(action)],
  ])("an authorize that %s allows no continue", async (_, authorize) => {
    const { host, client } = await served([FAILURE]);
    await say(host, "Hi");
    await expect(clientUnder(host, authorize).continue("s")).rejects.toMatchObject({ status: 403 });
    expect((await client.runs("s")).runs).toHaveLength(1);
  });

  test("authorize is told the message, from a chat too, and can still read the body itself", async () => {
    const { host, repo } = await served();
    const told = [];
    const handler = createHandler({
      host,
      async authorize(request, { action, command }) {
        if (action === "read") return true;
        told.push(messageText(command.message));
        if (request.url.endsWith("/send")) told.push(await request.json());
        return false;
      },
    });
    const post = async (path, body) =>
      (
        await handler(
          new Request(`http://app.test/api${path}`, { method: "POST", body: JSON.stringify(body) }),
        )
      ).status;
    const messages = [{ id: "m", role: "user", parts: [{ type: "text", text: "By chat" }] }];
    expect(await post("/sessions/s/send", { message: "By route" })).toBe(403);
    expect(await post("/chat", { id: "s", messages })).toBe(403);
    expect(told).toEqual(["By route", { message: "By route" }, "By chat"]);
    expect(await repo.list()).toEqual([]);
  });
});

test("a host that has no execute is refused at once, and not at its first change", () => {
  const host = { repo: memoryRepo(), send() {}, watch() {} };
  expect(() => createHandler({ host, authorize: () => true })).toThrow(/no execute method.*hostOver/);
});
