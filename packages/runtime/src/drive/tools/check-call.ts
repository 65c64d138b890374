// What is approved is what runs. A question stores the arguments as the tool's schema parsed them. After the wait,
// today's schema parses them again, and the tool runs only if that gives the same. A replay is held to the same rule.

import { isDeepStrictEqual } from "node:util";
import type { FinalArguments, OpenToolCall, ToolCallState } from "@keelson/core/internal";
import {
  err,
  errorMessage,
  InvalidInput,
  isJsonObject,
  type JsonObject,
  type JsonValue,
  toJson,
} from "@keelson/session";
import type { RegisteredTool } from "../../config/agents.ts";
import { HookFailed } from "../../errors.ts";
import { type Filled, fillDefaults } from "../../input/defaults.ts";
import { AS_GIVEN, signatureOf } from "../../input/parsed-arguments.ts";
import type { CompiledSchema } from "../../input/schema.ts";
import type { ToolOutcome } from "../../input/tool-result.ts";
import { agentOf } from "../../lane/configuration.ts";
import type { Tool } from "../../tool.ts";
import type { Drive } from "../drive.ts";
import { Interrupted } from "../effects.ts";
import { runHook } from "../run-hook.ts";
import { callRef, modelArguments, type Staging } from "./batch-state.ts";
import { readMemos, readOrphan } from "./close-calls.ts";
import { notRun } from "./outcomes.ts";

/** What is to become of a call. */
export type Decision =
  | { readonly next: "close"; readonly outcome: ToolOutcome; readonly staging?: Staging }
  | { readonly next: "ask"; readonly tool: Tool; readonly final: FinalArguments }
  | {
      readonly next: "run";
      readonly tool: Tool;
      readonly final: FinalArguments;
      /** The arguments as the tool's schema parsed them. */
      readonly value: unknown;
      /** What earlier runs of the call stored. It is undefined on its first run. */
      readonly memos?: Map<string, JsonValue | undefined>;
    };

const CANNOT_BE_SHOWN =
  "Its arguments cannot be put up for approval, because its schema turns them into something that JSON cannot show, or that differs each time. The application must make that value a default, give it a toJSON method, or make it in the tool.";

/** Decides what becomes of a call, unless its tool is no longer registered. Any doubt closes the call. */
export async function checkCall(
  drive: Drive,
  responseId: string,
  call: OpenToolCall,
): Promise<Decision | undefined> {
  const registered = agentOf(drive.lane)?.tools.get(call.toolName);
  if (!registered) return undefined;
  if (call.status === "effect_pending") return checkReplay(drive, call, registered);
  const given = modelArguments(drive.lane, responseId, call);
  try {
    return await (call.status === "planned"
      ? checkNewCall(drive, call, registered, given)
      : checkApprovedCall(drive, call, registered, given));
  } catch (error) {
    if (error instanceof Interrupted) throw error;
    // A hook's error goes to `handler_error`. The model, and whoever reads the chat, is not told it.
    const why = error instanceof HookFailed ? "." : `: ${errorMessage(error)}`;
    return close(`The call was blocked, because a check of it failed${why}`);
  }
}

/** Validates, runs `before_tool`, validates again, and asks whether approval is needed. */
async function checkNewCall(
  drive: Drive,
  call: OpenToolCall,
  { tool, schema }: RegisteredTool,
  given: JsonObject,
): Promise<Decision> {
  let parsed = await parse(drive, schema, given);
  if (!parsed.ok) return close(`Its arguments are not valid. ${parsed.error}`);
  const { args, blocked } = await beforeTool(drive, call, given);
  if (blocked) return close(blocked);
  const rewritten = !isDeepStrictEqual(args, given) || undefined;
  if (rewritten) parsed = await parse(drive, schema, args);
  if (!parsed.ok)
    return close(`A hook gave it arguments that are not valid. ${parsed.error}`, { args, rewritten });

  const { approval } = tool;
  if (!approval && tool.replay !== "safe")
    return { next: "run", tool, final: { args, rewritten }, value: parsed.value };
  const filled = await fill(drive, schema, args, parsed.value);
  const { value, signature } = filled;
  // Only a plain no lets the call go unasked: a function that forgets to answer has not said so.
  const answer =
    typeof approval === "function" ? await drive.effects.guard(() => approval(value)) : approval === true;
  if (answer !== false) return ask(tool, filled, given);
  return { next: "run", tool, final: { args: filled.args, rewritten, signature }, value };
}

