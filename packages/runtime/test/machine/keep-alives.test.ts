import { scriptedModels } from "@keelson/runtime/testing";
import { messageText, unwrap } from "@keelson/session";
import { expect, test } from "vitest";
import { gate, world } from "./support.ts";

/** A request that is under way and has sent nothing. */
async function waiting(ask = (harness) => harness.prompt("Go")) {
  const w = world();
  const [asked, reply] = [gate(), gate()];
  const models = scriptedModels((request) => {
    asked.resolve(request);
    return reply;
  });
  const { harness } = await w.open(models, { limits: { streamIdleMs: 1000 }, retry: { maxAttempts: 1 } });
  await harness.appendMessage("Hi");
  const outcome = ask(harness).then(unwrap);
  const request = await asked;
  const keepAlive = async (times) => {
    for (let sent = 0; sent < times; sent++) {
      await w.clock.advance(900);
      request.onKeepAlive();
    }
  };
  return { clock: w.clock, request, reply, outcome, keepAlive };
}

test("a turn that gets only keep-alives is left alone", async () => {
  const { reply, outcome, keepAlive } = await waiting();
  await keepAlive(13);
  reply.resolve("At last");
  expect(messageText((await outcome).finalMessage)).toBe("At last");
});

test("so is a summary", async () => {
  const { reply, outcome, keepAlive } = await waiting((harness) => harness.compact());
  await keepAlive(13);
  reply.resolve("Notes");
  expect((await outcome).kind).toBe("completed");
});

test("keep-alives count for twelve times streamIdleMs", async () => {
  const { request, outcome, keepAlive } = await waiting();
  await keepAlive(14);
  expect(request.signal.aborted).toBe(true);
  expect((await outcome).error.message).toContain("only keep-alives for 12000 ms");
});

test("a stream whose keep-alives stop is silent", async () => {
  const { clock, outcome, keepAlive } = await waiting();
  await keepAlive(3);
  await clock.advance(1000);
  expect((await outcome).error.message).toContain("silent for 1000 ms");
});
