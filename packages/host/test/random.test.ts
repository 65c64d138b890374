import { applyEvent, readSnapshots } from "@keelson/core";
import { subagent } from "@keelson/runtime";
import fc from "fast-check";
import { expect, test } from "vitest";
import { BACKENDS, lines, tool, until } from "../../runtime/test/support.ts";
import { hosting } from "./support.ts";

const IDS = ["a", "b", "c", "d"];
const step = fc.record({
  kind: fc.constantFrom(
    "hi",
    "call work",
    "call pay",
    "call sub",
    "approve",
    "abort",
    "fault",
    "restart",
    "wait",
  ),
  id: fc.constantFrom(...IDS),
  lane: fc.constantFrom("main", "side"),
});

async function play(backend, steps, idleMs) {
  const site = await hosting(backend);
  const ran = [];
  const effect = (name, more) => tool(name, (_, call) => void ran.push(call.invocationId), more);
  const gated = { approval: true, approvalTimeoutMs: 60_000 };
  const sub = subagent({
    name: "sub",
    description: "sub",
    systemPrompt: "",
    tools: [effect("sub_tool", gated)],
  });
  const options = { tools: [effect("work"), effect("pay", gated), sub], retry: { baseDelayMs: 0 } };
  const failing = new Set();
  site.beforeCommit = (id) => failing.delete(id) && Promise.reject(new Error("disk full"));
  for (const id of IDS) await (await site.repo.create({ id })).close();

  let host = site.start({ options });
  const shown = new Map();
  const restart = async () => {
    await host.close();
    host = site.start({ options, idleMs, concurrency: 2 });
    for (const id of IDS) {
      const watch = await host.watch(id);
      shown.set(id, watch.snapshot);
      watch.start((event) => void shown.set(id, applyEvent(shown.get(id), event)));
    }
  };
  await restart();
  const sent = [];
  const faulted = (error) => expect(error.name).toBe("HarnessFault");
  for (const [index, { kind, id, lane }] of steps.entries()) {
    if (kind === "restart") await restart();
    else if (kind === "wait") await site.clock.advance(1000);
    else if (kind === "fault") failing.add(id);
    else if (kind === "abort") await host.abort(id, { lane }).catch(faulted);
    else if (kind === "approve") {
      await host.approve(id, shown.get(id).operation?.approvals[0]?.invocationId ?? "none").catch(faulted);
    } else {
      sent.push([id, kind, { id: `m${index}`, lane }]);
      await host.send(...sent.at(-1)).catch(faulted);
    }
  }

  // Every sender delivers again, as one that never heard back would.
  failing.clear();
  const answers = [];
  for (const args of sent) answers.push((await until(() => host.send(...args))).value.answer());
  await until(async () => {
    await site.clock.advance(60_000);
    expect([await site.pending(), site.open.size]).toEqual([[], 0]);
  });
  const delivered = site.results.map(({ runId }) => runId);
  for (const { runId } of await Promise.all(answers)) expect(delivered).toContain(runId);
  expect(new Set(ran).size).toBe(ran.length);
  for (const { error } of site.errors) faulted(error);
  const text = ({ transcript }) => lines(transcript.map(({ message }) => message));
  for (const id of IDS) {
    const view = await site.repo.open(id, { readOnly: true });
    const main = (await readSnapshots(view, { now: 0 })).find(({ lane }) => lane === "main");
    await view.close();
    expect(text(shown.get(id))).toEqual(main ? text(main) : []);
    expect(shown.get(id)).toMatchObject({ operation: null, faulted: false });
  }
  await host.close();
  expect(site.clock.timers).toEqual([]);
}

test.each(BACKENDS)("a host on %s answers every message through faults, aborts and restarts", (backend) =>
  fc.assert(
    fc.asyncProperty(
      fc.array(step, { minLength: 25, maxLength: 25 }),
      fc.constantFrom(0, 1500),
      (steps, idleMs) => play(backend, steps, idleMs),
    ),
    { seed: 6, numRuns: backend === "memory" ? 25 : 3, endOnFailure: true },
  ),
);
