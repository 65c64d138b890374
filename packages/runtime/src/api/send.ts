import {
  type ActionRequired,
  addresses,
  checkTime,
  delayMessage,
  hasTimer,
  type LaneState,
  type OperationResult,
  readResult,
  receiveMessage,
  type SendRecord,
  timerKey,
  withdrawDelayed,
  withdrawItem,
} from "@keelson/core/internal";
import {
  BACKGROUND_CONTEXT,
  type Context,
  checkFlags,
  checkName,
  checkOptions,
  frozen,
  type Message,
  type MessageInput,
  newId,
  oneOf,
  type Session,
  type SessionReader,
  toPromptMessage,
} from "@keelson/session";
import { commitDurably } from "../commit/committer.ts";
import type { LiveLane, Shared } from "../commit/live-lane.ts";
import { claimDrive } from "../drive/claim.ts";
import { SendCancelled, SendConflict } from "../errors.ts";
import { messageFingerprint } from "../input/fingerprint.ts";
import { compileSchema, type Schema } from "../input/schema.ts";
import { requireIdentities } from "./accept.ts";
import { acquireLane, attached } from "./attach.ts";
import { attend } from "./attend.ts";
import { refuseDeadlock } from "./refusals.ts";

/** The options of `send`. */
export interface SendOptions {
  /** Session-wide. A message is taken once for each id, so a webhook's delivery id fits. Another message under a used id is refused. */
  readonly id?: string;
  /** How it queues if a run is open. Defaults to `followUp`. */
  readonly whenBusy?: "followUp" | "steer";
  /** A schema that the answer must match. The message then gets a run of its own, whose result has the JSON as `output`. */
  readonly output?: Schema;
  /** Delivers it at this time or later: a `Date`, or milliseconds since 1970. */
  readonly notBefore?: Date | number;
  /** If false, the message is only stored, and the caller sees to it that the lane is driven. */
  readonly drive?: boolean;
}

