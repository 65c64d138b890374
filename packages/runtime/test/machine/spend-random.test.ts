import { subagent } from "@keelson/runtime";
import { addUsage, unwrap, ZERO_USAGE } from "@keelson/session";
import fc from "fast-check";
import { expect, test } from "vitest";
import { BUSY, tool, world } from "./support.ts";

const MINUTE = 60_000;
const TOOLS = ["work", "ask", "child"];
const STEP = fc.record({
  what: fc.constantFrom("send", "send", "step", "step", "step", "own", "approve", "abort", "crash", "redact"),
  lane: fc.constantFrom("main", "side"),
  actor: fc.constantFrom("ann", undefined),
  /** How far the clock moves first. */
  ms: fc.constantFrom(0, 0, 1, 7, -5, 25 * MINUTE, -40 * MINUTE),
});

const sum = (rows) => rows.reduce((total, row) => addUsage(total, row.usage), ZERO_USAGE);

test("in any history, spend is the plain sum of the ledgers", async () => {
  const met = new Set();
  const play = async (steps, replies) => {
    const w = world();
    let [now, charges] = [24 * 60 * MINUTE - 30 * MINUTE, 0];
    // Each cost is a sum of powers of two, so the order of addition does not matter.
    const usage = () => ({ input: ++charges, cost: { input: charges / 64 } });
    const respond = () => {
      const reply = replies[charges % replies.length];
      if (reply === "busy") return { ...BUSY, usage: usage() };
      const toolCalls = reply.map((name) => ({ name, args: { task: "Go" } }));
      return { text: "So", toolCalls, usage: usage() };
    };
    const own = [
      tool("work", (_, call) => call.recordUsage(usage()).then(() => "Worked")),
      tool("ask", () => "Asked", { approval: true }),
    ];
    const child = subagent({ name: "child", description: "Helps", systemPrompt: "Help", tools: own });
    const clock = { ...w.clock, now: () => now };
    // Each step lets a few commits through and holds the next, so runs are met in the middle of their work.
    let [allowed, held] = [0, []];
    const open = async () => {
      letGo();
      await w.open(respond, { tools: [...own, child], clock, limits: { maxTurns: 6 } });
    };
    const letGo = () => {
      allowed = Number.POSITIVE_INFINITY;
      for (const release of held.splice(0)) release();
    };
    w.before.commit = () => (allowed-- > 0 ? undefined : new Promise((release) => held.push(release)));
    const expectSums = async () => {
      const ledger = await w.harness.session.readUsage();
      const { runs } = await w.repo.runs({ limit: 1000, actor: "ann" });
      const anns = ledger.filter((row) => runs.some(({ runId }) => runId === row.runId));
      for (const { source } of ledger) met.add(source);
      for (const run of (await w.repo.runs()).runs) met.add(run.subagent ? "subagent" : run.status);
      for (const time of [0, ...new Set(ledger.map(({ timestamp }) => timestamp))]) {
        const spent = async (query) => (await w.repo.spend({ prefix: "s", ...query })).total;
        expect(await spent({ until: time })).toEqual(sum(ledger.filter((row) => row.timestamp < time)));
        expect(await spent({ since: time })).toEqual(sum(ledger.filter((row) => row.timestamp >= time)));
      }
      expect((await w.repo.spend({ actor: "ann" })).total).toEqual(sum(anns));
      return ledger;
    };

    await open();
    for (const { what, lane: name, actor, ms } of steps) {
      now += ms;
      if (what === "crash") await open();
      const act = async () => {
        const lane = await w.harness.lane(name);
        if (what === "send") unwrap(await lane.send("Go", { actor }));
        else if (what === "own") await lane.recordUsage(usage());
        else if (what === "abort") await lane.abort();
        else if (what === "redact")
          met.add((await lane.redact((await lane.findEntries())[0].id)).ok && "redacted");
        else if (what === "approve")
          for (const { invocationId } of (await lane.watch()).snapshot.operation?.approvals ?? [])
            await lane.approve(invocationId);
        await lane.resume();
      };
      letGo();
      allowed = 8;
      act().catch(() => {});
      await w.clock.advance(MINUTE);
      await expectSums();
    }
    const ledger = await expectSums();
    await w.repo.import("copy", w.repo.export("s"));
    expect((await w.repo.spend({ prefix: "copy" })).total).toEqual(sum(ledger));
    letGo();
    await w.close();
  };
  const reply = fc.oneof(fc.subarray(TOOLS), fc.constantFrom("busy", [], ["ask"]));
  const histories = fc.asyncProperty(
    fc.array(STEP, { minLength: 15, maxLength: 25 }),
    fc.array(reply, { minLength: 5, maxLength: 9 }),
    play,
  );
  await fc.assert(histories, { seed: 1, numRuns: 6, endOnFailure: true });
  expect([...met]).toEqual(
    expect.arrayContaining(["tool", "application", "subagent", "waiting", "redacted"]),
  );
});
