import { defineTool, subagent } from "@keelson/runtime";
import { unwrap } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { workRows } from "../../../session/test/work-rows.ts";
import { answerText, BACKENDS, gate, history, obedient, tool, until, world } from "../support.ts";

const DAY = 86_400_000;
const INTERRUPTED = expect.stringMatching(/^toolResult: .*a new message, which comes next, interrupted/);
const waiting = (name, execute, more) =>
  tool(name, (_, call) => execute(call), { replay: "safe", interruptible: true, ...more });
const TOOLS = [
  waiting("nap", (call) => call.sleep("nap", DAY).then(() => "rested")),
  waiting("listen", (call) => call.waitFor("a")),
  waiting("firm", (call) => call.waitFor("firm"), { interruptible: false }),
  waiting("gated", () => "ran", { approval: true }),
  defineTool({
    name: "ask",
    description: "ask",
    parameters: { type: "object" },
    external: true,
    interruptible: true,
  }),
];

async function started(text, { backend = "memory", tools = TOOLS } = {}) {
  const w = world(backend);
  const reopen = async () => (await w.open(obedient, { tools })).harness;
  expect(unwrap(await (await reopen()).prompt(text)).kind).toBe("suspended");
  return Object.assign(w, { reopen, after: async () => (await history(w.harness)).slice(2) });
}

describe.each(BACKENDS)("interruption on %s", (backend) => {
  test.each([
    ["nap", "send"],
    ["listen", "followUp"],
    ["ask", "steer"],
  ])("the wait of %s is ended by %s, whose message comes next", async (name, method) => {
    const w = await started(`call ${name}`, { backend });
    unwrap(await w.harness[method]("Stop", ...(method === "send" ? [{ drive: false }] : [])));
    expect(await workRows(w.repo)).toMatchObject([{ value: 0 }]);
    // The message was first, so this stays kept.
    await w.harness.signal("a", "kept");
    expect(unwrap(await (await w.reopen()).resume()).kind).toBe("completed");
    expect(await w.after()).toEqual([INTERRUPTED, "user: Stop", "assistant: re: Stop"]);
    await w.harness.prompt("call listen");
    expect((await w.after()).at(-1)).toBe("assistant: re: kept");
  });
});

test("a message that was queued before the wait began ends it", async () => {
  const [entered, work] = [gate(), gate()];
  const slow = waiting("slow", async (call) => {
    await call.step("work", () => {
      entered.resolve();
      return work;
    });
    await call.sleep("nap", DAY);
  });
  const { harness } = await world().open(obedient, { tools: [slow, ...TOOLS], toolExecution: "sequential" });
  const run = harness.prompt("call slow ask");
  await entered;
  const receipt = unwrap(await harness.send("Stop"));
  work.resolve();
  expect([unwrap(await run).kind, await answerText(receipt)]).toEqual(["completed", "re: Stop"]);
  expect((await history(harness)).slice(2, 5)).toEqual([INTERRUPTED, INTERRUPTED, "user: Stop"]);
});

test.each([
  ["listen", (w) => w.harness.signal("a", "heard"), "heard"],
  ["nap", (w) => w.clock.advance(DAY), "rested"],
])("a wait of %s that is over wins, and the message stays a follow-up", async (name, end, result) => {
  const w = await started(`call ${name}`);
  await end(w);
  await w.harness.followUp("Stop");
  await w.harness.resume();
  expect(await w.after()).toEqual([
    `toolResult: ${result}`,
    `assistant: re: ${result}`,
    "user: Stop",
    "assistant: re: Stop",
  ]);
});

test.each([
  ["a tool that is not interruptible", "firm", (harness) => harness.send("Stop")],
  ["an approval", "gated", (harness) => harness.send("Stop")],
  ["a message for the next run", "listen", (harness) => harness.nextRun("Later")],
  ["an appended message", "listen", (harness) => harness.appendMessage("Note")],
  [
    "a message that needs a run of its own",
    "listen",
    (harness) => harness.send("Stop", { output: { type: "string" } }),
  ],
  ["a message to another lane", "listen", async (harness) => (await harness.lane("other")).send("Stop")],
])("nothing is interrupted by %s", async (_, name, act) => {
  const w = await started(`call ${name}`);
  unwrap(await act(w.harness));
  expect([unwrap(await w.harness.resume()).kind, await w.after()]).toEqual(["suspended", []]);
});

test("a schedule's message does not interrupt, and a delayed one does when it is delivered", async () => {
  const w = await started("call listen");
  unwrap(await w.harness.schedule("hourly", { cron: "0 * * * *", message: "Tick" }));
  unwrap(await w.harness.send("Stop", { notBefore: w.clock.now() + DAY, drive: false }));
  await w.clock.advance(DAY / 2);
  expect(unwrap(await w.harness.resume()).kind).toBe("suspended");
  expect((await w.harness.watch()).snapshot.queues.followUp).toHaveLength(1);
  await w.clock.advance(DAY / 2);
  await w.harness.resume();
  expect((await w.after()).slice(0, 2)).toEqual([INTERRUPTED, "user: Stop"]);
});

test("a background subagent's report does not interrupt", async () => {
  const done = gate();
  const tools = [tool("bg_tool", () => done)];
  const bg = subagent({ name: "bg", description: "bg", systemPrompt: "bg", tools, background: true });
  const w = await started("call bg listen", { tools: [bg, ...TOOLS] });
  done.resolve("found");
  const queued = async () => Object.values((await w.harness.watch()).snapshot.queues).flat();
  await until(async () => expect(await queued()).toHaveLength(1));
  expect(unwrap(await w.harness.resume()).waits).toMatchObject([{ kind: "signal" }]);
});

test("the message waits for the calls of the batch that it cannot interrupt", async () => {
  const w = await started("call nap firm");
  const receipt = unwrap(await w.harness.send("Stop"));
  await until(async () => expect(await w.after()).toEqual([INTERRUPTED]));
  await w.harness.signal("firm", "done");
  expect(await answerText(receipt)).toBe("re: Stop");
  expect((await w.after()).slice(1, 3)).toEqual(["toolResult: done", "user: Stop"]);
});
