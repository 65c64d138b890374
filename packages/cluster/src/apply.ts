import { type AgentHarness, BACKGROUND_CONTEXT, type Clock, Closed } from "keelson";
import { isTransient } from "./follow.ts";
import type { Node } from "./node.ts";
import { applyRepeatably, makeRepeatable } from "./repeats.ts";
import { encodeFailure, encodeReply } from "./replies.ts";

/** A session on the worker that holds it. */
interface Holder {
  readonly node: Node;
  /** Its stored name. */
  readonly session: string;
  readonly owner: string;
  readonly harness: AgentHarness;
  readonly clock: Clock;
}

/** Applies a session's oldest command, and replies to it. Says whether there was one. */
export async function applyNext({ node, session, owner, harness, clock }: Holder): Promise<boolean> {
  const { mailbox, signals, calls, follower } = node;
  const taken = await mailbox.take(session, owner, clock.now());
  if (!taken) return false;
  const { number } = taken;
  const command = await makeRepeatable(harness, taken.command);
  if (command !== taken.command && !(await mailbox.amend(session, owner, number, command))) return true;
  const context = calls.get(number)?.context ?? BACKGROUND_CONTEXT;
  let reply: string;
  try {
    const result = await applyRepeatably(harness, { ...taken, command }, clock.now(), context);
    if (!result.ok && result.error instanceof Closed) throw result.error;
    reply = encodeReply(result);
  } catch (error) {
    if (isTransient(error) || error instanceof Closed) throw error;
    reply = encodeFailure(error);
  }
  if (command.kind === "cancelQueued") follower.endedHere(harness.session.id);
  if (!(await mailbox.reply(session, owner, number, reply))) return true;
  const call = calls.get(number);
  if (call) call.resolve(reply);
  else signals.send("reply", String(number));
  return true;
}