/** Lets `before_tool` block the call, which may have waited for days, and asks again if the schema has changed it. */
async function checkApprovedCall(
  drive: Drive,
  call: ToolCallState<"awaiting_approval">,
  { tool, schema }: RegisteredTool,
  given: JsonObject,
): Promise<Decision> {
  const parsed = await parse(drive, schema, call.args);
  if (!parsed.ok) return close(`Its approved arguments are no longer valid. ${parsed.error}`);
  // The handlers are told what they were told the first time, so that none meets its own rewrite.
  const { blocked } = await beforeTool(drive, call, given);
  if (blocked) return close(blocked);
  const { value } = parsed;
  const { signature = AS_GIVEN } = call;
  if (signature === signatureOf(value, call.args))
    return { next: "run", tool, final: { ...storedArguments(call), signature }, value };
  return ask(tool, await fill(drive, schema, call.args, value), given);
}

/** A call that may have had its effect runs again only as the same call. Otherwise its outcome is unknown. */
async function checkReplay(
  drive: Drive,
  call: ToolCallState<"effect_pending">,
  { tool, schema }: RegisteredTool,
): Promise<Decision> {
  const parsed = await parse(drive, schema, call.args).catch((error: unknown) => {
    if (error instanceof Interrupted) throw error;
    return err(error);
  });
  const differs = (value: unknown) =>
    call.signature !== undefined && call.signature !== signatureOf(value, call.args);
  if (!parsed.ok || tool.replay !== "safe" || differs(parsed.value))
    return { next: "close", ...(await readOrphan(drive, call)) };
  const memos = await readMemos(drive, call.invocationId);
  return { next: "run", tool, final: storedArguments(call), value: parsed.value, memos };
}

async function beforeTool(drive: Drive, call: OpenToolCall, given: JsonObject) {
  let blocked: string | undefined;
  const { args } = await runHook(drive, "before_tool", { ...callRef(call), args: given }, (event, answer) => {
    if (!answer.block && answer.block !== "")
      return answer.args === undefined ? event : { ...event, args: toArguments(answer.args) };
    blocked = `The call was blocked${answer.block ? `: ${errorMessage(answer.block)}` : "."}`;
    return undefined;
  });
  return { args, blocked };
}

function ask(tool: Tool, { args, signature, shown }: Filled, given: JsonObject): Decision {
  if (!shown) return close(CANNOT_BE_SHOWN);
  const parsed = isDeepStrictEqual(shown, args) ? undefined : shown;
  // The result's entry then keeps what was decided on.
  const rewritten = !isDeepStrictEqual(shown, given) || undefined;
  return { next: "ask", tool, final: { args, parsed, rewritten, signature } };
}

function close(why: string, final?: FinalArguments): Decision {
  return { next: "close", outcome: notRun(why), staging: { final } };
}

function parse(drive: Drive, schema: CompiledSchema, args: JsonObject) {
  return drive.effects.guard(() => schema.parse(args));
}

function fill(drive: Drive, schema: CompiledSchema, args: JsonObject, value: unknown) {
  return drive.effects.guard(() => fillDefaults(schema, args, value));
}

function storedArguments({ args, rewritten, parsed, signature }: FinalArguments): FinalArguments {
  return { args, rewritten, parsed, signature };
}

function toArguments(args: JsonObject): JsonObject {
  const copy = toJson(args, "The arguments");
  if (!isJsonObject(copy)) throw new InvalidInput("The arguments must be an object.");
  return copy;
}
