// What a session stores about the processes that died while it was open.
//
// A dying process can write nothing, so the count is stored ahead: before a session's code runs, its record says what
// will be true if the process dies now. Closing deletes the record. So whoever finds one has found an unclean exit,
// and reading it changes nothing. A commit survives the death of its process, so none of this waits for a sync.
import { value } from "@keelson/session";

/** What is held against a session. */
export interface Exits {
  /** The unclean exits since it last paused or finished a turn. */
  readonly count: number;
  /** In how many of the latest it was the only suspect at work. */
  readonly alone: number;
  /** It has finished a turn between two exits. It may kill after each turn, so it must not run before the suspects. */
  readonly recurs?: boolean | undefined;
  /** When it was let in, if it was a suspect. */
  readonly letInAt?: number | undefined;
  /** Its harness was ready. This is stored only if the exit would set it aside. */
  readonly opened?: boolean | undefined;
  /** It was released by an abort, so its results are delivered without its agent. */
  readonly aborted?: boolean | undefined;
  /** The host that stored this. If that host finds it again, a commit had failed and no process has died. */
  readonly by?: string | undefined;
}

/** A session's record. */
export const EXITS = value<Exits>("keelson.exits");

/** The record of a session that nothing is held against. */
export const CLEAR: Exits = { count: 0, alone: 0 };

/** A suspect whose process dies while it is held back was probably not the cause before either. */
export const WHILE_HELD_BACK: Exits = { count: 2, alone: 0 };

/** A session that has been released stays a suspect, and two exits set it aside again. */
export const RELEASED: Exits = { count: 4, alone: 0 };

/** One exit makes no suspect, so a stray kill delays nobody. */
export function isSuspect({ count, recurs }: Exits): boolean {
  return count > 1 || recurs === true;
}

/** Whether this is enough to set a session aside. */
export function isProof({ count, alone }: Exits): boolean {
  return count >= 6 && alone >= 2;
}
