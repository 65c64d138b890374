// An edit or a regeneration leaves the end of a chat behind, and the model then no longer knows what happened there. If a
// refund was paid in it, the model would pay it again. So what is left behind is judged first, and the command names the tip
// that was judged, which the host checks as it commits.
import type { Context, Entry, Session } from "keelson";
import type { OperationMeta } from "keelson/core";
import { type Head, readHead, walkBack } from "./head.ts";

/** A user's message on a chat's branch, and what has come after it. */
export interface Turn {
  readonly entry: Entry<"message">;
  readonly tipId: string;
  /** No message that was sent and no subagent's report has come after it. A hook's may have, as part of its run. */
  readonly isNewest: boolean;
  /** The lane's open operation. */
  readonly open: OperationMeta | undefined;
  /** The run that ended at the tip, if the lane has done nothing since. */
  readonly ended: Head["last"];
  /** Whose messages these are, its own included. */
  readonly actors: ReadonlySet<string | undefined>;
  /** One of the things after it that the model must not forget. */
  readonly lasting: string | undefined;
  /** A person has decided on a call after it, or answered one. */
  readonly hasReplies: boolean;
}

/** The newest user's message of the branch that `matches`. */
export async function findTurn(
  session: Session,
  matches: (entry: Entry<"message">) => boolean,
  readOnlyTools: readonly string[],
  context: Context,
): Promise<Turn | undefined> {
  const { tipId, open, last } = await readHead(session, context);
  if (!tipId) return undefined;
  const ended = !open && last?.operation === "run" && last.tipId === tipId ? last : undefined;
  const actors = new Set<string | undefined>();
  let isNewest = true;
  let hasReplies = false;
  let lasting: string | undefined;
  let parentOfUsers: string | null = null;
  for await (const entry of walkBack(session, tipId, context)) {
    lasting ??= lastingPart(entry, readOnlyTools);
    if (entry.type !== "message") continue;
    const { id, message } = entry;
    if (message.role !== "user") {
      hasReplies ||= Boolean(entry.approval || entry.external?.client);
      // What the application or a schedule sends looks like a hook's message, but begins a run after a finished answer.
      const isFinished = message.role === "assistant" && message.stopReason === "stop";
      if (isFinished && id === parentOfUsers && id === (open ?? last)?.fromTipId) isNewest = false;
      continue;
    }
    actors.add(entry.actor);
    if (matches(entry)) return { entry, tipId, isNewest, open, ended, actors, lasting, hasReplies };
    parentOfUsers = entry.parentId;
    if (message.subagent) lasting ??= "a subagent's report";
    if (entry.clientData || message.subagent) isNewest = false;
  }
  return undefined;
}

/** What keeps an actor who is no operator from going back to a turn, if anything does. */
export function obstacleFor({ actors, lasting }: Turn, actor: string | undefined): string | undefined {
  return actors.size === 1 && actors.has(actor) ? lasting : "someone else's message";
}

function lastingPart(entry: Entry, readOnlyTools: readonly string[]): string | undefined {
  const written = "what the application has added";
  // A compaction only repeats what is before it, but a branch's summary may tell of tools that ran elsewhere.
  if (entry.type !== "message") return entry.type === "compaction" ? undefined : written;
  const { message, startedAt, external } = entry;
  if (message.role === "user") return undefined;
  if (message.role === "assistant")
    return startedAt === undefined && message.stopReason !== "error" ? written : undefined;
  const neverRan = message.isError && startedAt === undefined;
  // A client's tool ran in the caller's own page. `replay: "safe"` says nothing here, since a new call has a new id.
  if (neverRan || external?.client || readOnlyTools.includes(message.toolName)) return undefined;
  return `a call of ${message.toolName}`;
}
