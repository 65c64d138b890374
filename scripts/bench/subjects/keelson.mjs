import assert from "node:assert/strict";
import { join } from "node:path";
import { setImmediate } from "node:timers/promises";
import { AgentHarness, jsonlRepo, newEntryId, sqliteRepo, unwrap, write } from "keelson";
import { laneHead } from "keelson/core";
import { filler, KILOBYTE, MODEL, nextCalls, plain, response, streamAnswer, TOOL } from "../script.mjs";

/** Streams these calls as frames. */
export function announce(calls, onFrame) {
  for (const [contentIndex, { id, name, arguments: args }] of calls.entries()) {
    onFrame({ type: "toolcall_start", contentIndex, id, name });
    onFrame({ type: "toolcall_delta", contentIndex, delta: JSON.stringify(args) });
  }
}

/** Gives a new session a history, in one commit. */
export async function appendMessages(session, messages) {
  let tipId = null;
  const entries = messages.map((message) => {
    const entry = {
      id: newEntryId(Date.now()),
      parentId: tipId,
      timestamp: Date.now(),
      type: "message",
      message,
    };
    tipId = entry.id;
    return write.entry(entry);
  });
  await session.commit([...entries, write.set(laneHead("main"), { tipId })]);
}

function scriptPort(plan) {
  return {
    find: () => MODEL,
    async stream({ messages }, onFrame) {
      const calls = nextCalls(plan, messages.at(-1).toolCallId);
      await setImmediate();
      announce(calls, onFrame);
      if (calls.length > 0) return { message: response(calls, "toolUse") };
      const text = await streamAnswer(plan, (delta) =>
        onFrame({ type: "text_delta", contentIndex: 0, delta }),
      );
      return { message: response([{ type: "text", text }], "stop") };
    },
  };
}

export function openRepo({ directory, store, durability }) {
  return store === "jsonl"
    ? jsonlRepo(directory, { durability })
    : sqliteRepo(join(directory, "store.db"), { durability });
}

/** What most agents have, and the bare one lacks. `check` fails unless each part was called in each turn. */
async function equipment({ turns }) {
  const { CHAT_TOOL, mayRun, systemPrompt } = await import("../chat/script.mjs");
  const calls = { prompt: 0, before: 0, after: 0, listener: 0 };
  return {
    options: {
      tools: [{ ...CHAT_TOOL, execute: () => KILOBYTE }],
      systemPrompt() {
        calls.prompt++;
        return systemPrompt("bench");
      },
    },
    attach({ hooks, events }) {
      hooks.on("before_tool", ({ toolName, args }) => {
        calls.before++;
        return mayRun(toolName, args) ? undefined : { block: "Not allowed." };
      });
      hooks.on("after_tool", () => void calls.after++);
      events.on("message_end", () => void calls.listener++);
    },
    check: () => assert.ok(Math.min(...Object.values(calls)) >= turns, JSON.stringify(calls)),
  };
}

export async function open(options) {
  const { plan, served } = options;
  const equipped = options.equipped && (await equipment(plan));
  const repo = await openRepo(options);
  const { harness } = await AgentHarness.create({
    session: await repo.open("bench", { create: true }),
    ...(served ? { model: served } : { model: MODEL, models: scriptPort(plan) }),
    tools: [{ ...TOOL, execute: () => KILOBYTE }],
    compaction: { enabled: false },
    limits: { maxTurns: Number.POSITIVE_INFINITY },
    ...equipped?.options,
  });
  equipped?.attach(harness);
  return {
    async lane(name) {
      const lane = await harness.lane(name);
      return {
        async run() {
          unwrap(await lane.prompt("Go"));
          equipped?.check();
        },
        subscribe: async (heard) => (await lane.watch()).start(({ frame }) => frame && heard(frame.delta)),
        snapshot: async () => (await lane.watch()).snapshot.transcript.length,
        messages: async () =>
          (await lane.findEntries({ order: "oldestFirst" })).map(({ message }) => plain(message)),
      };
    },
    close: () => repo.close(),
  };
}

export async function build(options, before, after) {
  const repo = await openRepo({ ...options, durability: "process" });
  const session = await repo.create({ id: "bench" });
  let tipId = null;
  // One commit a message, as a long conversation leaves it.
  for (let at = 0; at <= before + after; at++) {
    const body =
      at === before
        ? { type: "compaction", summary: "Summary", retainedTail: [], tokensBefore: 0 }
        : { type: "message", message: filler() };
    const entry = { id: newEntryId(Date.now()), parentId: tipId, timestamp: Date.now(), ...body };
    tipId = entry.id;
    await session.commit([write.entry(entry), write.set(laneHead("main"), { tipId })]);
  }
  await repo.close();
}
