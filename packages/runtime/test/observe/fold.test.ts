import { isDeepStrictEqual } from "node:util";
import { applyEvent } from "@keelson/core";
import { subagent } from "@keelson/runtime";
import { scriptedModels } from "@keelson/runtime/testing";
import fc from "fast-check";
import { expect, test } from "vitest";
import { BACKENDS, calls, tool, world } from "../support.ts";
import { follow, settle } from "./helpers.ts";

async function* slowly(pieces) {
  for (const piece of pieces) yield settle().then(() => piece);
}

const REPLIES = {
  answer: () => ({ thinking: "Hm", text: slowly("ABC") }),
  long: () => ({ text: "x".repeat(3000) }),
  tools: () => ({ text: "Calling", ...calls("slow", "quick", "gated", "unknown") }),
  stuck: () => calls("stuck", "quick"),
  subagent: () => ({ toolCalls: [{ name: "clerk", args: { task: "File" } }] }),
  transient: () => ({ text: "Par", error: { message: "Busy", retryable: true } }),
  fatal: () => ({ error: { message: "No" } }),
  overflow: () => ({ error: { message: "Too long", overflow: true } }),
  hang: () => ({ text: "Half", hang: true }),
  deferred: () => ({ deferred: "job" }),
};

const BASIC_TOOLS = [
  tool("quick", () => "Quick"),
  tool("gated", () => "Gated", { approval: true, approvalTimeoutMs: 3000 }),
  tool("stuck", (_, call) => new Promise(() => call.update("Stuck", { checkpoint: true }))),
  tool(
    "slow",
    async (_, call) => {
      for await (const piece of slowly("123")) call.update(piece, { checkpoint: piece === "1" });
    },
    { replay: "safe" },
  ),
];
const TOOLS = [
  ...BASIC_TOOLS,
  subagent({ name: "clerk", description: "Files", systemPrompt: "", tools: BASIC_TOOLS }),
];

const OTHER_PORT = scriptedModels([], { models: [] });

const entryOf = (snapshot, pick) => snapshot.transcript[pick % (snapshot.transcript.length + 1)]?.id ?? null;
const approvalOf = (snapshot) => snapshot.operation?.approvals[0]?.invocationId ?? "none";

/** What an application might do at any moment. None of it is awaited, and much of it is refused. */
const ACTS = {
  prompt: ({ lane }) => lane.prompt("Go"),
  send: ({ lane }) => lane.send("Sent"),
  edit: ({ lane, snapshot, pick }) => lane.prompt({ prompt: "Edited", at: entryOf(snapshot, pick) }),
  resume: ({ lane }) => lane.resume(),
  step: ({ lane }) => lane.executeAction(),
  finish: ({ lane }) => lane.runToCompletion(),
  abort: ({ lane }) => lane.abort(),
  queue: ({ lane, pick }) =>
    lane[["steer", "followUp", "nextRun", "appendMessage", "appendCustomEntry"][pick % 5]]("Queued"),
  cancel: ({ lane, snapshot }) =>
    lane.cancelQueued(Object.values(snapshot.queues).flat()[0]?.entryId ?? "none"),
  approve: ({ lane, snapshot }) => lane.approve(approvalOf(snapshot)),
  deny: ({ lane, snapshot }) => lane.deny(approvalOf(snapshot)),
  compact: ({ lane }) => lane.compact(),
  navigate: ({ lane, snapshot, pick }) =>
    lane.navigateTree(entryOf(snapshot, pick), { summarize: pick % 2 === 0 }),
  pin: ({ lane, pick }) => lane.setThinkingLevel(["low", "high"][pick % 2]),
  register: ({ harness, pick }) => harness.setTools(pick % 3 === 0 ? TOOLS.slice(2) : TOOLS),
  swapPort: ({ harness, models, pick }) => harness.setModels(pick % 2 === 0 ? models : OTHER_PORT),
  wait: ({ w, pick }) => w.clock.advance([50, 1000, 6000][pick % 3]),
};

const step = fc.record({
  act: fc.constantFrom(...Object.keys(ACTS), "restart", "prompt", "prompt", "resume", "wait"),
  lane: fc.constantFrom("main", "main", "main", "side"),
  pick: fc.nat(29),
  /** How long the harness is left alone afterwards. */
  microtasks: fc.nat(40),
  turns: fc.nat(6),
});
const scenario = fc.record({
  drive: fc.constantFrom("automatic", "automatic", "manual"),
  toolExecution: fc.constantFrom("parallel", "sequential"),
  replies: fc.array(fc.constantFrom(...Object.keys(REPLIES), "tools", "answer"), {
    minLength: 12,
    maxLength: 12,
  }),
  steps: fc.array(step, { minLength: 10, maxLength: 30, size: "max" }),
});

