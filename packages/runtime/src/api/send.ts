import {
  addresses,
  checkPlace,
  checkTime,
  delayMessage,
  findDelayed,
  type Limits,
  type OperationResult,
  REDACTED,
  readFollowing,
  readResult,
  receiveMessage,
  type SendRecord,
  withdrawDelayed,
  withdrawItem,
} from "@keelson/core/internal";
import {
  type Attribution,
  BACKGROUND_CONTEXT,
  type Context,
  checkAttribution,
  checkFlags,
  checkName,
  checkOptions,
  checkSmallObject,
  EntryNotFound,
  InvalidInput,
  type JsonObject,
  type MessageBody,
  type MessageInput,
  newId,
  oneOf,
  toPromptMessage,
} from "@keelson/session";
import { commitDurably } from "../commit/committer.ts";
import type { LiveLane, Shared } from "../commit/live-lane.ts";
import { checkLimits, overrideLimits } from "../config/policies.ts";
import { claimDrive } from "../drive/claim.ts";
import { SendConflict } from "../errors.ts";
import { messageFingerprint } from "../input/fingerprint.ts";
import { compileSchema, type Schema } from "../input/schema.ts";
import { readOtherBranch, requireIdentities, requireRunnable, requireTip } from "./accept.ts";
import { answerTo, noteSent, type ParkedAnswer } from "./answer.ts";
import { endDelay } from "./delays.ts";

/** The options of `send`. */
export interface SendOptions extends Attribution {
  /** Session-wide. A message is taken once for each id, so a webhook's delivery id fits. Another message under a used id is refused. */
  readonly id?: string;
  /** How it queues if a run is open. Defaults to `followUp`. */
  readonly whenBusy?: "followUp" | "steer";
  /** A schema that the answer must match. The message then gets a run of its own, whose result has the JSON as `output`. */
  readonly output?: Schema;
  /** Delivers it at this time or later: a `Date`, or milliseconds since 1970. */
  readonly notBefore?: Date | number;
  /** It follows this entry (or with null, none) in place of the tip. The message then gets a run of its own. */
  readonly at?: string | null;
  /** Refuses unless the lane is idle, with this entry (or with null, none) as its tip. */
  readonly ifTip?: string | null;
  /** A little JSON that is kept on its entry, for every reader. No run is given it. */
  readonly clientData?: JsonObject;
  /** Laid over the lane's. The message then gets a run of its own. */
  readonly limits?: Partial<Limits>;
  /** If false, the message is only stored, and the caller sees to it that the lane is driven. */
  readonly drive?: boolean;
}

/** What `cancelQueued` found. */
export type CancelQueuedAnswer = "cancelled" | "already_consumed" | "not_found";

/** A message that was durably taken. */
export interface SendReceipt<Answer = OperationResult | ParkedAnswer> {
  readonly id: string;
  /** The id that its entry has, or will have. */
  readonly entryId: string;
  /** This id was sent before, so nothing was written. */
  readonly duplicate: boolean;
  /**
   * Waits for the end of the run that took the message, through any suspension. Meanwhile it keeps the lane's
   * timers and goes on with the run when a wait ends, unless `drive` was false. An approval and a deferred response
   * still need `resume`.
   */
  answer(context?: Context): Promise<Answer>;
}

