import { OwnershipLost } from "@keelson/storage-postgres";
import {
  type AgentHarness,
  BACKGROUND_CONTEXT,
  type Clock,
  Closed,
  type Command,
  type CommandReplies,
  type Context,
  HarnessFault,
} from "keelson";
import { dispatch } from "keelson/hosting";
import { isTransient } from "./follow.ts";
import type { Attempt, Holding } from "./mailbox.ts";
import type { Node } from "./node.ts";
import { applyRepeatably, makeRepeatable } from "./repeats.ts";
import { encodeFailure, encodeReply } from "./replies.ts";

/** A session on the worker that holds it. */
export interface Holder extends Holding {
  readonly node: Node;
  readonly harness: AgentHarness;
  readonly clock: Clock;
}

/** The command that sends a message. */
export type Send = Extract<Command, { kind: "send" }>;

/** What came of a message that passed the mailbox by. With no `reply`, it has to go through the mailbox after all. */
export interface Shortcut {
  readonly reply?: CommandReplies["send"];
  /** Is set if it may have been stored. */
  readonly attempt?: Attempt;
}

/** Whether a commit failed because its session is no longer held here. */
export function wasRefused(error: unknown): boolean {
  return error instanceof HarnessFault && error.cause instanceof OwnershipLost;
}

/** Applies a session's oldest command, and replies to it. Says whether another may be waiting. */
export async function applyNext(holder: Holder): Promise<boolean> {
  const { node, harness, clock } = holder;
  const { mailbox, signals, calls, follower } = node;
  const taken = await mailbox.take(holder, clock.now());
  if (!taken) return false;
  const { number } = taken;
  const command = await makeRepeatable(harness, taken);
  if (command !== taken.command && !(await mailbox.amend(holder, number, command))) return true;
  const context = calls.get(number)?.context ?? BACKGROUND_CONTEXT;
  let reply: string;
  try {
    const result = await applyRepeatably(harness, { ...taken, command }, clock.now(), context);
    if (!result) return true;
    if (!result.ok && result.error instanceof Closed) throw result.error;
    reply = encodeReply(result);
  } catch (error) {
    if (isTransient(error) || error instanceof Closed) throw error;
    reply = encodeFailure(error);
  }
  if (command.kind === "cancelQueued") follower.ended(harness.session.id);
  const hint = calls.has(number) ? undefined : signals.hint("reply", String(number));
  if (!(await mailbox.reply(holder, number, reply, hint))) return true;
  calls.get(number)?.resolve(reply);
  return !taken.isLast;
}

/**
 * Applies a message that was sent on this node. Only a commit proves that the session is still held here, so any
 * other outcome is left for the mailbox to settle. A message's id makes that second attempt harmless. It never rejects.
 */
export async function applyAtOnce(
  harness: AgentHarness,
  send: Send,
  attempt: Attempt,
  context: Context,
): Promise<Shortcut> {
  const { lastSeq } = harness.session;
  try {
    const reply = await dispatch(harness, send, context);
    if (reply.ok) return reply.value.duplicate ? {} : { reply };
    return reply.error instanceof Closed ? { attempt } : {};
  } catch (error) {
    return wasRefused(error) && harness.session.lastSeq === lastSeq ? {} : { attempt };
  }
}
