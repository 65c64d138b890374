// What is approved is what runs. A question stores the arguments as the tool's schema parsed them. After the wait,
// today's schema parses them again, and the tool runs only if that gives the same. A replay is held to the same rule.
import { isDeepStrictEqual } from "node:util";
import {
  effectiveArguments,
  type FinalArguments,
  type OpenToolCall,
  type ToolCallState,
} from "@keelson/core/internal";
import { err, errorMessage, InvalidInput, type JsonObject, type JsonValue, toJson } from "@keelson/session";
import type { RegisteredTool } from "../../config/agents.ts";
import { HookFailed } from "../../errors.ts";
import { fillDefaults, showArguments } from "../../input/defaults.ts";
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
  "Its arguments cannot be put up for approval, because its schema turns them into something that JSON cannot show, or that differs each time. The application must make that value a default, or make it in the tool.";

/** Decides what becomes of a call, unless its tool is no longer registered. Any doubt closes the call. */
export async function checkCall(
  drive: Drive,
  responseId: string,
  call: OpenToolCall,
): Promise<Decision | undefined> {
  const registered = agentOf(drive.lane)?.tools.get(call.toolName);
  if (!registered) return undefined;
  if (call.status === "effect_pending") return checkReplay(drive, call, registered);
  try {
    return await (call.status === "planned"
      ? checkNewCall(drive, call, registered, modelArguments(drive.lane, responseId, call))
      : checkApprovedCall(drive, call, registered));
  } catch (error) {
    if (error instanceof Interrupted) throw error;
    const cause = error instanceof HookFailed ? error.cause : error;
    return close(`The call was blocked, because a check of it failed: ${errorMessage(cause)}`);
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
  const { args, blocked } = await beforeTool(drive, call, given, toArguments);
  if (blocked) return close(blocked);
  const rewritten = !isDeepStrictEqual(args, given) || undefined;
  if (rewritten) parsed = await parse(drive, schema, args);
  if (!parsed.ok)
    return close(`A hook gave it arguments that are not valid. ${parsed.error}`, { args, rewritten });

  const { approval } = tool;
  if (!approval && tool.replay !== "safe")
    return { next: "run", tool, final: { args, rewritten }, value: parsed.value };
  const { final, value } = await settleArguments(drive, schema, { args, rewritten }, parsed.value);
  // Only a plain no lets the call go unasked: a function that forgets to answer has not said so.
  const answer =
    typeof approval === "function" ? await drive.effects.guard(() => approval(value)) : approval === true;
  return answer === false ? { next: "run", tool, final, value } : ask(tool, final, given);
}

/** Lets `before_tool` block the call, which may have waited for days, and asks again if the schema has changed it. */
async function checkApprovedCall(
  drive: Drive,
  call: ToolCallState<"awaiting_approval">,
  { tool, schema }: RegisteredTool,
): Promise<Decision> {
  const parsed = await parse(drive, schema, call.args);
  if (!parsed.ok) return close(`Its approved arguments are no longer valid. ${parsed.error}`);
  const { blocked } = await beforeTool(drive, call, call.args, () => call.args);
  if (blocked) return close(blocked);
  if (isAsStored(parsed.value, call))
    return { next: "run", tool, final: { ...storedArguments(call), repeatable: true }, value: parsed.value };
  const { final } = await settleArguments(drive, schema, storedArguments(call), parsed.value);
  return ask(tool, final, call.args);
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
  if (!parsed.ok || tool.replay !== "safe" || (call.repeatable && !isAsStored(parsed.value, call)))
    return { next: "close", ...(await readOrphan(drive, call)) };
  const memos = await readMemos(drive, call.invocationId);
  return { next: "run", tool, final: storedArguments(call), value: parsed.value, memos };
}

/** @param rewrite Takes the arguments that a handler returned, and gives those that go on. */
async function beforeTool(
  drive: Drive,
  call: OpenToolCall,
  given: JsonObject,
  rewrite: (args: JsonObject) => JsonObject,
) {
  let blocked: string | undefined;
  const { args } = await runHook(drive, "before_tool", { ...callRef(call), args: given }, (event, answer) => {
    if (!answer.block && answer.block !== "")
      return answer.args === undefined ? event : { ...event, args: rewrite(answer.args) };
    blocked = `The call was blocked${answer.block ? `: ${errorMessage(answer.block)}` : "."}`;
    return undefined;
  });
  return { args, blocked };
}

/** Fills in the defaults of a call that can be parsed again later, and notes what it must then parse to. */
async function settleArguments(drive: Drive, schema: CompiledSchema, given: FinalArguments, first: unknown) {
  const { args, value, shown } = await drive.effects.guard(() => fillDefaults(schema, given.args, first));
  const parsed = isDeepStrictEqual(shown, args) ? undefined : shown;
  const final: FinalArguments = { args, rewritten: given.rewritten, parsed, repeatable: shown && true };
  return { final, value };
}

function ask(tool: Tool, final: FinalArguments, given: JsonObject): Decision {
  if (!final.repeatable) return close(CANNOT_BE_SHOWN, final);
  // The result's entry then keeps what was decided on.
  const rewritten = final.rewritten || !isDeepStrictEqual(effectiveArguments(final), given) || undefined;
  return { next: "ask", tool, final: { ...final, rewritten } };
}

function close(why: string, final?: FinalArguments): Decision {
  return { next: "close", outcome: notRun(why), staging: { final } };
}

function parse(drive: Drive, schema: CompiledSchema, args: JsonObject) {
  return drive.effects.guard(() => schema.parse(args));
}

function isAsStored(value: unknown, call: FinalArguments): boolean {
  return isDeepStrictEqual(showArguments(value), effectiveArguments(call));
}

function storedArguments({ args, rewritten, parsed, repeatable }: FinalArguments): FinalArguments {
  return { args, rewritten, parsed, repeatable };
}

function toArguments(args: JsonObject): JsonObject {
  const copy = toJson(args, "The arguments");
  if (typeof copy !== "object" || copy === null || Array.isArray(copy))
    throw new InvalidInput("The arguments must be an object.");
  return copy;
}
