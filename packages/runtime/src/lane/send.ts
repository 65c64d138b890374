import { addresses, type OperationResult, readResult, type SendRecord } from "@keelson/core";
import { BACKGROUND_CONTEXT, type Context, checkName, checkOptions, newId, write } from "@keelson/session";
import { oneOf } from "../config/policies.ts";
import { claimDrive } from "../drive/claim.ts";
import { SendCancelled } from "../errors.ts";
import type { Hub } from "../hub.ts";
import { type MessageInput, toPromptMessage } from "../input/messages.ts";
import { requireIdentities } from "./accept.ts";
import { beginRun } from "./begin.ts";
import { configurationOf } from "./configuration.ts";
import { enqueue } from "./inbox.ts";
import type { LaneKernel } from "./kernel.ts";
import { refuseDeadlock } from "./refusals.ts";

/** The options of `send`. */
export interface SendOptions {
  /** Session-wide. A message is taken once for each id, so a webhook's delivery id fits. */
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
  checkOptions(options, "send", ["id", "whenBusy", "drive"]);
  const id = checkName(options.id ?? newId(), "A message's id");
  const kind = oneOf("whenBusy", options.whenBusy, ["followUp", "steer"]);
  const message = toPromptMessage(input, hub.clock.now());

  const { entryId, duplicate } = await lane.durably(context, async (tx) => {
    let record = await hub.session.getValue(addresses.send(id), context);
    const duplicate = record !== undefined;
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
