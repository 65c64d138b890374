import { type Context, MAIN_LANE, SessionNotFound } from "keelson";
import type { Gate } from "../admit.ts";
import type { Topic } from "../watch/feeds.ts";

/** Who is asking for a chat. */
export interface Caller {
  readonly request: Request;
  readonly sessionId: string;
  readonly context: Context;
}

/** Lets a caller read a chat. Whatever they then change is put to `authorize` by itself. */
export async function admitCaller(gate: Gate, request: Request, sessionId: string): Promise<Caller> {
  const { context } = await gate.admit(request, { action: "read", sessionId });
  return { request, sessionId, context };
}

/** What a chat watches. It needs only the newest entries, and reads the store when those are too few. */
export function chatTopic(sessionId: string, lane: string = MAIN_LANE): Topic {
  return { sessionId, lane, mayOperate: false, tail: 16 };
}

/** A chat that nobody has written to yet has no session. */
export function unlessNew(error: unknown): undefined {
  if (!(error instanceof SessionNotFound)) throw error;
}
