import { isDeepStrictEqual } from "node:util";
import {
  adapt,
  type EntryProjectors,
  type Frame,
  type Model,
  type ModelFailure,
  type ModelRequest,
  type ModelResponse,
  type Models,
  ProviderContext,
} from "@keelson/core/internal";
import { brokenRule } from "@keelson/runtime/testing";
import {
  type AssistantMessage,
  type Context,
  completeUsage,
  type Entry,
  messageText,
  type ToolCall,
} from "@keelson/session";
import type { Run } from "../session/run.ts";
import type { Bill, Process } from "../world/process.ts";
import { Injected, never } from "../world/world.ts";
import { runOf } from "./tracer.ts";

type Poll = Parameters<NonNullable<Models["poll"]>>[0] & { readonly purpose: "poll" };
type Block = AssistantMessage["content"][number];
type Plan = Partial<AssistantMessage> & { readonly failure?: ModelFailure };

/** Windows this small make runs compact and overflow by themselves. */
export const MODELS: readonly [Model, Model] = [
  { provider: "sim", id: "large", api: "sim", contextWindow: 1600, maxTokens: 400, takesFiles: true },
  { provider: "sim", id: "small", api: "sim", contextWindow: 700, maxTokens: 200 },
];

/** Shows two kinds of custom entry to the model. */
export const PROJECTORS: EntryProjectors = {
  shown: ({ data, timestamp }) => [{ role: "user", content: `(${data})`, timestamp }],
  // As an imported history can have them: a response that nobody asked for, and blocks that say nothing.
  odd: ({ timestamp }) => [
    {
      role: "assistant",
      content: [{ type: "text", text: "Welcome" }],
      api: "other",
      provider: "other",
      model: "other",
      usage: completeUsage({}),
      stopReason: "stop",
      timestamp,
    },
    { role: "user", content: [{ type: "text", text: " " }], timestamp },
  ],
};

/** What the provider answers to a probe, and nothing else. */
export const PROBE_ANSWER = "Probed";

/** A model port for one process, which knows only `models`. */
export function provider(run: Run, owner: Process, models: readonly Model[]): Models {
  return {
    find: ({ modelId }) => models.find(({ id }) => id === modelId),
    stream: (request, onFrame, context) => respond(run, owner, request, onFrame, context),
    poll: (request, onFrame, context) =>
      respond(run, owner, { ...request, purpose: "poll" }, onFrame, context),
    cancel: async () => {
      if (run.world.fault("provider stalls on a cancel", 0.2)) await never();
    },
  };
}

async function respond(
  run: Run,
  owner: Process,
  request: ModelRequest | Poll,
  onFrame: (frame: Frame) => void,
  context: Context,
): Promise<ModelResponse> {
  if (owner.dead) return never();
  const { world } = run;
  const { model, signal, purpose } = request;
  const { lane, runId } = runOf(context);
  world.count("requests", purpose);
  world.story?.tell(`request for ${runId}: ${purpose}`);
  checkRequest(run, owner, request, lane, runId);
  const bill: Bill = { purpose, signal, billed: 0 };
  owner.requests.set(runId, bill);

  const messages = request.purpose === "poll" ? [] : request.messages;
  const tokens = Math.ceil(messages.reduce((sum, one) => sum + messageText(one).length, 0) / 4);
  const { content = [], failure, ...ending } = plan(run, request, tokens);
  const message = (
    fields: Partial<AssistantMessage> & Pick<AssistantMessage, "stopReason">,
  ): AssistantMessage => {
    const identity = { api: model.api, provider: model.provider, model: model.id };
    return { role: "assistant", ...identity, timestamp: 0, usage: completeUsage({}), content: [], ...fields };
  };
  const heeded = world.fault("provider ignores its signal", 0.1) ? undefined : signal;
  for (const frame of content.flatMap(framesOf)) {
    await owner.sleep(world.pick([0, 0, 5, 45]), heeded);
    if (heeded?.aborted) return { message: message({ stopReason: "aborted" }) };
    onFrame(frame);
  }
  if (world.fault("provider throws", 0.01)) throw new Injected("The port threw.");
  await owner.sleep(world.fault("provider stalls", 0.03) ? 5000 : world.between(0, 20), heeded);
  if (heeded?.aborted) return { message: message({ stopReason: "aborted" }) };
  // The bill's own number rides in a field of the usage, so that its row can be told from any other.
  bill.billed = world.serial();
  bill.failure = failure;
  const usage = completeUsage({ input: tokens + 1, cacheRead: bill.billed, totalTokens: tokens + 10 });
  return { message: message({ content, usage, stopReason: failure ? "error" : "stop", ...ending }), failure };
}

