import { compareKeys } from "./addresses.ts";
import { checkOptions, oneOf } from "./check-options.ts";
import type { Context } from "./context.ts";
import { SessionNotFound } from "./errors.ts";
import type { Usage } from "./messages.ts";
import { checkScope, type Scope } from "./scope.ts";
import type { Session } from "./session.ts";
import {
  addFigures,
  type Figures,
  figuresOf,
  hasSums,
  modelKey,
  SPEND_PREFIX,
  STRETCH_MS,
  StretchFinder,
  type StretchStart,
  usageOf,
} from "./spend-rows.ts";
import type { IndexQuery, IndexRow } from "./storage.ts";
import { timeKey, walkIndex } from "./store-index.ts";
import type { UsageRow } from "./usage.ts";

/** Selects spend, by the time at which it entered the ledger. */
export interface SpendQuery extends Scope {
  readonly groupBy?: "day" | "model" | "actor" | "session";
}

/** What was spent. */
export interface Spend {
  readonly total: Usage;
  /**
   * Days in order, and others with the dearest first. A key is a UTC day as `2026-01-31`, a model as `provider/id`, an
   * actor or a session's id, and null for spend that has no model or no actor. Without `groupBy` there are none.
   */
  readonly groups: readonly { readonly key: string | null; readonly usage: Usage }[];
}

/** What is needed of a `Repo`. */
interface Source {
  scanIndex(query: IndexQuery, context: Context): Promise<IndexRow[]>;
  open(id: string, options: { readonly readOnly: true }, context: Context): Promise<Session>;
}

/** Some usage, with all that it can be grouped by. */
interface Spent {
  readonly sessionId: string;
  readonly at: number;
  readonly actor: string | undefined;
  readonly model: string;
  readonly figures: Figures;
}

const GROUP_KEYS = {
  day: ({ at }: Spent) => new Date(at).toJSON()?.slice(0, -"T00:00:00.000Z".length) ?? null,
  model: ({ model }: Spent) => model || null,
  actor: ({ actor }: Spent) => actor ?? null,
  session: ({ sessionId }: Spent) => sessionId,
};

/** Answers `Repo.spend`. */
export async function sumSpend(repo: Source, query: SpendQuery, context: Context): Promise<Spend> {
  const { groupBy } = checkOptions(query, "spend", ["since", "until", "actor", "prefix", "groupBy"]);
  if (groupBy !== undefined) oneOf("groupBy", groupBy, ["day", "model", "actor", "session"]);
  let total: Figures = [];
  const sums = new Map<string | null, Figures>();
  await findSpent(repo, query, context, (spent) => {
    total = addFigures(spent.figures, total);
    if (groupBy === undefined) return;
    const key = GROUP_KEYS[groupBy](spent);
    sums.set(key, addFigures(spent.figures, sums.get(key)));
  });
  const groups = Array.from(sums, ([key, figures]) => ({ key, usage: usageOf(figures) }));
  groups.sort((a, b) => compareKeys(a.key ?? "", b.key ?? ""));
  if (groupBy !== "day") groups.sort((a, b) => b.usage.cost.total - a.usage.cost.total);
  return { total: usageOf(total), groups };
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
        const { timestamp: at, usage } = row;
        if (at >= since && at < until)
          add({ sessionId, at, actor, model: modelKey(row), figures: figuresOf(usage) });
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
