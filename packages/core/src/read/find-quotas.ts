// The quotas of a store, fullest first. How full one is changes with the time alone, so no stored order could help: each
// page looks at every counter, and keeps only its own.
import {
  BACKGROUND_CONTEXT,
  type Context,
  checkOptions,
  compareKeys,
  InvalidInput,
  type Repo,
} from "@keelson/session";
import { type QuotaUsage, usageAt } from "../quotas/admission.ts";
import { type Counter, emptyAt } from "../quotas/counter.ts";
import { type Amount, counterKey, MEASURES, NOTHING, PERIOD_MS, type Quota } from "../quotas/quota.ts";
import { Standing } from "../quotas/standing.ts";
import { ACROSS, type AcrossQuery, badCursor, checkAcross } from "./across.ts";

/** Selects quotas. A `prefix` leaves out each that a session outside it has used, since its count is theirs too. */
export interface QuotaQuery extends AcrossQuery {
  /** Only the quotas whose key starts with this. */
  readonly keyPrefix?: string;
}

/** A quota as the last request that named it had it, and how it stands. */
export interface FoundQuota extends Quota {
  readonly used: QuotaUsage;
  /** The largest share of a limit that is used. It is 1 or more at the limit. */
  readonly fullness: number;
  /** The limit that turns requests away now, if one does. */
  readonly reached?: keyof Amount;
  /** When one that is reached has room again. A limit of zero never has. */
  readonly roomAt?: number;
  /** When all that it has counted so far stops counting. */
  readonly emptyAt?: number;
}

/** A page of quotas. Only the last has no `cursor`. */
export interface QuotaPage {
  readonly quotas: readonly FoundQuota[];
  readonly cursor?: string;
}

type Place = Pick<FoundQuota, "fullness" | "per" | "key">;

/** The quotas that count something now, or have runs in line. It opens no session. */
export async function findQuotas(
  repo: Repo,
  query: QuotaQuery,
  now: number,
  context: Context = BACKGROUND_CONTEXT,
): Promise<QuotaPage> {
  const { prefix, limit } = checkAcross(checkOptions(query, "a query of quotas", [...ACROSS, "keyPrefix"]));
  const { keyPrefix = "" } = query;
  if (typeof keyPrefix !== "string")
    throw new InvalidInput("keyPrefix is not text. Pass the start of some keys.");
  const after = readCursor(query.cursor);
  let found: FoundQuota[] = [];
  const trim = () => found.sort(compare).slice(0, limit + 1);
  const visit = (counter: Counter, storeNow: number) => {
    const { quota, scope = "" } = counter;
    if (!quota?.key.startsWith(keyPrefix) || !scope.startsWith(prefix)) return;
    const standing = standingOf(quota, counter, storeNow);
    const isIdle = standing.emptyAt === undefined && standing.used.waiting === 0;
    if (isIdle || (after && compare(standing, after) <= 0)) return;
    if (found.push(standing) > 4 * limit) found = trim();
  };
  for (const per of Object.keys(PERIOD_MS) as Quota["per"][])
    await repo.scanShared(counterKey({ per, key: "" }), visit, { now: () => now }, context);
  const quotas = trim().slice(0, limit);
  const last = found.length > limit ? quotas.at(-1) : undefined;
  return { quotas, cursor: last && `${last.fullness}/${last.per}/${last.key}` };
}

function standingOf(quota: Quota, stored: Counter, now: number): FoundQuota {
  const used = usageAt(stored, quota.per, now);
  // What one more request would be told, however small it is.
  const standing = new Standing(quota, stored, now, { quotas: [quota], estimate: NOTHING, places: [] });
  const { reached } = standing;
  const shares = MEASURES.map((measure) => (quota[measure] ? used[measure] / quota[measure] : 0));
  // That is how a limit of `Infinity` is kept.
  const endless = MEASURES.filter((measure) => quota[measure] === Number.MAX_SAFE_INTEGER);
  const isShut = MEASURES.some((measure) => quota[measure] === 0);
  return {
    ...quota,
    ...Object.fromEntries(endless.map((measure) => [measure, undefined])),
    used,
    fullness: Math.max(...shares, reached ? 1 : 0),
    reached,
    roomAt: reached && !isShut ? standing.turnAt(0) : undefined,
    emptyAt: emptyAt(standing.counter, quota.per) || undefined,
  };
}

function compare(a: Place, b: Place): number {
  return b.fullness - a.fullness || compareKeys(a.key, b.key) || PERIOD_MS[a.per] - PERIOD_MS[b.per];
}

function readCursor(cursor: string | undefined): Place | undefined {
  if (cursor === undefined) return undefined;
  const [, share, per = "", key] = /^([\d.e+-]+)\/(\w+)\/(.+)$/s.exec(cursor) ?? [];
  const fullness = Number(share);
  if (key && fullness >= 0 && Object.hasOwn(PERIOD_MS, per))
    return { fullness, per: per as Quota["per"], key };
  throw badCursor("quotas");
}