function checkRequest(
  { world, disk, promises, settings, invocations, invocationIds }: Run,
  owner: Process,
  request: ModelRequest | Poll,
  lane: string,
  runId: string,
) {
  const { purpose } = request;
  const at = disk.records.all("op.state").get(runId)?.at;
  const due = `${{ turn: "assistant", poll: "deferred", compaction: "summary", branch_summary: "summary" }[purpose]}.effect_pending`;
  world.check(
    "an effect follows its intent",
    at === due && !owner.requests.has(runId),
    `${purpose} at ${at}`,
  );
  world.check("an abort holds", !promises.aborted.has(runId), `a request for ${runId}`);
  if (purpose === "poll") return;
  disk.requestTimes.push(world.now);
  const inAMinute = disk.requestTimes.filter((time) => time > world.now - 60_000).length;
  world.check(
    "a quota is kept",
    inAMinute <= (settings.quotas?.[0]?.requests ?? inAMinute),
    `${inAMinute} requests`,
  );
  const { maxTurns } = disk.records.get("op.meta", runId).settings.limits;
  world.check("limits hold", disk.records.tallyOf(runId).turns < maxTurns, runId);
  const rule = brokenRule(request);
  world.check("every request is valid", !rule, rule);
  for (const message of request.messages) {
    for (const block of message.role === "assistant" ? message.content : []) {
      if (block.type !== "toolCall") continue;
      const { serial, edit } = block.arguments;
      const id = invocationIds.get(serial) ?? "";
      const ran = invocations.get(id)?.edit;
      // A branch that leaves before the result shows a call that did not run.
      if (ran && disk.records.transcript(lane).some((entry) => entry.id === id))
        world.check("the model is shown what ran", edit === ran, `${id} ran with ${ran}, not ${edit}`);
    }
  }
  const own = disk.records.captureOf(runId).model.modelId;
  const isFallback = request.model.id !== own;
  if (isFallback) world.count("requests", `${purpose} to a fallback`);
  world.check("only a fallback stands in", !isFallback || settings.fallback, runId);
  if (purpose !== "turn" || disk.records.get("op.state", runId).turn.recovery || !world.chance(0.2)) return;
  const fresh = new ProviderContext(request.model, settings.entryProjectors);
  for (const entry of disk.records.transcript(lane)) fresh.addEntry(entry as Entry);
  const { changes } = fresh;
  // A fallback may be shown only the end, to which its changes then apply.
  if (isFallback && changes.length > 0) return;
  // The simulator does not know the system prompt, which one form moves into the first message.
  const { messages } = adapt({ systemPrompt: "", messages: fresh.capture()() }, changes);
  const from = isFallback ? -1 : changes.some(({ kind }) => kind === "no_system_role") ? 1 : 0;
  const same = isDeepStrictEqual(messages.slice(from), request.messages.slice(from));
  world.check("a request is the same after a restart", same, runId);
}

