import {
  type Attribution,
  type CustomBody,
  type EntryType,
  frozen,
  type JsonObject,
  type JsonValue,
  type Message,
  type MessageBody,
} from "@keelson/session";
import { sameJson } from "../redact/same-json.ts";
import type { Limits, OperationSettings, QueueMode } from "./settings.ts";

/** What a sent message can ask of its run. With any of these it waits for a run of its own. */
export interface RunTerms {
  readonly outputSchema?: JsonObject;
  readonly limits?: Partial<Limits>;
  /** The entry that it is to follow, in place of the tip. */
  readonly afterId?: string | null;
}

/** Input that waits on a lane, under the id that its entry will have. */
export type InboxItem = RunTerms & {
  readonly entryId: string;
  /** About how much its body takes. */
  readonly bytes: number;
  /** The id that `send` was given, if it came that way. */
  readonly sendId?: string;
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
  readonly actor?: string;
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

/** Whether a sent message takes no part in another's run. */
export function needsOwnRun({ outputSchema, limits, afterId }: RunTerms): boolean {
  return outputSchema !== undefined || limits !== undefined || afterId !== undefined;
}

/** Whether an item is a message that is to be answered, and not only placed. */
export function wantsAnswer(item: InboxItem): item is InboxItem & { readonly body: MessageBody } {
  return item.kind === "steer" || item.kind === "followUp";
}

/** Whether an item is a message from anyone but a run's actor. Having no actor is being one more. */
export function isForeign(item: InboxItem, { actor }: Taker): boolean {
  return item.kind !== "write" && item.body.actor !== actor;
}

/** Whether something is of the actor that a command is confined to, if it is to one. Null stands for no actor. */
export function meetsIfActor({ actor }: Attribution, ifActor: string | null | undefined): boolean {
  return ifActor === undefined || ifActor === (actor ?? null);
}

/**
 * Whether a run may act on an item. A run's tools see only the metadata that it began with, so a follow-up with other
 * metadata is better off in the next run. A steer asks for this one, which is safe if it names the same person.
 */
export function mayJoin(item: InboxItem, run: Taker, kind = item.kind): boolean {
  if (isForeign(item, run)) return false;
  if (!wantsAnswer(item)) return true;
  const { actor, metadata } = item.body;
  return (actor !== undefined && (kind === "steer" || !metadata)) || sameJson(metadata, run.metadata);
}

/** The first message of a person's that could steer the open run, and so ends a wait that is `interruptible`. */
export function firstInterruption(inbox: readonly InboxItem[], run: Taker): InboxItem | undefined {
  return openTo(inbox, run, "steer").find(
    (item) => wantsAnswer(item) && !isScheduled(item) && !("subagent" in item.body.message),
  );
}

/** Sorts the inbox into its queues. */
export function viewInbox(inbox: readonly InboxItem[]): InboxView {
  const queues: Record<keyof InboxView["queues"], QueuedItem[]> = { steer: [], followUp: [], nextRun: [] };
  const pendingWrites: PendingWrite[] = [];
  for (const item of inbox) {
    const { entryId } = item;
    if (item.kind === "write") pendingWrites.push(Object.freeze({ entryId, ...item.body }));
    else queues[item.kind].push(frozen({ entryId, message: item.body.message, actor: item.body.actor }));
  }
  return { queues, pendingWrites };
}

/** What decides which messages a run may take. */
interface Taker extends Attribution {
  readonly exclusive?: boolean;
}

type Modes = Pick<OperationSettings, "steeringMode" | "followUpMode">;

/** The items that a new run places before its prompt, in inbox order. */
export function dueAtAcceptance(inbox: readonly InboxItem[], modes: Modes, run: Taker): InboxItem[] {
  return select(openTo(inbox, run), {
    steer: quota(modes.steeringMode),
    followUp: quota(modes.followUpMode),
    nextRun: inbox.length,
    write: inbox.length,
  });
}

/** The items that a checkpoint places now, in inbox order. Follow-ups wait until nothing else is due. */
export function dueAtCheckpoint(
  queued: readonly InboxItem[],
  run: Taker & { readonly settings: Modes },
  checkpoint: { readonly next: "assistant" | "finish"; readonly turn: { readonly steered?: boolean } },
): InboxItem[] {
  if (queued.length === 0) return [];
  const modes = run.settings;
  const inbox = openTo(queued, run);
  const hadItsOne = checkpoint.turn.steered && modes.steeringMode === "one-at-a-time";
  const due = select(inbox, { steer: hadItsOne ? 0 : quota(modes.steeringMode), write: inbox.length });
  if (due.length > 0 || checkpoint.next === "assistant") return due;
  // A follow-up does not pass a message that waits for the next run, or one actor could keep the lane for ever.
  const next = queued.findIndex((item) => !mayJoin(item, run) && wantsAnswer(item));
  return select(next < 0 ? inbox : openTo(queued.slice(0, next), run), {
    followUp: quota(modes.followUpMode),
  });
}

/**
 * The items that a run may take. Every way from the inbox into a run leads through here, so no message is acted on with
 * another actor's rights. An actor's sent messages keep their order: one that needs its own run holds back the later ones,
 * and one that has other metadata holds back the later follow-ups.
 * @param asKind Judges each message as if it were of this kind.
 */
function openTo(inbox: readonly InboxItem[], run: Taker, asKind?: "steer"): InboxItem[] {
  let barred = run.exclusive;
  let followUpsBarred = false;
  return inbox.filter((item) => {
    if (isForeign(item, run)) return false;
    barred ||= needsOwnRun(item);
    if (!mayJoin(item, run, asKind)) {
      followUpsBarred ||= item.sendId !== undefined;
      return false;
    }
    if (followUpsBarred && (asKind ?? item.kind) === "followUp") return false;
    return !barred || item.sendId === undefined;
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
