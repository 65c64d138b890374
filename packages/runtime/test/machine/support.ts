import { readOperation } from "@keelson/core";
import { scriptedModels } from "@keelson/runtime/testing";
import { messageText, unwrap } from "@keelson/session";
import { expect, vi } from "vitest";
import { gate, tool } from "../support.ts";

export * from "../support.ts";

export const NO_BACKOFF = { baseDelayMs: 0 };
export const BUSY = { error: { message: "Busy", status: 503, retryable: true } };
export const IMAGE = { type: "image", data: "AAAA", mimeType: "image/png" };

export const never = () => new Promise(() => {});

/** Waits until an assertion holds. */
export const eventually = (check) => vi.waitFor(check, { interval: 1, timeout: 20_000 });

/** Waits for a timer that is due in exactly this long, and lets that time pass. */
export async function elapse({ clock }, ms) {
  await eventually(() => expect(clock.timers).toContain(clock.now() + ms));
  await clock.advance(ms);
}

/** The state that storage holds for the main lane, or "idle". */
export async function storedAt(harness) {
  return (await readOperation(harness.session, "main"))?.state.at ?? "idle";
}

/** Releases the steps of a manual drive until `reached` holds of the step that it is parked before. */
export async function stepUntil(harness, reached) {
  for (let steps = 0; !(await reached(await harness.peekAction())); steps++) {
    expect(steps).toBeLessThan(100);
    unwrap(await harness.executeAction());
  }
}

/** A tool that runs until the test lets it return, and ignores its signal. `started` gives its `call`. */
export function heldTool(name, more) {
  const held = { started: gate(), result: gate(), runs: 0 };
  const execute = (_, call) => {
    held.runs++;
    held.started.resolve(call);
    return held.result;
  };
  return Object.assign(held, { tool: tool(name, execute, more) });
}

/** Holds the next commit whose writes match, before storage sees it. */
export function holdCommit(w, matches = () => true) {
  const hold = { reached: gate(), release: gate() };
  w.before.commit = (writes) => {
    if (!matches(writes)) return;
    w.before.commit = undefined;
    hold.reached.resolve();
    return hold.release;
  };
  return { reached: hold.reached, release: hold.release.resolve };
}

export const enters = (at) => (writes) => writes.some((write) => write.value?.at === at);
export const ends = (writes) => writes.some((write) => write.namespace === "keelson.result");

/** The results on a lane's branch, oldest first. */
export async function results(lane) {
  const entries = await lane.findEntries({ order: "oldestFirst" });
  return entries.flatMap(({ message }) => (message?.role === "toolResult" ? message : []));
}

/** All the text that a request shows the model. */
export const requestText = (request) => request.messages.map(messageText).join("\n");

/** The texts of a queue, or of what an abort drained from one. */
export const texts = (items) => items.map(({ message }) => messageText(message));

export const snapshotOf = async (lane) => (await lane.watch()).snapshot;

/** Every record of the session. */
export async function records(w) {
  const all = [];
  for await (const record of w.repo.export("s")) all.push(record);
  return all;
}

/** Nothing of any operation is left, in storage or on the clock, and a strict model answers the next prompt. */
export async function expectUsable(w) {
  expect(w.clock.timers).toEqual([]);
  expect((await records(w)).filter(({ namespace }) => namespace?.startsWith("keelson.op."))).toEqual([]);
  expect(await w.repo.list({ pending: true })).toEqual([]);
  const { harness } = await w.open(scriptedModels(() => "Fine"));
  expect(unwrap(await harness.prompt("Next"))).toMatchObject({ kind: "completed" });
}
