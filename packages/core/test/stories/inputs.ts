// The inputs of a story. Each is one transition, given what the runtime would have found out. One that returns text
// has it shown as its answer.
import * as core from "@keelson/core/internal";
import { completeUsage, err, messageText, ok, toMessage, write } from "@keelson/session";
import { QUOTA_INPUTS } from "./quota-inputs.ts";
import { SIGNAL_INPUTS } from "./signal-inputs.ts";

export const MODEL = { provider: "p", id: "m", api: "a", contextWindow: 1000, maxTokens: 100 };

const SCHEMA = { type: "object" };
const user = (draft, text) => toMessage(text, draft.now);
/** The first model that is left for the attempt, as a process with no cool-down would choose. */
export const modelOf = (draft) =>
  core.modelsLeft(draft)[0] ?? { ...MODEL, id: draft.operation.state.capture.model.modelId };
const usageOf = (tokens) => completeUsage({ input: tokens, totalTokens: tokens });
const handleOf = (pollAfterMs) => ({ provider: "p", modelId: "m", api: "a", id: "job", pollAfterMs });
const slotAfter = (now, every) => now - (now % every) + every;
const HOOK_FAILED = core.failure("hook_failed", "A hook failed.");

/** A response, which costs 10 tokens unless it says otherwise. */
export function response(draft, { text, calls, stop = "stop", tokens = 10, fails, retryAfter, pollAfter }) {
  const content = [
    ...(text ? [{ type: "text", text }] : []),
    ...(calls?.split(",") ?? []).map((name, index) => ({
      type: "toolCall",
      id: `c${index}`,
      name,
      arguments: {},
    })),
  ];
  const failure = fails && {
    retryable: fails === "transient",
    overflow: fails === "overflow",
    outOfQuota: fails === "quota",
    refused: fails === "refused",
    filtered: fails === "filtered",
    retryAfter: retryAfter && { delayMs: retryAfter },
  };
  const blank = core.blankResponse({
    responseId: draft.newId(),
    model: core.modelIdentity(modelOf(draft)),
    api: "a",
  });
  const deferred = stop === "deferred" ? handleOf(pollAfter) : undefined;
  const message = { ...blank, content, usage: usageOf(tokens), stopReason: fails ? "error" : stop, deferred };
  return { message, failure };
}

/** The transcript up to the message with this text. */
function branchTo(draft, text) {
  const transcript = draft.transcript();
  return transcript.slice(
    0,
    transcript.findIndex(({ message }) => message && messageText(message) === text) + 1,
  );
}

const upTo = (draft, targetId) =>
  draft.transcript().slice(0, draft.transcript().findIndex(({ id }) => id === targetId) + 1);

function material(draft) {
  const { goal } = draft.operation.state.task;
  const branch = goal.kind === "navigation" ? upTo(draft, goal.targetId) : undefined;
  return { source: core.summarySource(draft.transcript(), {}, goal), branch };
}

/** `startCalls` with the same decision for each call that is named. */
const checked = (decision) => (draft, options, story) =>
  core.startCalls(draft, new Map(options.words.map((name) => [story.idOf(name), decision(options)])));
const finalOf = ({ cents }) => (cents ? { args: { cents }, rewritten: true } : { args: {} });

const decide =
  (decision) =>
  (draft, { words: [name], by, reason }, story) => {
    const standing = core.decideCall(draft, story.idOf(name), { decision, by, reason });
    return standing ? [standing.decision, standing.by].filter(Boolean).join(" by ") : "no such question";
  };

/** A call that had started has an unknown outcome. */
function remains(draft, invocationId) {
  if (core.findCall(draft.state, invocationId).status !== "effect_pending") return [invocationId, undefined];
  return [invocationId, { outcome: core.unknownOutcome("the process stopped", undefined), recovered: true }];
}

const queue =
  (kind) =>
  (draft, { text, actor }) =>
    void core.enqueue(draft, kind, user(draft, text), { actor });