/** Watches every lane anew, and compares what each earlier watcher has folded with the lane's snapshot. */
function observer(harness, seen) {
  const watches = [];
  const look = async (name) => {
    const watch = await (name === "main" ? harness : await harness.lane(name)).watch();
    watches.push(watch);
    return watch.snapshot;
  };
  const check = async () => {
    for (const { name } of await harness.lanes()) await look(name);
    await harness.close();
    const views = watches.map((watch) => Object.assign(follow(watch), { first: watch.snapshot }));
    await settle();
    for (const { first, events, snapshot } of views) {
      const last = views.findLast((view) => view.first.lane === first.lane).snapshot;
      if (!isDeepStrictEqual(snapshot, last)) expect(snapshot).toStrictEqual(last);
      for (const { type, status } of events) seen.add(type).add(status);
    }
    // A client on the far side of a wire folds to the same.
    const [{ first, events, snapshot }] = JSON.parse(JSON.stringify(views.slice(0, 1)));
    expect(events.reduce(applyEvent, first)).toStrictEqual(snapshot);
  };
  return { look, check };
}

/** A watcher that keeps up is sent every event, so no resync can hide a wrong fold from it. */
async function liveWatcher(harness, mismatches) {
  const view = follow(await harness.watch());
  return async () => {
    const watch = await harness.watch();
    const later = follow(watch);
    for (let count = -1; count !== view.events.length; await undefined) count = view.events.length;
    await undefined;
    if (!isDeepStrictEqual(view.snapshot, later.snapshot)) mismatches.push([view.snapshot, later.snapshot]);
    watch.unsubscribe();
  };
}

const SEEDS = { memory: 0, sqlite: 1, jsonl: 2 };

test.each(BACKENDS.map((backend) => [SEEDS[backend], backend]))(
  "a snapshot taken at any moment, folded with the events after it, equals the last (seed %i, %s)",
  async (seed, backend) => {
    const seen = new Set();
    const property = fc.asyncProperty(scenario, async ({ replies, steps, ...options }) => {
      const w = world(backend);
      const script = ({ purpose }, index) =>
        purpose === "turn" ? REPLIES[replies[index] ?? "answer"]() : "Notes";
      const polls = (_, index) => (index % 2 === 0 ? { deferred: "job" } : REPLIES.answer());
      const models = scriptedModels(script, { polls, model: { contextWindow: 2000 } });
      const failures = [];
      const mismatches = [];
      const report = (error) => void (error.name === "Closed" || failures.push(error));
      const attach = async () => {
        const { harness } = await w.open(models, { tools: TOOLS, ...options });
        const watching = observer(harness, seen);
        await watching.look("main");
        // Also in the middle of every commit, both before and after storage has it.
        w.before.commit = w.after.commit = () => watching.look("main").catch(report);
        return { harness, ...watching, compare: await liveWatcher(harness, mismatches) };
      };
      let open = await attach();
      for (const { act, lane, pick, microtasks, turns } of steps) {
        const { harness } = open;
        if (act === "restart") {
          await open.check();
          open = await attach();
          continue;
        }
        const target = lane === "main" ? harness : await harness.lane(lane);
        const done = ACTS[act]({
          w,
          models,
          harness,
          lane: target,
          snapshot: await open.look(lane),
          pick,
        }).catch(report);
        if (act === "wait") await done;
        for (let count = 0; count < microtasks; count++) await undefined;
        for (let count = 0; count <= turns; count++) {
          if (count > 0) await settle();
          await open.look("main");
          await open.compare();
        }
      }
      await open.check();
      await w.close();
      expect(failures).toEqual([]);
      for (const [folded, taken] of mismatches) expect(folded).toStrictEqual(taken);
    });
    const numRuns = Number(process.env.FOLD_RUNS ?? (backend === "memory" ? 80 : 12));
    await fc.assert(property, { seed, numRuns, endOnFailure: true });
    if (backend !== "memory") return;
    const reached = `run_suspend run_resume tool_update approval_decided retry_end operation_abort compaction_end
      navigation_start config_update resync running resumable blocked waiting aborting`;
    expect(reached.split(/\s+/).filter((name) => !seen.has(name))).toEqual([]);
  },
);