/** In place of an answer, while a manual drive is parked: its step, and the run so far. */
export type ParkedAnswer = ActionRequired & Omit<OperationResult, "kind" | "endedAt">;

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
    checkOptions(options, "send", ["id", "whenBusy", "output", "notBefore", "drive"]),
    "drive",
  );
  checkName(id, "A message's id");
  const whenBusy = oneOf("whenBusy", options.whenBusy, ["followUp", "steer"]);
  const message = toPromptMessage(input, shared.clock.now());
  const notBefore = options.notBefore === undefined ? 0 : checkTime(options.notBefore, "notBefore");
  const outputSchema =
    options.output === undefined ? undefined : compileSchema(options.output, "The output schema").json;

  const { entryId, duplicate } = await commitDurably(lane, context, async (tx) => {
    let record = await shared.session.getValue(addresses.send(id), context);
    const duplicate = record !== undefined;
    if (record && !(await isRepeat(shared, record, message, context))) throw new SendConflict(id);
    if (notBefore > tx.now) {
      const delayed = { sendId: id, at: notBefore, message, whenBusy, outputSchema };
      record ??= delayMessage(tx, delayed, messageFingerprint(message));
      return { entryId: record.entryId, duplicate };
    }
    if (!record) {
      if (!tx.state.operation && shared.config.hosting !== "stand-in")
        requireIdentities(lane, lane.configuration.activeToolNames);
      record = receiveMessage(tx, id, message, { whenBusy, outputSchema });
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

/** Takes an item back, if it is still queued or delayed. */
export function cancelQueued(lane: LiveLane, entryId: string, context: Context): Promise<CancelQueuedAnswer> {
  return commitDurably(lane, context, async (tx) => {
    const address = addresses.timer(lane.name, timerKey("delayed", entryId));
    const timer = tx.state.timers && (await lane.shared.session.getValue(address, context));
    if (timer?.kind === "delayed") {
      withdrawDelayed(tx, timer, messageFingerprint(timer.message));
      return "cancelled";
    }
    const item = tx.state.inbox.find((candidate) => candidate.entryId === entryId);
    if (!item)
      return (await lane.shared.session.getEntry(entryId, context)) ? "already_consumed" : "not_found";
    const sent = item.sendId !== undefined && item.body.type === "message" ? item.body.message : undefined;
    withdrawItem(tx, item, sent && messageFingerprint(sent));
    return "cancelled";
  });
}

/** Whether `message` is the one that was sent under a used id. */
async function isRepeat(shared: Shared, record: SendRecord, message: Message, context: Context) {
  const first = await findSent(shared, record, context);
  const expected = first ? messageFingerprint(first) : record.fingerprint;
  return expected === undefined || expected === messageFingerprint(message);
}

/** Unless it is delayed or was cancelled, a sent message is in the queue, in the history, or among what an abort drained. */
async function findSent(shared: Shared, { lane, entryId, runId }: SendRecord, context: Context) {
  // A lane that is not in memory is idle, and so holds no sent message.
  const state = shared.lanes.get(lane)?.state;
  const named = (item: { readonly entryId: string }) => item.entryId === entryId;
  const stored = state?.inbox.find(named)?.body ?? (await shared.session.getEntry(entryId, context));
  if (stored?.type === "message") return stored.message;
  const result = runId === undefined ? undefined : await readResult(shared.session, runId, context);
  const control = state?.operation?.state.control;
  const drained = result?.drained ?? (control?.status === "cancel_requested" ? control.drained : undefined);
  return drained && [...drained.steer, ...drained.followUp].find(named)?.message;
}

/**
 * Gives a function that reads the result of the run that took a sent message, once that run has ended. It throws
 * `SendCancelled` if the message was taken back. Whoever waits looks after every run, so a look is answered from
 * memory while the session's harness shows that the message is still delayed or queued, or that its run is open.
 */
export function answerReader(sendId: string) {
  let record: SendRecord | undefined;
  return async (session: SessionReader, context?: Context): Promise<OperationResult | undefined> => {
    if (record && isUnderWay(attached.get(session as Session), record)) return undefined;
    record = await session.getValue(addresses.send(sendId), context);
    if (record?.cancelled) throw new SendCancelled(sendId);
    return record?.runId === undefined ? undefined : readResult(session, record.runId, context);
  };
}

/** The entry ids in each inbox, which all who wait on its lane share. */
const queuedIds = new WeakMap<LaneState["inbox"], Set<string>>();

function isUnderWay(shared: Shared | undefined, record: SendRecord): boolean {
  const state = shared?.stopped ? undefined : shared?.lanes.get(record.lane)?.state;
  if (!state) return false;
  if (record.runId !== undefined) return state.operation?.meta.id === record.runId;
  if (isDelayed(state, record)) return true;
  const ids = queuedIds.get(state.inbox) ?? new Set(state.inbox.map((item) => item.entryId));
  queuedIds.set(state.inbox, ids);
  return ids.has(record.entryId);
}

function isDelayed({ timers }: LaneState, { timer }: SendRecord): boolean {
  return timer !== undefined && hasTimer(timers, timer);
}

async function answerTo(
  shared: Shared,
  id: string,
  drives: boolean,
  context: Context,
): Promise<OperationResult | ParkedAnswer> {
  shared.admit(context);
  const record = (await shared.session.getValue(addresses.send(id), context)) as SendRecord;
  // If it is not in memory it is idle. Then the first round has the answer, unless the message is still delayed.
  const lane = (shared.lanes.get(record.lane) ??
    (record.timer && (await acquireLane(shared, record.lane, {}, context)))) as LiveLane;
  const readAnswer = answerReader(id);
  let leave: (() => void) | undefined;
  try {
    while (true) {
      const seen = lane?.state;
      const result = await readAnswer(shared.session, context);
      const moved = (state: LaneState) =>
        isDelayed(seen, record)
          ? !isDelayed(state, record)
          : state.lastResult !== seen.lastResult || state.inbox !== seen.inbox;
      const answer = result ?? (moved(lane.state) ? undefined : parkedAnswer(lane));
      if (answer) {
        await shared.sync(context);
        return answer;
      }
      refuseDeadlock(lane, "answer");
      if (drives) leave ??= attend(lane, context);
      if (!moved(lane.state) && !lane.drive?.action)
        await lane.waiters.wait(context, (state) => moved(state) || !!lane.drive?.action);
    }
  } finally {
    leave?.();
  }
}

function parkedAnswer({
  drive,
  state: { name: lane, tipId, operation },
}: LiveLane): ParkedAnswer | undefined {
  if (!drive?.action || !operation) return undefined;
  const { kind, id: runId, fromTipId, startedAt } = operation.meta;
  const soFar = { lane, fromTipId, tipId, startedAt, usage: operation.state.tally.usage };
  return frozen({ operation: kind, runId, kind: "action_required", action: drive.action, ...soFar });
}