function plan(run: Run, request: ModelRequest | Poll, tokens: number): Plan {
  const { world } = run;
  const { model, purpose } = request;
  const text = (words: string): Block => ({ type: "text", text: words });
  if (tokens > model.contextWindow || (purpose !== "poll" && world.fault("provider overflows", 0.04)))
    return { failure: { retryable: false, overflow: true } };
  if (world.fault("provider fails", 0.08)) return { failure: { retryable: true, status: 503 } };
  // Subagents make few of the requests, and their waits have to be seen too.
  const isSubagent = purpose === "turn" && request.systemPrompt.includes("child");
  if (world.fault("provider asks for a long wait", isSubagent ? 0.15 : 0.02))
    return { failure: { retryable: true, retryAfter: { delayMs: 3000 } } };
  if (world.fault("provider is out of quota", 0.03))
    return { failure: { retryable: false, outOfQuota: true } };
  if (world.fault("provider refuses", 0.02)) return { failure: { retryable: false } };
  if (world.fault("provider sends nothing", 0.02)) return {};
  if (world.fault("provider gives no reason", 0.03)) return { failure: { retryable: false, refused: true } };
  if (world.fault("provider filters", 0.02)) return { failure: { retryable: false, filtered: true } };
  if (purpose !== "poll" && breaksTemplate(request) && world.fault("provider has a strict template", 0.33))
    return {
      failure: world.chance(0.2) ? { retryable: true, status: 500 } : { retryable: false, refused: true },
    };
  if (purpose !== "poll" && request.probe) return { content: [text(PROBE_ANSWER)] };
  if (purpose !== "turn" && purpose !== "poll")
    return { content: [text("Notes")], stopReason: world.fault("summary is cut", 0.1) ? "length" : "stop" };
  if (world.chance(purpose === "poll" ? 0.3 : 0.04 * world.intensity("deferred"))) {
    const id = purpose === "poll" ? request.handle.id : `job${world.serial()}`;
    return {
      stopReason: "deferred",
      deferred: { provider: model.provider, modelId: model.id, api: model.api, id },
    };
  }

  const turn = purpose === "poll" ? undefined : request;
  const content: Block[] = world.chance(0.1)
    ? [{ type: "thinking", thinking: "Hm", thinkingSignature: model.id }]
    : [];
  const names = turn?.tools.map(({ name }) => name) ?? ["once"];
  if (names.length > 0 && world.chance(turn?.messages.at(-1)?.role === "user" ? 0.65 : 0.2)) {
    for (let left = world.pick([1, 1, 2, 3]); left > 0; left--) content.push(toolCall(run, names));
  } else {
    const typed = turn?.systemPrompt.includes("JSON") && world.chance(0.5);
    content.push(
      text(typed ? '{"done":true}' : world.pick(["Fine", "Half \ud83d", " ", "Long ".repeat(120)])),
    );
  }
  if (world.chance(0.03)) content.push({ type: "thinking", thinking: "And", thinkingSignature: model.id });
  if (world.fault("provider cuts its stream", 0.04)) {
    const forbid = (block: Block) =>
      block.type === "toolCall" ? { ...block, arguments: { ...block.arguments, forbidden: true } } : block;
    return { content: content.map(forbid), stopReason: "pending" };
  }
  return { content };
}

/** The small model takes no thinking and no system prompt, and the large one no tool role. */
function breaksTemplate({ model, systemPrompt, messages }: ModelRequest): boolean {
  if (model.id === "large") return messages.some(({ role }) => role === "toolResult");
  const thinks = messages.some(
    ({ role, content }) => role === "assistant" && content[0]?.type === "thinking",
  );
  return thinks || systemPrompt !== "";
}

function toolCall({ world, disk }: Run, offered: readonly string[]): ToolCall {
  const serial = world.serial();
  const children = [...disk.records.all("admission")].filter(([, { lane }]) =>
    lane.startsWith("background_"),
  );
  // A model looks after its subagents once it has some. Runs that wait are rare unless their tools are favoured.
  const weight = (name: string) =>
    /subagents?$/.test(name)
      ? 2 * Math.sign(children.length)
      : /^(waiter|ask|background_child)$/.test(name)
        ? 2
        : 1;
  const names = offered.flatMap((name) => Array<string>(weight(name)).fill(name));
  const name = world.fault("model calls an unknown tool", 0.02) ? "nonesuch" : String(world.pick(names));
  const call = {
    type: "toolCall",
    id: world.pick(["call_0", `call_${serial}`, `call_${serial}|item`]),
    name,
  } as const;
  if (world.fault("model cuts its arguments", 0.03))
    return { ...call, arguments: { serial, task: "Go", forbidden: true }, partialArguments: '{"seri' };
  const subject = name.endsWith("subagent") && { id: world.pick(children)?.[0] ?? "none" };
  return { ...call, arguments: { serial, task: "Go", ...subject } };
}

function framesOf(block: Block, contentIndex: number): Frame | Frame[] {
  if (block.type === "toolCall")
    return { type: "toolcall_start", contentIndex, id: block.id, name: block.name };
  if (block.type === "thinking") return { type: "thinking_delta", contentIndex, delta: block.thinking };
  return [block.text.slice(0, 2), block.text.slice(2)].map((delta) => ({
    type: "text_delta",
    contentIndex,
    delta,
  }));
}
