import type { Context } from "./context.ts";
import { SessionNotFound } from "./errors.ts";
import { checkScope, type Scope } from "./scope.ts";
import type { Session } from "./session.ts";
import { type Spend, SpendGroups, type SpendQuery, type Spent } from "./spend-groups.ts";
import {
  figuresOf,
  hasSums,
  modelKey,
  SPEND_PREFIX,
  STRETCH_MS,
  StretchFinder,
  type StretchStart,
} from "./spend-rows.ts";
import type { IndexQuery, IndexRow } from "./storage.ts";
import { timeKey, walkIndex } from "./store-index.ts";
import type { UsageRow } from "./usage.ts";

/** What is needed of a `Repo`. */
interface Source {
  scanIndex(query: IndexQuery, context: Context): Promise<IndexRow[]>;
  open(id: string, options: { readonly readOnly: true }, context: Context): Promise<Session>;
}

/** Answers `Repo.spend`. */
export async function sumSpend(repo: Source, query: SpendQuery, context: Context): Promise<Spend> {
  const groups = new SpendGroups(query);
  await findSpent(repo, query, context, (spent) => groups.add(spent));
  return groups.result();
}

/** Gives `add` all that is in scope, once. It holds only the stretches that their rows cannot answer for. */
async function findSpent(repo: Source, scope: Scope, context: Context, add: (spent: Spent) => void) {
  const { since, until, actor, prefix } = checkScope(scope);
  const rows = walkIndex((page) => repo.scanIndex(page, context), {
    prefix: SPEND_PREFIX,
    from: SPEND_PREFIX + timeKey(Math.floor(since / STRETCH_MS) * STRETCH_MS),
    before: SPEND_PREFIX + timeKey(until + 1),
    sessionPrefix: prefix || undefined,
  });
  const unsummed = new Map<string, StretchStart[]>();
  for await (const { sessionId, value } of rows) {
    const stretch = value as StretchStart;
    if ((actor !== undefined && stretch.actor !== actor) || stretch.firstAt >= until) continue;
    if (hasSums(stretch) && stretch.lastAt < since) continue;
    if (hasSums(stretch) && stretch.firstAt >= since && stretch.lastAt < until) {
      for (const [model, figures] of Object.entries(stretch.sums))
        add({ sessionId, at: stretch.firstAt, actor: stretch.actor, model, figures });
    } else if (unsummed.has(sessionId)) unsummed.get(sessionId)?.push(stretch);
    else unsummed.set(sessionId, [stretch]);
  }

  for (const [sessionId, stretches] of unsummed) {
    const session = await repo.open(sessionId, { readOnly: true }, context).catch((error: unknown) => {
      // It was deleted meanwhile, and its spend has gone with it.
      if (!(error instanceof SessionNotFound)) throw error;
    });
    if (!session) continue;
    try {
      for await (const [{ actor }, row] of chargesOf(session, stretches, context)) {
        const at = row.timestamp;
        if (at >= since && at < until)
          add({ sessionId, at, actor, model: modelKey(row), figures: figuresOf(row) });
      }
    } finally {
      await session.close(context);
    }
  }
}

/** The ledger's rows that some stretches stand for, in one pass. */
async function* chargesOf(
  session: Session,
  stretches: readonly StretchStart[],
  context: Context,
): AsyncIterable<[StretchStart, UsageRow]> {
  const finder = new StretchFinder(stretches);
  const cursor = stretches.reduce((first, { firstSeq }) => Math.min(first, firstSeq), session.lastSeq) - 1;
  for await (const row of session.walkUsage({ cursor }, context)) {
    const stretch = finder.stretchOf(row);
    if (stretch) yield [stretch, row];
    if (finder.isDone) return;
  }
}
