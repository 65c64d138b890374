import { type Context, SessionNotFound } from "keelson";
import type { Gate } from "../admit.ts";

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

/** A chat that nobody has written to yet has no session. */
export function unlessNew(error: unknown): undefined {
  if (!(error instanceof SessionNotFound)) throw error;
}
