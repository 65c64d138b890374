// Why a prune never deletes a session that has become active: each candidate's revision is read, and only then is it
// listed as idle for the second time. The backend deletes it under its writer lock, and only at that revision. So
// nothing was committed between the listing that counts and the delete.
import { checkFlags, checkTexts } from "./check-input.ts";
import { checkOptions } from "./check-options.ts";
import type { Context } from "./context.ts";
import { InvalidInput, SessionInUse, SessionNotFound } from "./errors.ts";
import type { SessionInfo, SessionQuery } from "./session-info.ts";
import type { DeleteUnchanged, Revision, Store } from "./storage.ts";

/** Large, because a backend may look at every session's name for each page. */
const PAGE_SIZE = 10_000;

/** Which sessions to delete. */
export interface PruneOptions {
  /** Those that have had no activity for this long. */
  readonly idleForMs: number;
  /** Only the ids that start with this. */
  readonly prefix?: string;
  /** Deletes nothing, and gives those that would be deleted unless a writer holds them. */
  readonly dryRun?: boolean;
  /** Hears of each session as it is deleted. */
  readonly onProgress?: (sessionId: string) => void;
}

/** What a prune has done. Both lists are in order of id. */
export interface Pruned {
  readonly deleted: readonly string[];
  /** The idle sessions that a writer held, or that were changed or called meanwhile. */
  readonly skipped: readonly string[];
}

/** What a prune asks of its repo. */
interface Listings {
  list(query: SessionQuery, context: Context): Promise<SessionInfo[]>;
  revisions(ids: readonly string[], context: Context): Promise<Revision[]>;
  migrate(context: Context): Promise<void>;
}

/** What `Repo.prune` does. */
export async function prune(
  repo: Listings,
  store: Store,
  options: PruneOptions,
  context: Context,
): Promise<Pruned> {
  const { idleForMs, prefix, dryRun, onProgress } = checkPrune(options);
  // A store that has a clock dates its activity by that, and this machine's may be ahead.
  const now = (await store.shared?.read([], context))?.now ?? Date.now();
  const idle = { pending: false, activeBefore: Math.max(now - idleForMs + 1, 0), prefix, limit: PAGE_SIZE };
  const list = async (cursor?: string) => (await repo.list({ ...idle, cursor }, context)).map(({ id }) => id);
  const [deleted, skipped]: [string[], string[]] = [[], []];

  async function deleteEach(remove: DeleteUnchanged): Promise<void> {
    for (let cursor: string | undefined, isLast = false; !isLast; ) {
      const ids = await list(cursor);
      const revisions = await repo.revisions(ids, context);
      const stillIdle = new Set(await list(cursor));
      for (const [index, id] of ids.entries()) {
        context.abortSignal?.throwIfAborted();
        const revision = stillIdle.has(id) ? revisions[index] : undefined;
        const isDeleted = revision !== undefined && (await remove(id, revision).catch(unlessTaken));
        (isDeleted ? deleted : skipped).push(id);
        if (isDeleted) onProgress?.(id);
      }
      [cursor, isLast] = [ids.at(-1), ids.length < PAGE_SIZE];
    }
  }

  if (dryRun) await deleteEach(async () => true);
  else if (store.deleteMany) {
    await repo.migrate(context);
    await store.deleteMany(deleteEach, context);
  } else throw new InvalidInput("This storage backend has no deleteMany, which prune needs. Upgrade it.");
  return { deleted, skipped };
}

function unlessTaken(error: unknown): false {
  if (error instanceof SessionInUse || error instanceof SessionNotFound) return false;
  throw error;
}

function checkPrune(options: PruneOptions): PruneOptions {
  const known = checkOptions(options, "prune", ["idleForMs", "prefix", "dryRun", "onProgress"]);
  const { idleForMs, prefix, onProgress } = checkFlags(checkTexts(known, "prefix"), "dryRun");
  if (!Number.isFinite(idleForMs) || idleForMs < 0)
    throw new InvalidInput(
      `idleForMs is ${String(idleForMs)}. Pass for how many milliseconds a session must have been idle, 0 or more.`,
    );
  // It is what a tenant's id comes to when it is missing.
  if (prefix === "") throw new InvalidInput("prefix is empty. To prune the whole store, leave it out.");
  if (onProgress !== undefined && typeof onProgress !== "function")
    throw new InvalidInput("onProgress is not a function. Pass one, or leave it out.");
  return known;
}
