// The chart, its legend and both tables are drawn from these, so that they cannot disagree.
import type { Spend } from "keelson";
import { costOf, counted, spelled } from "../format.ts";
import type { Period } from "./period.tsx";

/** As many as everyone can tell apart by their colours. */
const COLOURS = 5;

export type Split = "model" | "actor";
export type Measure = "costUsd" | "totalTokens";

/** Some spend. `unpricedTokens` are those among its tokens that its cost leaves out. */
export type Amount = Readonly<Record<Measure | "unpricedTokens", number>>;

/** What one model or actor spent, or several together. */
export interface Share {
  readonly label: string;
  /** The model or the actor, if it is one. */
  readonly key: string | undefined;
  /** How many it stands for. */
  readonly count: number;
  readonly total: Amount;
  /** One for each day or hour of the period. */
  readonly amounts: readonly Amount[];
}

const NOTHING: Amount = { costUsd: 0, totalTokens: 0, unpricedTokens: 0 };

/** The shares of an answer, dearest first. */
export function sharesOf({ groups, others }: Spend, split: Split, { starts }: Period): Share[] {
  const read = ({ usage, unpricedTokens = 0, series = [] }: Omit<Spend["groups"][number], "key">) => {
    const byStart = new Map(series.map((point) => [Date.parse(point.key ?? ""), point]));
    return {
      total: { costUsd: usage.cost.total, totalTokens: usage.totalTokens, unpricedTokens },
      amounts: starts.map((start) => ({ ...NOTHING, ...byStart.get(start) })),
    };
  };
  const shares = groups.map(({ key, ...group }): Share => {
    const label = key === null ? `(no ${split})` : spelled(key);
    return { label, key: key ?? undefined, count: 1, ...read(group) };
  });
  if (!others) return shares;
  return [
    ...shares,
    { label: othersLabel(others.count, split), key: undefined, count: others.count, ...read(others) },
  ];
}

/** A share in the chart. */
export interface Layer extends Share {
  readonly colour: number | "others";
}

/** The shares that are largest by `measure`, each with a colour, and then all the others as one. */
export function layersOf(shares: readonly Share[], split: Split, measure: Measure): Layer[] {
  const largest = shares
    .filter(({ count }) => count === 1)
    .sort((a, b) => b.total[measure] - a.total[measure])
    .slice(0, COLOURS);
  // They keep the order of the table, so that most keep their colour under another measure.
  const layers = shares
    .filter((share) => largest.includes(share))
    .map((share, colour) => ({ ...share, colour }));
  const rest = shares.filter((share) => !largest.includes(share));
  if (rest.length === 0) return layers;
  const others = merge(rest);
  return [...layers, { ...others, label: othersLabel(others.count, split), colour: "others" }];
}

/** Some shares as one. */
export function merge(shares: readonly Share[]): Share {
  return {
    label: "Total",
    key: undefined,
    count: shares.reduce((count, share) => count + share.count, 0),
    total: sum(shares.map(({ total }) => total)),
    amounts: (shares[0]?.amounts ?? []).map((_, at) => sum(shares.map((share) => amountAt(share, at)))),
  };
}

/** What a share has in one day or hour, or else in the whole period. */
export function amountAt(share: Share, at: number | undefined): Amount {
  return at === undefined ? share.total : (share.amounts[at] ?? NOTHING);
}

function sum(amounts: readonly Amount[]): Amount {
  const of = (figure: keyof Amount) => amounts.reduce((total, amount) => total + amount[figure], 0);
  return { costUsd: of("costUsd"), totalTokens: of("totalTokens"), unpricedTokens: of("unpricedTokens") };
}

function othersLabel(count: number, split: Split): string {
  return counted(count, `other ${split}`);
}

/** An amount by one measure. */
export function figure(amount: Amount, measure: Measure): string {
  return measure === "totalTokens" ? amount.totalTokens.toLocaleString() : costOf(amount);
}