export const INPUTS = {
  // The world.
  set(_, { words: _words, text: _text, ...settings }, story) {
    Object.assign(story.settings, settings);
  },
  clock(_, { text }, story) {
    story.now = Number(text);
  },

  // What callers do.
  prompt(draft, { text, at, typed, actor }) {
    core.beginRun(draft, {
      actor,
      messages: [user(draft, text)],
      branch: at && branchTo(draft, at),
      outputSchema: typed && SCHEMA,
    });
  },
  delegate(draft, { text, from = "main", call }, story) {
    core.beginRun(draft, {
      messages: [user(draft, text)],
      parent: { lane: from, invocationId: story.idOf(call) },
    });
  },
  send(draft, { text, whenBusy = "followUp", typed, actor }) {
    core.receiveMessage(draft, text, user(draft, text), { whenBusy, actor, outputSchema: typed && SCHEMA });
  },
  delay: (draft, { text, until: at, whenBusy = "followUp" }) =>
    void core.delayMessage(draft, { sendId: text, at, message: user(draft, text), whenBusy }, "fingerprint"),
  "withdraw-delayed"(draft, { text }) {
    const timer = draft.state.timers?.find(({ sendId }) => sendId === text);
    return timer ? core.withdrawDelayed(draft, timer, "fingerprint") : "no such timer";
  },
  /** Its slots are at each multiple of `every`. */
  schedule(draft, { text, every }) {
    const times = { cron: String(every), timezone: "UTC", at: slotAfter(draft.now, every) };
    core.setSchedule(draft, { name: text, message: user(draft, text), ...times });
  },
  unschedule: (draft, { text }) => core.removeSchedule(draft, text),
  deliver(draft) {
    const schedules = core.dueTimers(draft).filter(({ kind }) => kind === "schedule");
    core.deliverTimers(
      draft,
      new Map(schedules.map(({ key, cron }) => [key, slotAfter(draft.now, Number(cron))])),
    );
  },
  /** The call starts a background subagent, on the lane `child`. */
  background(draft, { text, call, timeout }, story) {
    const listed = { id: story.idOf(call), name: call, task: text };
    core.startBackground(draft.onLane("main"), draft, listed, {
      messages: [user(draft, text)],
      timeoutMs: timeout,
    });
  },
  "abort-background": (draft) => void core.cancelBackground(draft, {}),
  "time-out": (draft) => void core.cancelOperation(draft, "timeout"),
  steer: queue("steer"),
  "follow-up": queue("followUp"),
  "next-run": queue("nextRun"),
  append: (draft, { text }) =>
    void core.append(
      draft,
      text ? { type: "message", message: user(draft, text) } : { type: "custom", customType: "note" },
    ),
  withdraw(draft, { text }) {
    core.withdrawItem(
      draft,
      draft.state.inbox.find(({ body }) => messageText(body.message) === text),
      "fingerprint",
    );
  },
  abort: (draft) => void core.cancelOperation(draft),
  approve: decide("approved"),
  deny: decide("denied"),
  edit(draft, { words: [name], cents }, story) {
    const standing = core.decideCall(draft, story.idOf(name), { decision: "approved", args: { cents } });
    return `approved with ${JSON.stringify(standing.args)}`;
  },
  resolve(draft, { words: [name, result] }, story) {
    return core.resolveCall(draft, story.idOf(name), { result: { given: result }, fingerprint: result })
      ? "stored"
      : "too late";
  },
  "pin-model": (draft, { text, driven = false }) =>
    core.pinSetting(draft, "model", { provider: "p", modelId: text }, driven),
  "pin-tools": (draft, { words }) => core.pinSetting(draft, "activeToolNames", words, false),
  compact(draft) {
    const { compaction } = draft.lane.settings.operation;
    const keepFrom = core.planCompaction(draft.transcript(), {}, "manual", compaction, {
      scale: 1,
      contextWindow: MODEL.contextWindow,
      maxBytes: Number.POSITIVE_INFINITY,
    });
    core.beginCompaction(
      draft,
      {},
      { goal: { kind: "compaction", reason: "manual", keepFrom, tokensBefore: 0 } },
    );
  },
  navigate(draft, { text, label, summarize }) {
    const target = { targetId: branchTo(draft, text).at(-1)?.id ?? null, label };
    const task = summarize && { goal: { kind: "navigation", ...target, ancestorId: target.targetId } };
    core.beginNavigation(draft, {}, target, task);
  },
  acknowledge: (draft, { text }) => core.acknowledgeResult(draft, text),

  // A run's own steps.
  start: (draft, { text }) => core.addMessages(draft, text ? [user(draft, text)] : []),
  checkpoint: core.passCheckpoint,
  finish: (draft, { output, invalid }) => core.finishRun(draft, invalid ? err("It is no JSON.") : ok(output)),
  request: (draft) => void core.intendRequest(draft, modelOf(draft)),
  /** The next step of a recovery, for a model that is given a system prompt. Its answer is the request that it makes. */
  search(draft) {
    const model = modelOf(draft);
    const context = draft.contextFor(model);
    const prompt = { systemPrompt: "Help.", messages: context.capture()() };
    const move = core.nextTrial(draft, model, context.changes, () => core.refusedTurn(draft, model, prompt));
    if (!move.prompt) return void core.concludeTurn(draft, model, prompt, move);
    core.intendRequest(draft, model, move);
    const { systemPrompt, messages } = move.prompt();
    const said = messages.map(
      (message) => `${message.role} ${JSON.stringify(messageText(message).slice(0, 40))}`,
    );
    return `${move.kind}: ${[...(systemPrompt ? ["system"] : []), ...said].join(", ")}`;
  },
  stream(draft, { text }) {
    const frames = [{ type: "text_delta", contentIndex: 0, delta: text }];
    draft.write(write.append(core.addresses.frames(draft.operation.state.request.responseId), frames));
  },
  respond(draft, options) {
    const asked = { model: modelOf(draft), toolNames: draft.operation.state.capture.activeToolNames };
    core.settleResponse(draft, response(draft, options), {
      asked,
      framesStored: draft.lane.frames.length > 0,
    });
  },
  withhold: (draft) => core.withholdResponse(draft, usageOf(10), HOOK_FAILED, draft.lane.frames.length > 0),
  "recover-response": (draft) => core.recoverResponse(draft, draft.lane.frames),
  retry: core.startRetry,
  poll: (draft) => void core.intendPoll(draft, modelOf(draft)),
  "abandon-deferred": core.abandonDeferred,
  "wind-down": (draft) => core.stopOperation(draft, { kind: "aborted" }),
  "hook-fails": (draft) => core.stopForHook(draft, HOOK_FAILED, "A hook failed."),
  suspend(draft, { polled = false, tried = false }) {
    const permissions = { ...core.RESUME, pollDeferred: !polled, hasRun: () => tried };
    return core.suspendOperation(draft, permissions)?.reason ?? "it can go on";
  },

  // Tool calls.
  run: checked((options) => ({
    next: "run",
    final: finalOf(options),
    replay: options.replay ?? "never",
    guarded: false,
  })),
  ask: checked((options) => ({ next: "ask", final: finalOf(options), timeoutMs: options.timeout })),
  "hand-out": checked((options) => ({ next: "await", final: finalOf(options), timeoutMs: options.timeout })),
  "take-result": (draft, { words: [name, text] }, story) =>
    core.closeCalls(draft, new Map([[story.idOf(name), { outcome: core.textOutcome(text, false) }]])),
  block: checked(() => ({ next: "close", outcome: core.notRun("It was blocked.") })),
  memo(draft, { text }, story) {
    draft.write(write.set(core.addresses.memo(story.idOf(text), "step"), { value: 1 }));
    core.noteProgress(draft, story.idOf(text));
  },
  result(draft, { words: [name, ...words], terminate, tokens, memo }, story) {
    const outcome = {
      ...core.textOutcome(words.join(" "), false),
      terminate,
      usage: tokens && usageOf(tokens),
    };
    core.finishCall(draft, story.idOf(name), { outcome, memoNames: memo && ["step"] });
  },
  pause: (draft, { text }, story) => core.suspendCall(draft, story.idOf(text), { for: "child" }),
  refuse: (draft, { words }, story) =>
    core.closeCalls(draft, new Map(words.map((name) => remains(draft, story.idOf(name))))),
  "wind-down-calls"(draft) {
    const calls = draft.operation.state.batch.calls.map(({ invocationId }) => remains(draft, invocationId));
    core.closeCalls(draft, new Map(calls), { unstarted: core.CANCELLED, ending: { kind: "aborted" } });
  },

  ...SIGNAL_INPUTS,
  ...QUOTA_INPUTS,

  // Summaries and navigation.
  "decide-summary": (draft, { decline, text }) =>
    core.decideSummary(draft, { decline, summary: text || undefined }, material(draft)),
  "request-summary": (draft) => void core.intendSummary(draft, modelOf(draft)),
  summary: (draft, options) =>
    core.settleSummary(draft, response(draft, options), options.upTo, material(draft)),
  "recover-summary": core.recoverSummary,
  "commit-navigation": (draft) =>
    core.commitNavigation(draft, draft.operation.state, upTo(draft, draft.operation.state.targetId)),
};
