import { addresses, type InboxItem } from "@keelson/core";
import {
  type Context,
  type CustomBody,
  frozen,
  InvalidInput,
  type Message,
  type MessageBody,
  newEntryId,
  write,
} from "@keelson/session";
import { messageFingerprint } from "../input/fingerprint.ts";
import type { LaneKernel } from "./kernel.ts";
import type { Transaction } from "./transaction.ts";

const MAX_ITEMS = 10_000;
const MAX_BYTES = 128 * 1024 * 1024;

/** Queues a message, and returns the id that its entry will have. */
export function enqueue(
  tx: Transaction,
  kind: "steer" | "followUp" | "nextRun",
  message: Message,
  sendId?: string,
): string {
  const body = { type: "message", message } as const;
  return add(tx, { entryId: newEntryId(tx.now), kind, body, bytes: sizeOf(body), sendId });
}

/** Appends to an idle lane. During an operation it queues, since the tip may be between a call and its result. */
export function append(tx: Transaction, body: MessageBody | CustomBody): string {
  if (!tx.state.operation) return tx.place(body).id;
  return add(tx, { entryId: newEntryId(tx.now), kind: "write", body, bytes: sizeOf(body) });
}

/** Moves items from the inbox to the tip. */
export function placeItems(tx: Transaction, items: readonly InboxItem[]): void {
  for (const { body, entryId } of items) tx.place(body, entryId);
  takeItems(tx, items);
}

/** Takes items out of the inbox. The open operation answers for those that came by `send`. */
export function takeItems(tx: Transaction, items: readonly InboxItem[]): void {
  if (items.length === 0) return;
  for (const { sendId, entryId } of items) {
    if (sendId === undefined) continue;
    tx.write(
      write.set(addresses.send(sendId), { lane: tx.state.name, entryId, runId: tx.operation.meta.id }),
    );
  }
  const taken = new Set(items);
  tx.setInbox(tx.state.inbox.filter((item) => !taken.has(item)));
}

/** What `cancelQueued` found. */
export type CancelQueuedAnswer = "cancelled" | "already_consumed" | "not_found";

/** Takes an item back, if it is still queued. */
export function cancelQueued(
  lane: LaneKernel,
  entryId: string,
  context: Context,
): Promise<CancelQueuedAnswer> {
  return lane.durably(context, async (tx) => {
    const item = tx.state.inbox.find((candidate) => candidate.entryId === entryId);
    if (!item) return (await lane.hub.session.getEntry(entryId, context)) ? "already_consumed" : "not_found";
    if (item.sendId !== undefined && item.body.type === "message") {
      const fingerprint = messageFingerprint(item.body.message);
      tx.write(
        write.set(addresses.send(item.sendId), { lane: lane.name, entryId, cancelled: true, fingerprint }),
      );
    }
    tx.setInbox(tx.state.inbox.filter((other) => other !== item));
    return "cancelled";
  });
}

function add(tx: Transaction, item: InboxItem): string {
  const inbox = [...tx.state.inbox, frozen(item)];
  if (inbox.length > MAX_ITEMS || inbox.reduce((sum, { bytes }) => sum + bytes, 0) > MAX_BYTES) {
    const lane = JSON.stringify(tx.state.name);
    throw new InvalidInput(
      `The inbox of lane ${lane} is full (10,000 items or 128 MiB). Run the lane, or cancel some.`,
    );
  }
  tx.setInbox(inbox);
  return item.entryId;
}

function sizeOf(body: MessageBody | CustomBody): number {
  return Buffer.byteLength(JSON.stringify(body));
}
