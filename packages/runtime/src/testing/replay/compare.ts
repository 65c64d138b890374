// What counts as a difference. Each function sets one thing that happened now against its recording.
import { setTimeout } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import type { FinalArguments, OperationResult } from "@keelson/core/internal";
import {
  type AssistantMessage,
  type JsonObject,
  messageText,
  type ToolCall,
  type ToolResultMessage,
} from "@keelson/session";
import { fingerprint } from "../../input/fingerprint.ts";
import { showArguments } from "../../input/parsed-arguments.ts";
import type { CompiledSchema } from "../../input/schema.ts";
import { callsOf, type RecordedCall } from "./recording.ts";
import { describeEnding, type ReplayDifference } from "./report.ts";

/** A difference, without its turn. */
export type Finding = Omit<ReplayDifference, "turn">;

/** Two calls are the same if these are. A provider's ids mean nothing. */
export function callKey({ name, arguments: args, partialArguments }: ToolCall): string {
  return fingerprint([name, args, partialArguments ?? null]);
}

/** A live response against the recorded one. Neither the order of its calls nor the text beside them counts. */
export function compareResponse(recorded: AssistantMessage, now: AssistantMessage): Finding | undefined {
  const [before, after] = [callsOf(recorded), callsOf(now)];
  const whole = {
    kind: "response",
    recorded: describeResponse(recorded),
    now: describeResponse(now),
  } as const;
  if (before.length === 0 && after.length === 0)
    return whole.recorded === whole.now
      ? undefined
      : { ...whole, message: "The model gives another answer." };
  const [missing] = without(before, after);
  const [extra] = without(after, before);
  if (extra) {
    const place = { call: after.indexOf(extra) + 1, toolName: extra.name };
    const both = missing && { recorded: describeCalls([missing]), now: describeCalls([extra]) };
    return { ...whole, ...place, ...both, message: "The model makes a call that it did not make here." };
  }
  const place = missing && { call: before.indexOf(missing) + 1, toolName: missing.name };
  return place && { ...whole, ...place, message: "The model leaves out a call that it made here." };
}

/** A response in a line. */
export function describeResponse(response: AssistantMessage): string {
  const calls = callsOf(response);
  return calls.length > 0 ? describeCalls(calls) : `answers ${JSON.stringify(messageText(response))}`;
}

/** A call that has passed its checks. It is about to ask for approval, or else to run, with an approval or without. */
export async function compareCall(
  recorded: RecordedCall,
  now: {
    readonly args: JsonObject;
    readonly asks: boolean;
    readonly isApproved: boolean;
    readonly isExternal: boolean;
  },
  schema: CompiledSchema,
): Promise<Finding | undefined> {
  const { approval, external, startedAt, message } = recorded.result;
  const next = now.asks ? "asks for approval" : "would run";
  // A hook can block a call before its question, and again after its approval.
  if (startedAt === undefined && (!approval || now.isApproved)) {
    if (recorded.cutShort) return undefined;
    return {
      kind: "call",
      message: "The call is no longer refused, or the replay lacks the hook that blocked it.",
      recorded: describeResult(message),
      now: next,
    };
  }
  if ((now.asks || now.isApproved) !== (approval !== undefined)) {
    const change = approval ? "no longer needs approval" : "needs approval now";
    const fate = approval ? `asked, and the decision was "${approval.decision}"` : "ran without asking";
    return { kind: "approval", message: `The call ${change}.`, recorded: fate, now: next };
  }
  if (startedAt !== undefined && !now.asks && now.isExternal !== (external !== undefined)) {
    const how = (isExternal: boolean) => (isExternal ? "waits for a result from outside" : "runs its tool");
    const change = now.isExternal ? "is external now" : "is no longer external";
    return {
      kind: "call",
      message: `The tool ${change}.`,
      recorded: how(!now.isExternal),
      now: how(now.isExternal),
    };
  }
  // A denial after an edit was of the edit, which is not made again.
  if (message.editedArgs && approval?.decision !== "approved") return undefined;
  if (await hasSameArguments(recorded, now.args, schema)) return undefined;
  return {
    kind: "arguments",
    message: "The call has other arguments, from its schema or a before_tool hook.",
    recorded: JSON.stringify(argumentsOf(recorded)),
    now: JSON.stringify(now.args),
  };
}

/**
 * What a schema has made of arguments that nobody was shown, of which only a hash is stored.
 * @returns The reason, if the two cannot be compared.
 */
export async function compareParsed(
  recorded: RecordedCall,
  now: Pick<FinalArguments, "args" | "parsedHash">,
  schema: CompiledSchema,
): Promise<Finding | string | undefined> {
  const { parsedHash, startedAt } = recorded.result;
  if (parsedHash === now.parsedHash || startedAt === undefined) return undefined;
  if (recorded.unparsed && !parsedHash) return "the run did not store what its schema made of them";
  const [first, second] = await parseTwice(schema, recorded.block.arguments);
  if (!isDeepStrictEqual(first, second)) return "its schema gives others each time";
  const given = JSON.stringify(argumentsOf(recorded));
  return {
    kind: "arguments",
    message: "The tool's schema makes something else of the call's arguments.",
    recorded: parsedHash ? `another value, made from ${given}` : given,
    now: JSON.stringify(await parseToShow(schema, now.args)),
  };
}

