// What is approved is what runs. A question stores the arguments as the tool's schema parsed them. After the wait,
// today's schema parses them again, and the tool runs only if that gives the same. A replay is held to the same rule.
// So is an approver's edit, which may have been stored by a process that had no schema to check it with. If the schema
// refuses it, the question is put again as it was.

import { isDeepStrictEqual } from "node:util";
import {
  type CallDecision,
  callRef,
  type Draft,
  type FinalArguments,
  finalArguments,
  invalidArguments,
  modelArguments,
  notRun,
  type OpenToolCall,
  type ToolCallState,
} from "@keelson/core/internal";
import {
  err,
  errorMessage,
  InvalidInput,
  isJsonObject,
  type JsonObject,
  type Result,
  toJson,
} from "@keelson/session";
import type { RegisteredTool } from "../../config/agents.ts";
import { HookFailed } from "../../errors.ts";
import { asGiven, type Filled, fillDefaults } from "../../input/defaults.ts";
import { AS_GIVEN, signatureOf } from "../../input/parsed-arguments.ts";
import type { CompiledSchema } from "../../input/schema.ts";
import type { Tool } from "../../tool.ts";
import type { Drive } from "../drive.ts";
import { Interrupted } from "../effects.ts";
import { runHook } from "../run-hook.ts";
import { effect, type Preparation } from "../step.ts";
import { plannedCall } from "./invocation.ts";
import { Memos } from "./memos.ts";
import { readOrphan } from "./orphans.ts";

/** What is to become of a call, with what its tool needs if it is to run. */
export type Decision =
  | Exclude<CallDecision, { next: "run" }>
  | (Extract<CallDecision, { next: "run" }> & {
      readonly tool: Tool;
      /** The arguments as the tool's schema parsed them. */
      readonly value: unknown;
      /** What earlier runs of the call stored. It is undefined on its first run. */
      readonly memos?: Memos;
    });

const CANNOT_BE_SHOWN =
  "Its arguments cannot be put up for approval or handed to an external tool, because its schema turns them into something that JSON cannot show, or that differs each time. The application must make that value a default, give it a toJSON method, or make it in the tool.";

/** Decides what becomes of a call, unless its tool is no longer registered. Any doubt closes the call. */
export function* checkCall(
  drive: Drive,
  draft: Draft,
  call: OpenToolCall,
  toolContext: unknown,
): Preparation<Decision | undefined> {
  const registered = drive.lane.agent?.tools.get(call.toolName);
  if (!registered) return undefined;
  if (call.status === "effect_pending") return yield* checkReplay(drive, call, registered);
  const given = modelArguments(draft, call);
  try {
    return yield* call.status === "awaiting_approval"
      ? checkApprovedCall(drive, call, registered, given)
      : checkNewCall(drive, call, registered, given, toolContext);
  } catch (error) {
    if (error instanceof Interrupted) throw error;
    // A hook's error goes to `handler_error`. The model, and whoever reads the chat, is not told it.
    const why = error instanceof HookFailed ? "." : `: ${errorMessage(error)}`;
    return close(`The call was blocked, because a check of it failed${why}`);
  }
}

/** Validates and reads slips, runs `before_tool`, validates again, and asks whether approval is needed. */
function* checkNewCall(
  drive: Drive,
  call: OpenToolCall,
  { tool, schema }: RegisteredTool,
  given: JsonObject,
  toolContext: unknown,
): Preparation<Decision> {
  let { json: meant, parsed } = yield* drive.effects.read(schema, given);
  if (!parsed.ok) return { next: "close", outcome: invalidArguments(parsed.error) };
  const { args, blocked } = yield* beforeTool(drive, call, meant);
  if (blocked) return close(blocked);
  const rewritten = !isDeepStrictEqual(args, given) || undefined;
  if (!isDeepStrictEqual(args, meant)) parsed = yield* drive.effects.parse(schema, args);
  if (!parsed.ok)
    return close(`A hook gave it arguments that are not valid. ${parsed.error}`, { args, rewritten });

  const { approval } = tool;
  // Only by this can `replayRun` tell that a new schema makes something else of the same call.
  const parsedHash = signatureOf(parsed.value, args) || undefined;
  if (!approval && !tool.external && tool.replay !== "safe")
    return run(drive, tool, { args, rewritten, parsedHash }, parsed.value);
  const filled = yield* fill(drive, schema, args, parsed.value);
  const { value, signature } = filled;
  // Only a plain no lets the call go unasked: a function that forgets to answer has not said so.
  const answer =
    typeof approval === "function"
      ? yield* drive.effects.call(() => approval(value, plannedCall(drive, call, toolContext)))
      : approval === true;
  if (answer !== false) return ask(tool, filled, given);
  if (!tool.external) return run(drive, tool, { args: filled.args, rewritten, signature, parsedHash }, value);
  const final = shownArguments(filled, given);
  return final ? awaitResult(drive, tool, final) : close(CANNOT_BE_SHOWN);
}