/** In one commit, starts a run with the message, queues it, or keeps it for later. */
export async function send(
  lane: LiveLane,
  input: MessageInput,
  options: SendOptions,
  context: Context,
): Promise<SendReceipt> {
  const { shared } = lane;
  const { id = newId() } = checkFlags(
    checkOptions(options, "send", [
      "id",
      "whenBusy",
      "output",
      "notBefore",
      "at",
      "ifTip",
      "clientData",
      "limits",
      "actor",
      "metadata",
      "drive",
    ]),
    "drive",
  );
  checkName(id, "A message's id");
  const whenBusy = oneOf("whenBusy", options.whenBusy, ["followUp", "steer"]);
  const message = toPromptMessage(input, shared.clock.now());
  const notBefore = options.notBefore === undefined ? 0 : checkTime(options.notBefore, "notBefore");
  const terms = { whenBusy, ...checkTerms(options) };
  const { actor, limits, afterId } = terms;
  const ifTip = checkPlace(options.ifTip, "ifTip");
  if (ifTip !== undefined && options.notBefore !== undefined)
    throw new InvalidInput(
      "ifTip cannot hold for a message that is delivered later. Pass ifTip or notBefore.",
    );

  const { entryId, duplicate } = await commitDurably(lane, context, async (tx) => {
    let record = await shared.session.getValue(addresses.send(id), context);
    const duplicate = record !== undefined;
    if (record && !(await isRepeat(shared, record, { message, actor }, context))) throw new SendConflict(id);
    if (!record) requireTip(tx, ifTip);
    const hasAgent = shared.config.hosting !== "stand-in";
    // Its run may begin much later, when there is nobody to refuse.
    if (!record && afterId && !(await shared.session.getEntry(afterId, context)))
      throw new EntryNotFound(afterId);
    if (!record && limits && hasAgent)
      requireRunnable(lane, overrideLimits(lane.settings.operation.limits, limits));
    if (notBefore > tx.now) {
      const delayed = { sendId: id, at: notBefore, message, ...terms };
      record ??= delayMessage(tx, delayed, messageFingerprint(delayed));
      return { entryId: record.entryId, duplicate };
    }
    if (!record) {
      const begins = !tx.state.operation && hasAgent;
      if (begins) requireIdentities(lane, lane.configuration.activeToolNames);
      const branch = begins ? await readOtherBranch(tx, afterId, context) : undefined;
      const received = receiveMessage(tx, id, message, terms, branch);
      tx.onCommit(() => noteSent(shared, id, received));
      record = received;
    }
    // A redelivery after a crash finds its run open and undriven, and gets it going again.
    if (options.drive !== false && tx.state.operation && !shared.draining) {
      claimDrive(tx, { retryWait: "short", pollDeferred: false }, context);
    }
    return { entryId: record.entryId, duplicate };
  });
  const drives = options.drive !== false;
  return {
    id,
    entryId,
    duplicate,
    answer: (waiting = BACKGROUND_CONTEXT) => answerTo(shared, id, drives, waiting),
  };
}

function checkTerms({ output, limits, at, clientData, ...options }: SendOptions) {
  return {
    ...checkAttribution(options),
    outputSchema: output === undefined ? undefined : compileSchema(output, "The output schema").json,
    limits: limits === undefined ? undefined : checkLimits(limits),
    afterId: checkPlace(at, "at"),
    clientData: clientData === undefined ? undefined : checkSmallObject(clientData, "clientData"),
  };
}

/** Takes an item back, if it is still queued or delayed. */
export function cancelQueued(lane: LiveLane, entryId: string, context: Context): Promise<CancelQueuedAnswer> {
  return commitDurably(lane, context, async (tx) => {
    const { session } = lane.shared;
    const timer = await findDelayed(session, tx.state, entryId, context);
    if (timer) {
      const following = await readFollowing(session, tx.state, [timer], context);
      withdrawDelayed(tx, timer, messageFingerprint(timer), following);
      endDelay(tx, timer.sendId);
      return "cancelled";
    }
    const item = tx.state.inbox.find((candidate) => candidate.entryId === entryId);
    if (!item) return (await session.getEntry(entryId, context)) ? "already_consumed" : "not_found";
    const sent = item.sendId !== undefined && item.body.type === "message" ? item.body : undefined;
    withdrawItem(tx, item, sent && messageFingerprint(sent));
    return "cancelled";
  });
}

/** Whether this is the message that was sent under a used id, and from the same actor. */
async function isRepeat(
  shared: Shared,
  record: SendRecord,
  sent: Pick<MessageBody, "message" | "actor">,
  context: Context,
) {
  const first = await findSent(shared, record, context);
  if (record.fingerprint === REDACTED) return !first || first.actor === sent.actor;
  const expected = first ? messageFingerprint(first) : record.fingerprint;
  return expected === undefined || expected === messageFingerprint(sent);
}

/** Unless it is delayed or was cancelled, a sent message is in the queue, in the history, or among what an abort drained. */
async function findSent(shared: Shared, { lane, entryId, runId }: SendRecord, context: Context) {
  // A lane that is not in memory is idle, and so holds no sent message.
  const state = shared.lanes.get(lane)?.state;
  const named = (item: { readonly entryId: string }) => item.entryId === entryId;
  const stored = state?.inbox.find(named)?.body ?? (await shared.session.getEntry(entryId, context));
  if (stored?.type === "message") return stored;
  const result = runId === undefined ? undefined : await readResult(shared.session, runId, context);
  const control = state?.operation?.state.control;
  const drained = result?.drained ?? (control?.status === "cancel_requested" ? control.drained : undefined);
  return drained && [...drained.steer, ...drained.followUp].find(named);
}
