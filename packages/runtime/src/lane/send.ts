import { addresses, type OperationResult, readResult, type SendRecord } from "@keelson/core";
import {
  BACKGROUND_CONTEXT,
  type Context,
  checkFlags,
  checkName,
  checkOptions,
  type Message,
  type MessageInput,
  newId,
  oneOf,
  toPromptMessage,
  write,
} from "@keelson/session";
import { claimDrive } from "../drive/claim.ts";
import { SendCancelled, SendConflict } from "../errors.ts";
import type { Hub } from "../hub.ts";
import { messageFingerprint } from "../input/fingerprint.ts";
import { requireIdentities } from "./accept.ts";
import { beginRun } from "./begin.ts";
import { configurationOf } from "./configuration.ts";
import { enqueue } from "./inbox.ts";
import type { LaneKernel } from "./kernel.ts";
import { refuseDeadlock } from "./refusals.ts";

/** The options of `send`. */
export interface SendOptions {
  /** Session-wide. A message is taken once for each id, so a webhook's delivery id fits. Another message under a used id is refused. */
  readonly id?: string;
  /** How it queues if a run is open. Defaults to `followUp`. */
  readonly whenBusy?: "followUp" | "steer";
  /** If false, the message is only stored, and the caller sees to it that the lane is driven. */
  readonly drive?: boolean;
}

/** A message that was durably taken. */
export interface SendReceipt {
  readonly id: string;
  /** The id that its entry has, or will have. */
  readonly entryId: string;
  /** This id was sent before, so nothing was written. */
  readonly duplicate: boolean;
  /** Waits for the end of the run that took the message, through any suspension. It does not drive that run. */
  answer(context?: Context): Promise<OperationResult>;
}

/** In one commit, starts a run with the message or queues it. */
export async function send(
  lane: LaneKernel,
  input: MessageInput,
  options: SendOptions,
  context: Context,
): Promise<SendReceipt> {
  const { hub } = lane;
  const { id = newId() } = checkFlags(checkOptions(options, "send", ["id", "whenBusy", "drive"]), "drive");
  checkName(id, "A message's id");
  const kind = oneOf("whenBusy", options.whenBusy, ["followUp", "steer"]);
  const message = toPromptMessage(input, hub.clock.now());

  const { entryId, duplicate } = await lane.durably(context, async (tx) => {
    let record = await hub.session.getValue(addresses.send(id), context);
    const duplicate = record !== undefined;
    if (record && !(await isRepeat(hub, record, message, context))) throw new SendConflict(id);
    if (!record) {
      if (tx.state.operation) {
        record = { lane: lane.name, entryId: enqueue(tx, kind, message, id) };
      } else {
        requireIdentities(lane, configurationOf(lane).activeToolNames);
        beginRun(tx, {}, { messages: [message], limits: hub.config.limits });
        record = { lane: lane.name, entryId: tx.state.tipId as string, runId: tx.operation.meta.id };
      }
      tx.write(write.set(addresses.send(id), record));
    }
    // A redelivery after a crash finds its run open and undriven, and gets it going again.
    if (options.drive !== false && tx.state.operation && !hub.draining) {
      claimDrive(tx, { retryWait: "short", pollDeferred: false }, context);
    }
    return { entryId: record.entryId, duplicate };
  });
  return { id, entryId, duplicate, answer: (waiting = BACKGROUND_CONTEXT) => answerTo(hub, id, waiting) };
}

/** Whether `message` is the one that was sent under a used id. */
async function isRepeat(hub: Hub, record: SendRecord, message: Message, context: Context) {
  const first = await findSent(hub.lanes.get(record.lane) as LaneKernel, record, context);
  const expected = first ? messageFingerprint(first) : record.fingerprint;
  return expected === undefined || expected === messageFingerprint(message);
}

/** Unless it was cancelled, a sent message is in the queue, in the history, or among what an abort drained. */
async function findSent({ state, hub }: LaneKernel, { entryId, runId }: SendRecord, context: Context) {
  const named = (item: { readonly entryId: string }) => item.entryId === entryId;
  const stored = state.inbox.find(named)?.body ?? (await hub.session.getEntry(entryId, context));
  if (stored?.type === "message") return stored.message;
  const result = runId === undefined ? undefined : await readResult(hub.session, runId, context);
  const control = state.operation?.state.control;
  const drained = result?.drained ?? (control?.status === "cancel_requested" ? control.drained : undefined);
  return drained && [...drained.steer, ...drained.followUp].find(named)?.message;
}

async function answerTo(hub: Hub, id: string, context: Context): Promise<OperationResult> {
  hub.admit(context);
  const read = async () => (await hub.session.getValue(addresses.send(id), context)) as SendRecord;
  const lane = hub.lanes.get((await read()).lane) as LaneKernel;
  while (true) {
    const seen = lane.state;
    const { runId, cancelled } = await read();
    if (cancelled) throw new SendCancelled(id);
    const result = runId === undefined ? undefined : await readResult(hub.session, runId, context);
    if (result) {
      await hub.sync(context);
      return result;
    }
    refuseDeadlock(lane, "answer");
    const moved = (state: typeof seen) => state.lastResult !== seen.lastResult || state.inbox !== seen.inbox;
    if (!moved(lane.state)) await lane.waiters.wait(context, moved);
  }
}
