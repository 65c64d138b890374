// Fills one session with a lane for each thing that a store must keep.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { AgentHarness, list, readOperation, readSnapshots, unwrap, value } from "keelson";
import { fakeClock, scriptedModels } from "keelson/testing";
import { agent, SESSION_ID } from "./agent.mjs";

const BUSY = { error: { message: "Busy", status: 503, retryable: true } };
const calls = (...toolCalls) => ({ toolCalls });

/** Writes the sample session. Closing a harness writes nothing, so each stage ends as a crash would. */
export async function writeSample(repo) {
  const clock = fakeClock();
  const stages = [[settled], [states, { drive: "manual" }], [inFlight], [lastCommits]];
  for (const [stage, options] of stages) {
    const site = { clock, reply: undefined, effects: [] };
    const effect = (name) => {
      site.effects.push(name);
      return ["post", "charge"].includes(name) ? new Promise(() => {}) : `${name} done`;
    };
    const { harness } = await AgentHarness.create({
      ...agent(effect),
      session: await repo.open(SESSION_ID, { create: true }),
      models: scriptedModels((request) => site.reply(request)),
      clock,
      ...options,
    });
    await stage(harness, site);
    await harness.close();
  }
}

async function settled(harness, site) {
  site.reply = () => ({ thinking: "Hm", text: "Héllo 👋", usage: { input: 7, output: 3 } });
  const images = [{ type: "image", data: "AAAA", mimeType: "image/png" }];
  const first = unwrap(await harness.prompt({ prompt: "First", images, operationId: "first" }));
  await unwrap(await harness.send("Second", { id: "second" })).answer();
  site.reply = () => "A summary";
  unwrap(await harness.navigateTree(first.tipId, { summarize: true, label: "Turn", operationId: "back" }));
  unwrap(await harness.compact({ customInstructions: "Be brief", operationId: "shrink" }));
  await harness.acknowledgeResult("first");
}

async function states(harness, site) {
  const run = { kind: "prompt", prompt: "Go" };
  const compaction = { kind: "compaction" };
  // A commit goes on until it meets a hook, so these leave runs at their last checkpoint and before a request.
  for (const hook of ["before_run_end", "before_request"]) harness.hooks.on(hook, () => {});
  const cases = [
    ["starting", run],
    ["checkpoint", run, "Done"],
    ["assistant.ready", run],
    ["assistant.effect_pending", run],
    ["assistant.retry_wait", run],
    ["tools", run, calls({ name: "look" })],
    ["deferred.suspended", run, { deferred: "job-1" }],
    ["deferred.effect_pending", run, { deferred: "job-2" }],
    ["summary.deciding", compaction],
    ["summary.ready", { kind: "navigation", targetId: null, summarize: true }],
    ["summary.effect_pending", compaction],
    ["summary.retry_wait", compaction],
    ["navigation.ready_to_commit", { kind: "navigation", targetId: null }],
  ];
  for (const [at, request, reply = BUSY] of cases) {
    site.reply = () => reply;
    const lane = await harness.lane(at);
    for (const text of ["One", "Two"]) await lane.appendMessage(text);
    unwrap(await lane.accept({ ...request, operationId: at }));
    for (let steps = 0; ; steps++) {
      await lane.peekAction();
      if ((await readOperation(harness.session, at)).state.at === at) break;
      assert.ok(steps < 100, `${at} was not reached`);
      unwrap(await lane.executeAction());
    }
  }

  const inbox = await harness.lane("inbox");
  await inbox.setThinkingLevel("low");
  unwrap(await inbox.accept({ ...run, operationId: "inbox" }));
  await inbox.steer("Steer");
  await inbox.followUp("Follow up");
  await inbox.nextRun("Next run");
  await inbox.appendCustomEntry("note", { n: 1 });
  unwrap(await inbox.send("Sent", { id: "queued", drive: false }));

  const aborting = await harness.lane("aborting");
  unwrap(await aborting.accept({ ...run, operationId: "aborting" }));
  await aborting.steer("Drained");
  unwrap(await aborting.requestAbort("aborting"));
}

async function inFlight(harness, site) {
  const start = async (name) => (await harness.lane(name)).prompt({ prompt: "Go", operationId: name });
  const leaveOpen = async (name, isStored) => {
    start(name).catch(() => {});
    for (let tries = 0; ; tries++) {
      assert.ok(tries < 1000, `${name} did not get there`);
      await site.clock.advance(50);
      await sleep(10);
      const lanes = await readSnapshots(harness.session, { now: site.clock.now() });
      const operation = lanes.find(({ lane }) => lane === name)?.operation;
      if (operation && isStored(operation)) return;
    }
  };

  site.reply = () => ({ text: "Half an answ", hang: true });
  await leaveOpen("streaming", ({ streamingMessage }) => streamingMessage?.content.length > 0);

  site.reply = () => calls({ name: "ship" }, { name: "charge" }, { name: "look" });
  const started = () => ["post", "charge"].every((name) => site.effects.includes(name));
  await leaveOpen("batch", ({ finishedTools }) => started() && finishedTools.length === 1);

  site.reply = () => calls({ name: "refund", args: { order: 7 } });
  assert.equal(unwrap(await start("approval")).reason, "approval");

  site.reply = ({ systemPrompt }) =>
    calls(
      systemPrompt === "clerk"
        ? { name: "refund", args: { order: 8 } }
        : { name: "clerk", args: { task: "Refund 8" } },
    );
  assert.equal(unwrap(await start("subagent")).reason, "approval");
}

// Too few to cause a rewrite, so that the JSONL file has commits after its snapshot.
async function lastCommits(harness) {
  await harness.session.setValue(value("shop", "cart"), { items: ["a\u0000b"] });
  for (const item of [1, 2]) await harness.session.appendList(list("shop", "log"), item);
}
