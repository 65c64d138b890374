// What the simulated model answers, and how its provider fails.
import type { ModelFailure, ModelRequest, Models } from "@keelson/core";
import { type AssistantMessage, messageText, type ToolCall } from "@keelson/session";
import type { Run } from "../session/run.ts";
import { newMark } from "./marks.ts";

export type Poll = Parameters<NonNullable<Models["poll"]>>[0] & { readonly purpose: "poll" };
export type Block = AssistantMessage["content"][number];
type Plan = Partial<AssistantMessage> & { readonly failure?: ModelFailure };

/** What the provider answers to a probe, and nothing else. */
export const PROBE_ANSWER = "Probed";

/** A summary is only a mark, and the witness keeps what it was made from. So it says all of that in a few letters. */
export function summarise({ world, witness }: Run, runId: string, notes: string, record: string) {
  const mark = newMark(world, "sum");
  witness.summaries.set(mark, { runId, notes, record });
  return mark;
}

export function plan(run: Run, runId: string, request: ModelRequest | Poll, tokens: number): Plan {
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
  if (purpose !== "turn" && purpose !== "poll") {
    const shown = request.messages.map(messageText).join();
    // The paragraph that opens the record may be one that was refused.
    const [, notes = "", record = ""] =
      /^(.*?)(?:<record>\n|(?=\[A message was left out)|$)(.*?)(?:\n<\/record>.*)?$/s.exec(shown) ?? [];
    if (world.fault("summary is cut", 0.1)) return { content: [text("Notes")], stopReason: "length" };
    if (world.fault("summary is blank", 0.06)) return { content: [text(" ")] };
    return { content: [text(summarise(run, runId, notes, record))] };
  }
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
    const mark = newMark(world, "say");
    const prose = [mark, `${mark} half \ud83d`, " ", mark + " long".repeat(120)];
    content.push(text(typed ? JSON.stringify({ done: mark }) : String(world.pick(prose))));
    if (!typed && world.fault("answer is cut", isSubagent ? 0.15 : 0.03))
      return { content, stopReason: "length" };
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
  const task = name.endsWith("child") && { task: newMark(world, "task") };
  const args = { serial, mark: `call${serial};`, ...task };
  if (world.fault("model cuts its arguments", 0.03))
    return { ...call, arguments: { ...args, forbidden: true }, partialArguments: '{"seri' };
  const subject = name.endsWith("subagent") && { id: world.pick(children)?.[0] ?? "none" };
  return { ...call, arguments: { ...args, ...subject } };
}