/** Lets `before_tool` block the call, which may have waited for days, and asks again if the schema has changed it. */
function* checkApprovedCall(
  drive: Drive,
  call: ToolCallState<"awaiting_approval">,
  { tool, schema }: RegisteredTool,
  given: JsonObject,
): Preparation<Decision> {
  const { edited, unedited } = call;
  const parsed = yield* unedited
    ? parseSafely(drive, schema, call.args)
    : drive.effects.parse(schema, call.args);
  if (!parsed.ok && unedited)
    return { next: "ask", final: unedited, timeoutMs: tool.approvalTimeoutMs, editError: parsed.error };
  if (!parsed.ok) return close(`Its approved arguments are no longer valid. ${parsed.error}`);
  // Unless there is an edit to judge, the handlers are told what they were the first time, so none meets its own rewrite.
  const mayHaveSlipped = !edited && call.rewritten && schema.reread(given) !== undefined;
  const meant = mayHaveSlipped ? (yield* drive.effects.read(schema, given)).json : given;
  const { blocked } = yield* beforeTool(drive, call, edited ? call.args : meant);
  if (blocked) return close(blocked);
  const { value } = parsed;
  const { signature = AS_GIVEN } = call;
  if (signature !== signatureOf(value, call.args))
    return ask(tool, yield* fill(drive, schema, call.args, value), given, edited);
  const final = { ...finalArguments(call), signature };
  return tool.external ? awaitResult(drive, tool, final) : run(drive, tool, final, value);
}

/** A call that may have had its effect runs again only as the same call. Otherwise its outcome is unknown. */
function* checkReplay(
  drive: Drive,
  call: ToolCallState<"effect_pending">,
  { tool, schema }: RegisteredTool,
): Preparation<Decision> {
  const parsed = yield* parseSafely(drive, schema, call.args);
  const differs = (value: unknown) =>
    call.signature !== undefined && call.signature !== signatureOf(value, call.args);
  if (!parsed.ok || tool.replay !== "safe" || differs(parsed.value))
    return { next: "close", ...(yield* effect(() => readOrphan(drive, call))) };
  const memos = yield* effect(() => Memos.read(drive.shared, call.invocationId, drive.context));
  return run(drive, tool, finalArguments(call), parsed.value, memos);
}

function* beforeTool(drive: Drive, call: OpenToolCall, given: JsonObject) {
  let blocked: string | undefined;
  const { args } = yield* runHook(
    drive,
    "before_tool",
    { ...callRef(call), args: given },
    (event, answer) => {
      if (!answer.block && answer.block !== "")
        return answer.args === undefined ? event : { ...event, args: toArguments(answer.args) };
      blocked = `The call was blocked${answer.block ? `: ${errorMessage(answer.block)}` : "."}`;
      return undefined;
    },
  );
  return { args, blocked };
}

/** Arguments for someone outside to see, unless JSON cannot show them. */
function shownArguments({ args, signature, shown }: Filled, given: JsonObject): FinalArguments | undefined {
  if (!shown) return undefined;
  const parsed = isDeepStrictEqual(shown, args) ? undefined : shown;
  // The result's entry then keeps what was decided on.
  const rewritten = !isDeepStrictEqual(shown, given) || undefined;
  return { args, parsed, rewritten, signature };
}

function ask(tool: Tool, filled: Filled, given: JsonObject, edited?: JsonObject): Decision {
  const final = shownArguments(filled, given);
  return final
    ? { next: "ask", final: { ...final, edited }, timeoutMs: tool.approvalTimeoutMs }
    : close(CANNOT_BE_SHOWN);
}

function awaitResult(drive: Drive, tool: Tool, final: FinalArguments): Decision {
  return {
    next: "await",
    final,
    timeoutMs: tool.timeoutMs,
    client: tool.external === "client" || undefined,
    interruptible: tool.interruptible || undefined,
    guarded: drive.shared.hooks.has("after_tool") || tool.toResult !== undefined,
  };
}

function close(why: string, final?: FinalArguments): Decision {
  return { next: "close", outcome: notRun(why), final };
}

function run(drive: Drive, tool: Tool, final: FinalArguments, value: unknown, memos?: Memos): Decision {
  const guarded = drive.shared.hooks.has("after_tool");
  return { next: "run", final, replay: tool.replay ?? "never", guarded, tool, value, memos };
}

function* fill(drive: Drive, schema: CompiledSchema, args: JsonObject, value: unknown): Preparation<Filled> {
  return asGiven(args, value) ?? (yield* drive.effects.call(() => fillDefaults(schema, args, value)));
}

/** A schema that throws has refused the arguments. */
function* parseSafely(
  drive: Drive,
  schema: CompiledSchema,
  args: JsonObject,
): Preparation<Result<unknown, string>> {
  try {
    return yield* drive.effects.parse(schema, args);
  } catch (error) {
    if (error instanceof Interrupted) throw error;
    return err(errorMessage(error));
  }
}

function toArguments(args: JsonObject): JsonObject {
  const copy = toJson(args, "The arguments");
  if (!isJsonObject(copy)) throw new InvalidInput("The arguments must be an object.");
  return copy;
}
