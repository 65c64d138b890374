import { isDeepStrictEqual } from "node:util";
import {
  type CommandOf,
  type CommandOptions,
  commandOfCall,
  decideCall,
  decisionOn,
  effectiveArguments,
  findCall,
  readAskedCall,
} from "@keelson/core/internal";
import {
  type ApprovalDecision,
  type Context,
  errorMessage,
  InvalidInput,
  type JsonObject,
} from "@keelson/session";
import { commitDurably } from "../commit/committer.ts";
import type { LiveLane } from "../commit/live-lane.ts";
import { ApprovalConflict, ApprovalNotFound } from "../errors.ts";
import { asGiven, fillDefaults } from "../input/defaults.ts";
import { AS_GIVEN } from "../input/parsed-arguments.ts";
import type { CompiledSchema } from "../input/schema.ts";

/** Who decides, and for a denial why. The model is told the reason. */
export interface DecisionOptions {
  readonly by?: string;
  readonly reason?: string;
}

/** Who approves, and any arguments that are to run in place of the model's. */
export type ApproveOptions = CommandOptions<"approve">;

/** The lane whose open batch has a call. That may be a subagent's, and its id is all that a caller has. */
export function laneOfCall({ shared }: LiveLane, invocationId: string): LiveLane | undefined {
  return [...shared.lanes.values()].find(({ state }) => findCall(state, invocationId));
}

/** Stores the first decision on a call of any lane, and returns the one that stands. */
export async function decide(
  lane: LiveLane,
  invocationId: string,
  decision: "approved" | "denied",
  options: ApproveOptions,
  context: Context,
): Promise<ApprovalDecision> {
  const { session, clock } = lane.shared;
  const kind = decision === "approved" ? "approve" : "deny";
  const { by, reason, args } = commandOfCall(
    { kind, invocationId },
    options,
    clock.now(),
  ) as CommandOf<"approve">;
  // A schema is the application's code, so it runs off the line. A question never changes under its id.
  const checked = args && (await checkEdit(lane, invocationId, args));
  return commitDurably(lane, context, async (tx) => {
    const owner = laneOfCall(lane, invocationId);
    const call = owner && findCall(owner.state, invocationId);
    // A form sends its fields back whether or not they were changed.
    const isEdit = call?.status === "awaiting_approval" && !isDeepStrictEqual(args, effectiveArguments(call));
    const [given, edit] = isEdit ? [args, checked] : [];
    let standing =
      owner && decideCall(tx.on(owner), invocationId, { decision, by, reason, args: given }, edit);
    if (!standing) {
      const entry = await session.getEntry(invocationId, context);
      standing = entry?.type === "message" ? entry.approval : undefined;
    }
    if (!standing) throw new ApprovalNotFound(invocationId);
    const approved = standing.args ?? (args && (await readAskedCall(session, invocationId, context))?.args);
    if (
      (standing.decision === "approved") !== (decision === "approved") ||
      !isDeepStrictEqual(args, approved)
    )
      throw new ApprovalConflict(invocationId, standing);
    return standing;
  });
}

/**
 * An edit of an open question with its defaults filled in, as far as this process has the tool. The drive checks it
 * again before anything runs.
 * @throws InvalidInput
 */
async function checkEdit(lane: LiveLane, invocationId: string, args: JsonObject): Promise<JsonObject> {
  const owner = laneOfCall(lane, invocationId);
  const call = owner && findCall(owner.state, invocationId);
  if (call?.status !== "awaiting_approval" || decisionOn(call, lane.shared.clock.now())) return args;
  const schema = owner?.agent?.tools.get(call.toolName)?.schema;
  if (!schema || isDeepStrictEqual(args, effectiveArguments(call))) return args;
  try {
    return await withDefaults(schema, args);
  } catch (cause) {
    throw new InvalidInput(
      `The call still waits, because these arguments do not fit tool ${call.toolName}. Mend them, and pass them all. ${errorMessage(cause)}`,
      { cause },
    );
  }
}

/** If the schema does more than add to them, they stay as they are, and the drive asks about what it makes of them. */
async function withDefaults(schema: CompiledSchema, args: JsonObject): Promise<JsonObject> {
  const parsed = await schema.parse(args);
  if (!parsed.ok) throw new Error(parsed.error);
  const filled = asGiven(args, parsed.value) ?? (await fillDefaults(schema, args, parsed.value));
  return filled.signature === AS_GIVEN ? filled.args : args;
}
