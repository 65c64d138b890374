// What sessions have spent is summed from the index. A row for each row of the ledger would cost every turn a write, so
// one row stands for a stretch: the charges of one operation that follow each other within one UTC hour.
//
// The commit of a stretch's first charge writes its row, and its key never changes, so a scan meets each stretch once.
// While turns may still add to it, the row only says where in the ledger it starts. The commit that ends the stretch, or
// makes its operation wait, writes the sums. So a reader needs a session's ledger only for runs that are under way, and
// for those that were at the very instant where its period starts or ends.
import { frozen } from "./json.ts";
import type { Usage } from "./messages.ts";
import { indexRow, type SetWrite, timeKey } from "./store-index.ts";
import { type NewUsageRow, type UsageRow, unpricedIn } from "./usage.ts";
import type { Write } from "./writes.ts";

/** The keys of the stretches start with this, and go on with the time of the first charge. */
export const SPEND_PREFIX = "spend/";

/** No stretch crosses a multiple of this. */
export const STRETCH_MS = 3_600_000;

/** A `Usage` and its unpriced tokens as a list of figures, which is less than half the size. */
export type Figures = readonly number[];

/** Where a stretch of the ledger starts. */
export interface StretchStart {
  readonly firstSeq: number;
  readonly firstAt: number;
  readonly actor?: string | undefined;
}

/** A stretch of the ledger, as far as it has got. */
export interface Stretch extends StretchStart {
  readonly lastSeq: number;
  readonly lastAt: number;
  /** By `modelKey`. */
  readonly sums: Readonly<Record<string, Figures>>;
}

/** Whether a stretch's row has its sums. */
export function hasSums(stretch: StretchStart): stretch is Stretch {
  return "sums" in stretch;
}

/** Whether a charge is part of no operation's stretch, and is one by itself. */
export function standsAlone({ runId, source }: NewUsageRow): boolean {
  return runId === undefined || source === "application";
}

/** Whether an operation's next charge goes on with its stretch. After a clock is set back it does not, so times keep their order. */
export function continues({ lastAt }: Pick<Stretch, "lastAt">, { timestamp }: NewUsageRow): boolean {
  return timestamp >= lastAt && Math.floor(timestamp / STRETCH_MS) === Math.floor(lastAt / STRETCH_MS);
}

/** A stretch of one charge. */
export function beginStretch(row: UsageRow, actor: string | undefined): Stretch {
  const { seq, timestamp: at } = row;
  return extendStretch({ firstSeq: seq, firstAt: at, actor, lastSeq: seq, lastAt: at, sums: {} }, row);
}

/** The stretch with one more charge. */
export function extendStretch({ firstSeq, firstAt, actor, sums }: Stretch, row: UsageRow): Stretch {
  const model = modelKey(row);
  const sum = addFigures(figuresOf(row), sums[model]);
  return {
    firstSeq,
    firstAt,
    actor,
    lastSeq: row.seq,
    lastAt: row.timestamp,
    sums: { ...sums, [model]: sum },
  };
}

/** The row of a stretch: with its sums, or with only its start while turns may add to it. */
export function stretchRow(value: Stretch | StretchStart): SetWrite {
  const { namespace, key } = indexRow(`${SPEND_PREFIX}${timeKey(value.firstAt)}/${value.firstSeq}`);
  return { type: "set", namespace, key, value: frozen(value) };
}

/** Whether a write adds a charge of the application's to the ledger. */
export function isOwnCharge(write: Write): write is Extract<Write, { readonly type: "usage" }> {
  return write.type === "usage" && write.row.source === "application" && Number.isFinite(write.row.timestamp);
}

/** An application's commit, with a row for each charge of its own in it. The runtime writes its rows itself. */
export function withSpendRows(writes: readonly Write[], lastSeq: number): readonly Write[] {
  const rows = writes.flatMap((write, index) =>
    isOwnCharge(write) ? stretchRow(beginStretch({ ...write.row, seq: lastSeq + 1 + index }, undefined)) : [],
  );
  return writes.concat(rows);
}

/** Says which of some stretches each charge belongs to, as it is shown the ledger in order. */
export class StretchFinder {
  readonly #ahead: Map<number, StretchStart>;
  /** The stretches that have begun and may go on, by operation. */
  readonly #begun = new Map<
    string | undefined,
    { readonly stretch: StretchStart; readonly lastAt: number }
  >();

  constructor(stretches: readonly StretchStart[]) {
    this.#ahead = new Map(stretches.map((stretch) => [stretch.firstSeq, stretch]));
  }

  /** No later charge belongs to any of them. */
  get isDone(): boolean {
    return this.#ahead.size + this.#begun.size === 0;
  }

  stretchOf(row: UsageRow): StretchStart | undefined {
    const starting = this.#ahead.get(row.seq);
    this.#ahead.delete(row.seq);
    if (standsAlone(row)) return starting;
    const begun = this.#begun.get(row.runId);
    const stretch = starting ?? (begun && continues(begun, row) ? begun.stretch : undefined);
    if (!stretch || (hasSums(stretch) && row.seq >= stretch.lastSeq)) this.#begun.delete(row.runId);
    else this.#begun.set(row.runId, { stretch, lastAt: row.timestamp });
    return stretch;
  }
}

/** The model that a charge names, as `provider/id`, or "" for none. */
export function modelKey({ model }: NewUsageRow): string {
  return model ? `${model.provider}/${model.modelId}` : "";
}

/** A ledger that was imported, or written by hand, may lack any figure. */
export function figuresOf(row: Pick<NewUsageRow, "usage" | "unpricedTokens">): Figures {
  const { input, output, cacheRead, cacheWrite, totalTokens, cost }: Partial<Usage> = row.usage ?? {};
  const costs = [cost?.input, cost?.output, cost?.cacheRead, cost?.cacheWrite, cost?.total];
  return [input, output, cacheRead, cacheWrite, totalTokens, ...costs, unpricedIn(row)].map((figure) =>
    Number.isFinite(figure) ? (figure as number) : 0,
  );
}

/** The sum of two lists of figures. */
export function addFigures(figures: Figures, before: Figures | undefined): Figures {
  return before ? figures.map((figure, index) => figure + (before[index] ?? 0)) : figures;
}

/** The tokens and the cost in all, and the tokens that this cost leaves out. */
export function totalsOf(
  figures: Figures,
): readonly [tokens: number, costUsd: number, unpricedTokens: number] {
  return [figures[4] ?? 0, figures[9] ?? 0, figures[10] ?? 0];
}

/** The `Usage` among some figures. */
export function usageOf(figures: Figures): Usage {
  const partsFrom = (start: number) => {
    const [input = 0, output = 0, cacheRead = 0, cacheWrite = 0] = figures.slice(start);
    return { input, output, cacheRead, cacheWrite };
  };
  const [totalTokens, total] = totalsOf(figures);
  return { ...partsFrom(0), totalTokens, cost: { ...partsFrom(5), total } };
}
