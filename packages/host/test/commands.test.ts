import { messageText, unwrap } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { z } from "zod";
import { answerText, BACKENDS, gate, lines, until } from "../../runtime/test/support.ts";
import { hosting, send, snapshotOf } from "./support.ts";

const refusal = { error: { message: "bad key", retryable: false } };
const busy = { error: { message: "busy", retryable: true, retryAfter: { delayMs: 120_000 } } };

describe.each(BACKENDS)("a host's commands on %s", (backend) => {
  test("continue retries a failed run, once for each id, and its result is delivered", async () => {
    const site = await hosting(backend);
    const reply = gate();
    const host = site.start({ script: [refusal, () => reply], idleMs: 0 });
    expect((await (await send(host, "s", "hi")).answer()).kind).toBe("failed");
    const first = unwrap(await host.continue("s", { operationId: "again" }));
    expect(first).toMatchObject({ operationId: "again", lane: "main", kind: "run" });
    expect((await host.continue("s")).error.name).toBe("LaneBusy");
    reply.resolve("hello");
    const result = await first.result();
    expect([result.runId, messageText(result.finalMessage)]).toEqual(["again", "hello"]);

    const second = unwrap(await host.execute("s", { kind: "continue", operationId: "again" }));
    expect(await second.result()).toEqual(result);
    expect((await host.compact("s", { operationId: "again" })).error.name).toBe("OperationConflict");
    await until(() =>
      expect(site.results).toMatchObject([{ kind: "failed" }, { kind: "completed", runId: "again" }]),
    );
    expect(host.models.requests).toHaveLength(2);
  });

  test("continue with `at` regenerates an answer on any lane, and the next host finishes it", async () => {
    const site = await hosting(backend);
    const first = site.start({ script: ["one", busy] });
    const sent = await send(first, "s", "hi", { lane: "side" });
    await sent.answer();
    const { operationId } = unwrap(await first.continue("s", { lane: "side", at: sent.entryId }));
    await site.timerIn(120_000);
    await first.close();
    const second = site.start({ script: ["two"] });
    await site.timerIn(120_000);
    await site.clock.advance(120_000);
    await until(() => expect(site.results.at(-1)).toMatchObject({ runId: operationId, kind: "completed" }));
    const { transcript } = await snapshotOf(second, "s", { lane: "side" });
    // The attempt that was refused stays in the history, with no text.
    expect(lines(transcript.map(({ message }) => message))).toEqual([
      "user: hi",
      "assistant: ",
      "assistant: two",
    ]);
  });

  test("compact resolves on acceptance, and its result is awaited through a wait but not delivered", async () => {
    const site = await hosting(backend);
    const host = site.start({ script: ["hello", busy, "A greeting."], idleMs: 0 });
    await (await send(host, "s", "hi")).answer();
    const receipt = unwrap(await host.compact("s", { customInstructions: "Keep it short." }));
    const waiting = receipt.result();
    await site.timerIn(120_000);
    await site.allClosed();
    await site.clock.advance(120_000);
    expect(await waiting).toMatchObject({
      operation: "compaction",
      kind: "completed",
      runId: receipt.operationId,
    });
    expect(JSON.stringify(host.models.requests.at(-1))).toContain("Keep it short.");
    expect((await snapshotOf(host, "s")).transcript[0]).toMatchObject({
      type: "compaction",
      summary: "A greeting.",
    });
    expect((await host.compact("s")).error.name).toBe("NothingToCompact");
    expect(site.results).toMatchObject([{ operation: "run" }]);
  });
});

test("a message with an output schema gets a run of its own, and its answer is parsed by that schema", async () => {
  const site = await hosting();
  const reply = gate();
  const host = site.start({ script: [() => reply, '{"n":"7"}', '{"n":8}'] });
  const plain = await send(host, "s", "hi");
  const typed = await send(host, "s", "n?", { output: z.object({ n: z.string().transform(Number) }) });
  reply.resolve("hello");
  expect([await answerText(plain), (await typed.answer()).output]).toEqual(["hello", { n: 7 }]);
  const wire = unwrap(await host.execute("s", { kind: "send", message: "n?", output: { type: "object" } }));
  expect((await wire.answer()).output).toEqual({ n: 8 });
  await until(() =>
    expect(site.results.map(({ output }) => output)).toEqual([undefined, { n: "7" }, { n: 8 }]),
  );
});

test("a receipt refuses a bare signal in place of a context, which could never end its wait", async () => {
  const host = (await hosting()).start({ script: () => gate() });
  const sent = await send(host, "s", "hi");
  await expect(sent.answer(AbortSignal.abort())).rejects.toMatchObject({ name: "InvalidInput" });
});

test("only send makes a session or a lane", async () => {
  const site = await hosting();
  const host = site.start();
  await (await send(host, "s", "hi")).answer();
  for (const kind of ["abort", "continue", "compact"]) {
    expect((await host[kind]("none")).error.name).toBe("SessionNotFound");
    expect((await host[kind]("s", { lane: "none" })).error.name).toBe("LaneNotFound");
  }
  expect((await host.continue("s", { at: "none" })).error.name).toBe("EntryNotFound");
  expect(await host.use("s", (harness) => harness.lanes())).toHaveLength(1);
  expect(await site.repo.list()).toHaveLength(1);
});

test.each([
  [null, /whose kind is one of send, approve/],
  [{ kind: "toString" }, /whose kind/],
  [{ kind: "send" }, /The message is undefined/],
  [{ kind: "send", message: "hi", drive: true }, /"drive" is not an option of send/],
  [{ kind: "send", message: "hi", output: z.string() }, /must be JSON Schema/],
  [{ kind: "send", message: "hi", output: { name: "string" } }, /it has no "type"/],
  [{ kind: "approve" }, /invocationId must be a non-empty string/],
  [{ kind: "deny", invocationId: "call", reason: 7 }, /reason must be a string/],
  [{ kind: "abort", message: "hi" }, /"message" is not an option of abort/],
  [{ kind: "abort", operationId: "" }, /operationId must be/],
  [{ kind: "continue", at: 3 }, /at must be/],
  [{ kind: "compact", customInstructions: [] }, /customInstructions must be a string/],
])("the command %j is refused before any session is opened", async (command, message) => {
  const site = await hosting();
  const { error } = await site.start().execute("s", command);
  expect([error.name, error.message]).toEqual(["InvalidInput", expect.stringMatching(message)]);
  expect(site.opened).toEqual([]);
});

test("a call's options cannot stand in for its kind or its subject", async () => {
  const host = (await hosting()).start();
  expect((await host.deny("s", "call", { kind: "approve" })).error.message).toMatch(
    /"kind" is not an option/,
  );
  expect((await host.send("s", "hi", { message: "other" })).error.message).toMatch(
    /"message" is not an option/,
  );
  expect((await host.continue("s", "main")).error.message).toMatch(/must be an object/);
});