/** A call that the runtime has refused now. Two refusals are the same whatever their wording. */
export function compareRefusal(
  recorded: RecordedCall,
  refusal: ToolResultMessage,
  isOffered: boolean,
): Finding | undefined {
  const { approval, startedAt, message } = recorded.result;
  const wasStopped = approval !== undefined && approval.decision !== "approved";
  if (startedAt === undefined && !wasStopped) return undefined;
  return {
    kind: "call",
    message: isOffered ? "The call is refused now." : "The agent no longer offers this tool.",
    recorded: describeResult(message),
    now: describeResult(refusal),
  };
}

/** What a tool has returned now, as far as the model sees it. */
export function compareResult(recorded: ToolResultMessage, now: ToolResultMessage): Finding | undefined {
  const seen = ({ content, isError }: ToolResultMessage) => fingerprint([content, isError]);
  if (seen(recorded) === seen(now)) return undefined;
  const message = "The tool gives another result.";
  return { kind: "result", message, recorded: describeResult(recorded), now: describeResult(now) };
}

/**
 * Two runs that have had the same turns. An error's wording does not count.
 * @param checksOutput Whether the replay has the schema of a typed run.
 */
export function compareEnding(
  recorded: OperationResult,
  now: OperationResult,
  checksOutput: boolean,
): Finding | undefined {
  const code = recorded.error?.code;
  // What stopped a run after its answer, such as an abort, does not happen again.
  const wasStopped = recorded.kind !== "completed" && !(checksOutput && code === "invalid_output");
  if (wasStopped && now.kind === "completed") return undefined;
  if (recorded.kind !== now.kind || code !== now.error?.code) {
    const message = "The run ends otherwise.";
    return { kind: "ending", message, recorded: describeEnding(recorded), now: describeEnding(now) };
  }
  if (!checksOutput || isDeepStrictEqual(recorded.output, now.output)) return undefined;
  const show = ({ output }: OperationResult) => JSON.stringify(output) ?? "no output";
  return { kind: "ending", message: "The run has another output.", recorded: show(recorded), now: show(now) };
}

/** The arguments that a call ran with, as far as they are stored. */
export function argumentsOf({ result, block }: RecordedCall): JsonObject {
  return result.args ?? block.arguments;
}

async function hasSameArguments(
  call: RecordedCall,
  now: JsonObject,
  schema: CompiledSchema,
): Promise<boolean> {
  if (isDeepStrictEqual(argumentsOf(call), now)) return true;
  const given = call.unparsed ? argumentsOf(call) : (call.result.approval?.args ?? call.block.arguments);
  const [first, second] = await parseTwice(schema, given);
  return agree(call.unparsed ? first : argumentsOf(call), now, first, second);
}

/** A default that is random, or the time, was another in the recording too. It shows by differing between two parses. */
async function parseTwice(schema: CompiledSchema, args: JsonObject): Promise<[JsonObject, JsonObject]> {
  const first = await parseToShow(schema, args);
  await setTimeout(2);
  return [first, await parseToShow(schema, args)];
}

/** What a schema makes of arguments, or they themselves if it refuses them. */
async function parseToShow(schema: CompiledSchema, args: JsonObject): Promise<JsonObject> {
  try {
    const parsed = await schema.parse(args);
    return parsed.ok ? showArguments(parsed.value).json : args;
  } catch {
    return args;
  }
}

/** Whether two values are equal wherever `first` and `second` are. */
function agree(recorded: unknown, now: unknown, first: unknown, second: unknown): boolean {
  if (isDeepStrictEqual(first, second)) return isDeepStrictEqual(recorded, now);
  const all = [recorded, now, first, second];
  if (!all.every((value) => typeof value === "object" && value !== null))
    return typeof recorded === typeof now;
  return Object.keys({ ...(recorded as object), ...(now as object) }).every((key) => {
    const [a, b, c, d] = all.map((value) => Reflect.get(value as object, key));
    return agree(a, b, c, d);
  });
}

/** The calls that are left when each of the others has taken one that is the same. */
function without(calls: readonly ToolCall[], others: readonly ToolCall[]): ToolCall[] {
  const left = new Map<string, number>();
  for (const key of others.map(callKey)) left.set(key, (left.get(key) ?? 0) + 1);
  return calls.filter((call) => {
    const key = callKey(call);
    const count = left.get(key) ?? 0;
    left.set(key, count - 1);
    return count <= 0;
  });
}

function describeCalls(calls: readonly ToolCall[]): string {
  const each = calls.map((call) => `${call.name} ${call.partialArguments ?? JSON.stringify(call.arguments)}`);
  return `calls ${each.join(" and ")}`;
}

function describeResult({ content, isError }: ToolResultMessage): string {
  const blocks = content.map((block) =>
    block.type === "text" ? JSON.stringify(block.text) : `${block.type} ${fingerprint(block).slice(0, 8)}`,
  );
  return `${isError ? "error " : ""}${blocks.join(" ")}`;
}
