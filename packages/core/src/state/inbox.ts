import type { CustomBody, EntryType, JsonObject, JsonValue, Message, MessageBody } from "@keelson/session";
import type { OperationSettings, QueueMode } from "./settings.ts";

/** Input that waits on a lane, under the id that its entry will have. */
export type InboxItem = {
  readonly entryId: string;
  /** About how much its body takes. */
  readonly bytes: number;
  /** The id that `send` was given, if it came that way. */
  readonly sendId?: string;
  /** A sent message with a schema for its answer waits for a run of its own. */
  readonly outputSchema?: JsonObject;
  /** The key of the timer that delivered it, if one did. An abort leaves it queued. */
  readonly timer?: string;
  /** Of a background subagent's report: the key of the budget that a run which it wakes goes on with. */
  readonly budget?: string;
} & (
  | { readonly kind: "steer" | "followUp" | "nextRun"; readonly body: MessageBody }
  | { readonly kind: "write"; readonly body: MessageBody | CustomBody }
);

/** A queued message. */
export interface QueuedItem {
  readonly entryId: string;
  readonly message: Message;
}

/** The messages that an abort took out of the inbox. */
export interface Drained {
  readonly steer: readonly QueuedItem[];
  readonly followUp: readonly QueuedItem[];
}

/** An append that waits for a point where it parts no call from its result. */
export interface PendingWrite {
  readonly entryId: string;
  readonly type: EntryType;
  readonly customType?: string;
  readonly message?: Message;
  readonly data?: JsonValue;
}

/** The inbox as snapshots and events show it. */
export interface InboxView {
  readonly queues: Drained & { readonly nextRun: readonly QueuedItem[] };
  readonly pendingWrites: readonly PendingWrite[];
}

/** Whether a schedule sent an item, and so no person did. */
export function isScheduled({ timer }: InboxItem): boolean {
  return timer?.startsWith("schedule/") === true;
}

/** The first message of a person's that could join the open run, and so ends a wait that is `interruptible`. */
export function firstInterruption(inbox: readonly InboxItem[], exclusive = false): InboxItem | undefined {
  return openTo(inbox, exclusive).find(
    (item) =>
      (item.kind === "steer" || item.kind === "followUp") &&
      !isScheduled(item) &&
      !("subagent" in item.body.message),
  );
}

/** Sorts the inbox into its queues. */
export function viewInbox(inbox: readonly InboxItem[]): InboxView {
  const queues: Record<keyof InboxView["queues"], QueuedItem[]> = { steer: [], followUp: [], nextRun: [] };
  const pendingWrites: PendingWrite[] = [];
  for (const item of inbox) {
    if (item.kind === "write") pendingWrites.push(Object.freeze({ entryId: item.entryId, ...item.body }));
    else queues[item.kind].push(Object.freeze({ entryId: item.entryId, message: item.body.message }));
  }
  return { queues, pendingWrites };
}

type Modes = Pick<OperationSettings, "steeringMode" | "followUpMode">;

/** The items that a new run places before its prompt, in inbox order. */
export function dueAtAcceptance(inbox: readonly InboxItem[], modes: Modes, exclusive = false): InboxItem[] {
  return select(openTo(inbox, exclusive), {
    steer: quota(modes.steeringMode),
    followUp: quota(modes.followUpMode),
    nextRun: inbox.length,
    write: inbox.length,
  });
}

/** The items that a checkpoint places now, in inbox order. Follow-ups wait until nothing else is due. */
export function dueAtCheckpoint(
  queued: readonly InboxItem[],
  { settings: modes, exclusive = false }: { readonly settings: Modes; readonly exclusive?: boolean },
  checkpoint: { readonly next: "assistant" | "finish"; readonly turn: { readonly steered?: boolean } },
): InboxItem[] {
  if (queued.length === 0) return [];
  const inbox = openTo(queued, exclusive);
  const hadItsOne = checkpoint.turn.steered && modes.steeringMode === "one-at-a-time";
  const due = select(inbox, { steer: hadItsOne ? 0 : quota(modes.steeringMode), write: inbox.length });
  if (due.length > 0 || checkpoint.next === "assistant") return due;
  return select(inbox, { followUp: quota(modes.followUpMode) });
}

/** Sent messages keep their order, so one that waits for a run of its own holds back those behind it. */
function openTo(inbox: readonly InboxItem[], exclusive: boolean): InboxItem[] {
  let barred = exclusive;
  return inbox.filter(({ sendId, outputSchema }) => {
    barred ||= outputSchema !== undefined;
    return !barred || sendId === undefined;
  });
}

function quota(mode: QueueMode): number {
  return mode === "all" ? Number.POSITIVE_INFINITY : 1;
}

function select(inbox: readonly InboxItem[], left: Partial<Record<InboxItem["kind"], number>>): InboxItem[] {
  return inbox.filter(({ kind }) => {
    const room = left[kind] ?? 0;
    left[kind] = room - 1;
    return room > 0;
  });
}
