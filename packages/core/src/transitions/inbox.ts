// Input that comes while a lane is busy waits in its inbox, until a checkpoint or the next run places it.

import {
  type Attribution,
  type CustomBody,
  frozen,
  InvalidInput,
  jsonSize,
  type Message,
  type MessageBody,
  write,
} from "@keelson/session";
import { addresses } from "../state/addresses.ts";
import {
  firstInterruption,
  type InboxItem,
  mayJoin,
  type RunTerms,
  viewInbox,
  wantsAnswer,
} from "../state/inbox.ts";
import type { Draft } from "./draft.ts";
import { interruptCall, interruptibleCalls } from "./interrupt.ts";
import { refuseFiles, refuseIfHistoryFull } from "./room.ts";
import { changeTimers, noteRunOfSlot } from "./timers.ts";

const MAX_ITEMS = 10_000;
const MAX_BYTES = 128 * 1024 * 1024;

/** Queues a message, and returns the id that its entry will have. */
export function enqueue(
  draft: Draft,
  kind: "steer" | "followUp" | "nextRun",
  message: Message,
  {
    actor,
    metadata,
    clientData,
    ...sent
  }: Pick<MessageBody, keyof Attribution | "clientData"> & RunTerms & Pick<InboxItem, "sendId"> = {},
): string {
  refuseFiles(draft, message);
  const body = frozen({ type: "message", message, actor, metadata, clientData } as const);
  return add(draft, { entryId: draft.newId(), kind, body, bytes: jsonSize(body), ...sent });
}

/** Appends to an idle lane. During an operation it queues, since the tip may be between a call and its result. */
export function append(draft: Draft, body: MessageBody | CustomBody): string {
  if (body.type === "message") refuseFiles(draft, body.message);
  if (draft.state.operation)
    return add(draft, { entryId: draft.newId(), kind: "write", body, bytes: jsonSize(body) });
  const { id } = draft.place(body);
  refuseIfHistoryFull(draft);
  return id;
}

/** Moves items from the inbox to the tip. */
export function placeItems(draft: Draft, items: readonly InboxItem[]): void {
  for (const { body, entryId } of items) draft.place(body, entryId);
  takeItems(draft, items);
}

/** Takes items out of the inbox. The open operation answers for those that came by `send`. */
export function takeItems(draft: Draft, items: readonly InboxItem[]): void {
  if (items.length === 0) return;
  const { name: lane, inbox } = draft.state;
  for (const item of items) {
    const { sendId, entryId } = item;
    noteRunOfSlot(draft, item);
    if (sendId !== undefined)
      draft.write(write.set(addresses.send(sendId), { lane, entryId, runId: draft.operation.meta.id }));
  }
  const taken = new Set(items);
  setInbox(
    draft,
    inbox.filter((item) => !taken.has(item)),
  );
}

/**
 * Takes an item back.
 * @param fingerprint Of a sent message, which is then stored nowhere else to compare a repeat with.
 */
export function withdrawItem(draft: Draft, item: InboxItem, fingerprint: string | undefined): void {
  const { name: lane, inbox } = draft.state;
  const { sendId, entryId } = item;
  if (sendId !== undefined)
    draft.write(write.set(addresses.send(sendId), { lane, entryId, cancelled: true, fingerprint }));
  setInbox(
    draft,
    inbox.filter((other) => other !== item),
  );
  // A stand-in's mark would otherwise keep the session listed as pending.
  if (sendId !== undefined && !draft.state.operation && !hasMarkedRun(draft)) unmarkSent(draft);
  // No timer has changed, but one may have been waiting for this item to go.
  if (item.timer !== undefined) changeTimers(draft, {});
}

/** As a run ends: a `steer` or a `followUp` that could not join it becomes a sent message, which gets a run. */
export function passOnUnjoined(draft: Draft): void {
  const { inbox } = draft.state;
  const isLeft = (item: InboxItem) =>
    item.sendId === undefined && wantsAnswer(item) && !mayJoin(item, draft.operation.meta);
  if (!inbox.some(isLeft)) return;
  setInbox(
    draft,
    inbox.map((item) => (isLeft(item) ? frozen({ ...item, sendId: item.entryId }) : item)),
  );
}

/** Places the appends that have waited for an operation to end. */
export function placeWrites(draft: Draft): void {
  placeItems(
    draft,
    draft.state.inbox.filter(({ kind }) => kind === "write"),
  );
}

/** The tip has reached the entry that a queued message is to follow. What was appended on the way stays on its branch. */
export function leadToTip(draft: Draft, entryId: string): void {
  if (!draft.state.inbox.some(({ kind }) => kind === "write")) return;
  placeWrites(draft);
  const { inbox, tipId: afterId } = draft.state;
  setInbox(
    draft,
    inbox.map((item) => (item.entryId === entryId ? frozen({ ...item, afterId }) : item)),
  );
}

/** The first message in a lane's inbox that is owed a run. */
export function firstSent({ state }: Pick<Draft, "state">): InboxItem | undefined {
  return state.inbox.find(({ sendId }) => sendId !== undefined);
}

/** Whether a lane is idle with messages or a retry that a stand-in took, which only a marked one is. */
export function hasMarkedRun(lane: Pick<Draft, "state">): boolean {
  return !lane.state.operation && (firstSent(lane) ?? lane.state.rerunId) !== undefined;
}

/** Has the next real harness begin a run on this idle lane. */
export function markSent(draft: Draft, runId: string): void {
  draft.write(write.set(addresses.sent(draft.state.name), runId));
  draft.write(write.set(addresses.sentDue(draft.state.name), 0));
}

/** Takes a stand-in's mark off a lane. */
export function unmarkSent(draft: Draft): void {
  draft.write(write.delete(addresses.sent(draft.state.name)));
  draft.write(write.delete(addresses.sentDue(draft.state.name)));
}

/** Queues items that were checked when they were first stored. They cannot be refused now, so a full inbox takes them too. */
export function queueItems(draft: Draft, items: readonly InboxItem[]): void {
  setInbox(draft, [...draft.state.inbox, ...items.map(frozen)]);
  interruptCalls(draft);
}

/** After a message is queued or a wait begins: lets a person's message end the waits that it may, and come next. */
export function interruptCalls(draft: Draft): void {
  const { inbox } = draft.state;
  const calls = inbox.length > 0 ? interruptibleCalls(draft) : [];
  const item = calls.length > 0 ? firstInterruption(inbox, draft.operation.meta) : undefined;
  if (!item) return;
  for (const call of calls) interruptCall(draft, call);
  // A follow-up would wait until the model had answered without it.
  if (item.kind === "followUp")
    setInbox(draft, inbox.with(inbox.indexOf(item), frozen({ ...item, kind: "steer" })));
}

function add(draft: Draft, item: InboxItem): string {
  const inbox = [...draft.state.inbox, frozen(item)];
  if (inbox.length > MAX_ITEMS || inbox.reduce((sum, { bytes }) => sum + bytes, 0) > MAX_BYTES) {
    const lane = JSON.stringify(draft.state.name);
    throw new InvalidInput(
      `The inbox of lane ${lane} is full (10,000 items or 128 MiB). Run the lane, or cancel some.`,
    );
  }
  setInbox(draft, inbox);
  interruptCalls(draft);
  return item.entryId;
}

/** Replaces the inbox, whatever its size. */
export function setInbox(draft: Draft, inbox: readonly InboxItem[]): void {
  draft.change({ inbox: Object.freeze(inbox) });
  draft.emitLazily("queue_update", () => ({ type: "queue_update", ...viewInbox(inbox) }));
}
