// What a session stores about the processes that died while it was at work.
//
// A dying process can write nothing, so the count is stored ahead: before a session's code runs, its record says what
// will be true if the process dies now. A pause or a close deletes the record. So whoever finds one has found an
// unclean exit, and reading it changes nothing. A commit survives the death of its process, so none of this is synced.
import { indexRow, type Repo, value, type Write, write } from "@keelson/session";

/** A session is set aside after this many exits in a row, if it was the only suspect at work in the last two. */
const EXITS_TO_SET_ASIDE = 5;
const ALONE_TO_SET_ASIDE = 2;
/** More rows than the suspects that one crash leaves. */
const RANKS_READ = 1000;

/** What is held against a suspect. */
export interface Exits {
  /** The unclean exits since it last finished a turn. */
  readonly count: number;
  /** In how many of the latest it was the only suspect at work. */
  readonly alone: number;
  /** The last came long after it was let in, so a suspect that came later is the likelier cause. */
  readonly outlasted?: boolean | undefined;
  /** It was a suspect before the last too, and finished a turn. */
  readonly progressed?: boolean | undefined;
  /** Its harness was ready. This is noted only where the next exit sets it aside. */
  readonly opened?: boolean | undefined;
  /** It was released by an abort, so its results are delivered without its agent. */
  readonly aborted?: boolean | undefined;
  /** The host that stored this. If that host finds it again, a commit had failed and no process has died. */
  readonly by?: string | undefined;
}

/** A session's record. */
export const EXITS = value<Exits>("keelson.exits");
/** Tells a host of the likely suspects before it has come to them. */
const RANK = indexRow<number>("suspect");

/** A session that has been released stays a suspect, and two exits alone set it aside again. */
export const ON_RELEASE: Exits = { count: EXITS_TO_SET_ASIDE - ALONE_TO_SET_ASIDE, alone: 0 };

/** A suspect that is held back while its process dies was probably not the cause before either. */
export const ON_ALIBI: Exits = { count: 2, alone: 0 };

/** Whether this is enough to set a session aside. */
export function isProof({ count, alone }: Exits): boolean {
  return count >= EXITS_TO_SET_ASIDE && alone >= ALONE_TO_SET_ASIDE;
}

/** Suspects with a higher rank go first: a killer is at work in every exit, and is most often the last to be let in. */
export function rankOf({ count, outlasted, progressed }: Exits): number {
  if (count > 1) return 2 * count + (outlasted ? 0 : 1);
  // One that finishes a turn before each kill is never set aside, and must not keep the others from running.
  return progressed ? 0 : 1;
}

/** The writes that replace a record, or with undefined delete it. */
export function exitWrites(before: Exits | undefined, after: Exits | undefined): Write[] {
  const writes = [after ? write.set(EXITS, after) : write.delete(EXITS)];
  if (after && after.count > 1) writes.push(write.set(RANK, rankOf(after)));
  else if (before && before.count > 1) writes.push(write.delete(RANK));
  return writes;
}

/** The id of the highest suspect of a store that has work and a higher rank than this. */
export async function findSuspectAbove(repo: Repo, rank: number): Promise<string | undefined> {
  const rows = await repo.scanIndex({ prefix: RANK.key, limit: RANKS_READ });
  const above = rows
    .filter((row) => Number(row.value) > rank)
    .sort((a, b) => Number(b.value) - Number(a.value));
  for (const { sessionId } of above) {
    const [found] = await repo.list({ prefix: sessionId, limit: 1 });
    if (found?.pending) return sessionId;
  }
  return undefined;
}
