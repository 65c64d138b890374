// What is stored of a session that a host has set aside, because it kept killing its process.
import { type Context, PENDING_NAMESPACE, type SessionReader, value } from "@keelson/session";

/** When and why a session was set aside. It holds names, and no text of the session's. */
export interface SetAside {
  readonly at: number;
  /** How many processes in a row died while it was at work. */
  readonly exits: number;
  /** A sentence that says so, and what the session was doing. */
  readonly reason: string;
}

/** It is among the pending values, so that a list of unfinished sessions has the session whatever else it holds. */
export const SET_ASIDE = value<SetAside>(PENDING_NAMESPACE, "aside");

/** How much of its history is read, since that may be what killed its host. */
export const SET_ASIDE_TRANSCRIPT_BYTES = 1024 * 1024;

/** Whether a session is set aside, and why. */
export function readSetAside(reader: SessionReader, context?: Context): Promise<SetAside | undefined> {
  return reader.getValue(SET_ASIDE, context);
}
