import type { EntryProjectors, Frame, Model, ModelRequest, ModelResponse, Models } from "@keelson/core";
import { type AssistantMessage, type Context, completeUsage, messageText } from "@keelson/session";
import { checkTakesEffect, leaveOf } from "../checks/guards.ts";
import { checkQuota, checkRequest } from "../checks/requests.ts";
import { type Asked, isRefusal } from "../checks/witness.ts";
import type { Run } from "../session/run.ts";
import type { Bill, Process } from "../world/process.ts";
import { Injected, never } from "../world/world.ts";
import { marksIn, newMark, wordsOf } from "./marks.ts";
import { type Block, type Poll, plan } from "./model.ts";
import { runOf } from "./tracer.ts";

export const USD_PER_TOKEN = 1 / 1024;
const SIM = {
  provider: "sim",
  api: "sim",
  cost: { input: USD_PER_TOKEN * 1e6, output: USD_PER_TOKEN * 1e6 },
};

/** Windows this small make runs compact and overflow by themselves. */
export const MODELS: readonly [Model, Model] = [
  { ...SIM, id: "large", contextWindow: 1600, maxTokens: 400, takesFiles: true },
  { ...SIM, id: "small", contextWindow: 700, maxTokens: 200 },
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
  const { world, witness } = run;
  const { model, signal, purpose } = request;
  const { lane, runId } = runOf(context);
  world.count("requests", purpose);
  world.story?.tell(`request for ${runId}: ${purpose} to ${model.id}${describe(request)}`);
  const asked: Asked = { model: model.id, purpose, isProbe: "probe" in request };
  if (!owner.stale) checkRequest(run, owner, request, asked, { lane, runId });
  const message = (
    fields: Partial<AssistantMessage> & Pick<AssistantMessage, "stopReason">,
  ): AssistantMessage => {
    const identity = { api: model.api, provider: model.provider, model: model.id };
    return { role: "assistant", ...identity, timestamp: 0, usage: completeUsage({}), content: [], ...fields };
  };
  // Its session has gone on without it, so nothing that it is told can be stored.
  if (owner.stale) {
    await owner.sleep(world.pick([5, 3000]), signal);
    return { message: message({ content: [{ type: "text", text: "Too late." }], stopReason: "stop" }) };
  }
  witness.requestsOf(runId).push(asked);
  if (purpose !== "poll" && request.probe)
    witness.probes.add(JSON.stringify(request.messages.map(({ content }) => content)));
  if (purpose !== "poll" && witness.hooks.has("before_payload")) {
    await passPayload(run, owner, request, runId);
    if (signal.aborted) return { message: message({ stopReason: "aborted" }) };
  }
  if (purpose !== "poll") checkQuota(run);
  const bill: Bill = { purpose, signal, billed: 0 };
  owner.requests.set(runId, bill);

  const messages = request.purpose === "poll" ? [] : request.messages;
  const tokens = Math.ceil(messages.reduce((sum, one) => sum + messageText(one).length, 0) / 4);
  const { content = [], failure, ...ending } = plan(run, runId, request, tokens);
  noteContent(run, message({ content, stopReason: "pending" }), purpose);
  const heeded = world.fault("provider ignores its signal", 0.1) ? undefined : signal;
  for (const frame of content.flatMap(framesOf)) {
    await owner.sleep(world.pick([0, 0, 5, 45]), heeded);
    if (heeded?.aborted) return { message: message({ stopReason: "aborted" }) };
    onFrame(frame);
  }
  asked.threw = world.fault("provider throws", 0.01);
  if (asked.threw) throw new Injected(`The port threw. ${newMark(world, "fail")}`);
  await owner.sleep(world.fault("provider stalls", 0.03) ? 5000 : world.between(0, 20), heeded);
  if (heeded?.aborted) return { message: message({ stopReason: "aborted" }) };
  // The bill's own number rides in a field of the usage, so that its row can be told from any other.
  bill.billed = world.serial();
  bill.failure = failure;
  const totalTokens = tokens + 10;
  const cost = { total: totalTokens * USD_PER_TOKEN };
  const usage = completeUsage({ input: tokens + 1, cacheRead: bill.billed, totalTokens, cost });
  const error = failure && ({ stopReason: "error", errorMessage: newMark(world, "fail") } as const);
  const response = { message: message({ content, usage, stopReason: "stop", ...error, ...ending }), failure };
  asked.reply = { ...response, at: world.now };
  if (isRefusal(failure)) witness.refusers.add(model.id);
  return response;
}

/** Has `before_payload` check the request. Some ports catch its error, so the signal has to stop them. */
async function passPayload(run: Run, owner: Process, { onPayload, signal }: ModelRequest, runId: string) {
  signal.addEventListener("abort", () => {
    const call = run.witness.hookCalls("before_payload", runId).findLast((each) => each.owner === owner);
    if (call?.state === "running") call.isMoot = true;
  });
  const payload = await onPayload?.({}).catch(() => undefined);
  if (owner.dead) return never();
  const leave = signal.aborted ? undefined : leaveOf(run, owner, "before_payload", runId);
  if (leave) checkTakesEffect(run, leave, payload === (leave.answer ?? leave.event).payload);
}

function noteContent({ witness }: Run, message: AssistantMessage, purpose: Bill["purpose"]) {
  for (const block of message.content)
    if (block.type === "toolCall") witness.calls.set(block.arguments.serial, block);
  if (witness.hooks.has("after_response") && (purpose === "turn" || purpose === "poll"))
    for (const mark of marksIn(wordsOf(message))) witness.unchecked.add(mark);
}

/** A request by its marks. */
function describe(request: ModelRequest | Poll) {
  if (request.purpose === "poll") return "";
  const marks = request.messages.map((message) => marksIn(wordsOf(message)).join("") || "-");
  return `${request.probe ? ", a probe" : ""}: ${marks.join(" ")}`;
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
