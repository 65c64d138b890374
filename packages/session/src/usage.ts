import { InvalidInput } from "./errors.ts";
import { deepFreeze, type JsonValue } from "./json.ts";
import type { Usage } from "./messages.ts";
import type { ModelIdentity } from "./reserved.ts";

/** A usage row before its commit gives it a `seq`. */
export interface NewUsageRow {
  readonly id: string;
  readonly timestamp: number;
  readonly lane: string;
  /** The operation that spent it, if there was one. */
  readonly runId?: string;
  readonly source: "assistant" | "summary" | "tool" | "application";
  /** The model that was asked, for a response or a summary. Format 1 did not store it. */
  readonly model?: ModelIdentity;
  /** The response or tool result that it paid for. */
  readonly entryId?: string;
  readonly usage: Usage;
  /** 0 if the model is known to be free. Tokens that have no cost are otherwise taken to have no price. */
  readonly unpricedTokens?: number;
  readonly details?: JsonValue;
}

/** One row of a session's append-only usage ledger. */
export type UsageRow = NewUsageRow & { readonly seq: number };

/** Usage of which any figure may be left out. */
export type PartialUsage = Partial<Omit<Usage, "cost">> & { cost?: Partial<Usage["cost"]> };

/** Fills in missing figures. A figure that is not a positive finite number counts as zero. */
export function completeUsage(usage: PartialUsage | undefined): Usage {
  const tokens = parts(usage);
  const cost = parts(usage?.cost);
  return usageFrom(
    tokens,
    figure(usage?.totalTokens) || sum(tokens),
    cost,
    figure(usage?.cost?.total) || sum(cost),
  );
}

/**
 * As `completeUsage`, for spend that the application reports. A figure that counted as zero would slip past a cap.
 * @throws InvalidInput if a figure is not a number from 0 up, or would not be counted under its name.
 */
export function checkUsage(usage: PartialUsage): Usage {
  checkFigures(usage, "usage", ZERO_USAGE);
  return completeUsage(usage);
}

function checkFigures(given: unknown, what: string, shape: object): void {
  const fields = Object.entries(given ?? {});
  const known = fields.filter(([name]) => Object.hasOwn(shape, name));
  // Providers add figures of their own, which break the known ones down. A cost under another name is no such figure.
  const unknown = fields.filter((field) => !known.includes(field));
  const lost = unknown.some(([name]) => known.length === 0 || /cost|usd|price/i.test(name));
  if (typeof given !== "object" || given === null || lost)
    throw new InvalidInput(
      `${what} has a figure that would not be counted. Pass an object of ${Object.keys(shape).join(", ")}.`,
    );
  for (const [name, value] of known) {
    if (value === undefined) continue;
    if (name === "cost") checkFigures(value, `${what}.cost`, ZERO_USAGE.cost);
    else if (!(Number.isFinite(value) && value >= 0))
      throw new InvalidInput(`${what}.${name} is ${String(value)}. Pass a number from 0 up.`);
  }
}

/** How many tokens a cost leaves out. Where that is not recorded, as in format 1, a cost of 0 leaves out all. */
export function unpricedIn(spent: {
  readonly usage: PartialUsage | undefined;
  readonly unpricedTokens?: number | undefined;
}): number {
  const { usage, unpricedTokens } = spent;
  return figure(unpricedTokens ?? (usage?.cost?.total ? 0 : usage?.totalTokens));
}

/** No tokens and no cost. */
export const ZERO_USAGE: Usage = deepFreeze(completeUsage(undefined));

/** The sum of two usages. */
export function addUsage(a: Usage, b: Usage): Usage {
  return usageFrom(
    addParts(a, b),
    a.totalTokens + b.totalTokens,
    addParts(a.cost, b.cost),
    a.cost.total + b.cost.total,
  );
}

type Parts = Pick<Usage, "input" | "output" | "cacheRead" | "cacheWrite">;

/** Spelt out, since V8 is slow to add a field after a spread. */
function usageFrom(tokens: Parts, totalTokens: number, cost: Parts, total: number): Usage {
  const { input, output, cacheRead, cacheWrite } = cost;
  return {
    input: tokens.input,
    output: tokens.output,
    cacheRead: tokens.cacheRead,
    cacheWrite: tokens.cacheWrite,
    totalTokens,
    cost: { input, output, cacheRead, cacheWrite, total },
  };
}

function figure(value: number | undefined): number {
  return value !== undefined && Number.isFinite(value) && value > 0 ? value : 0;
}

function parts(from: Partial<Parts> | undefined): Parts {
  return {
    input: figure(from?.input),
    output: figure(from?.output),
    cacheRead: figure(from?.cacheRead),
    cacheWrite: figure(from?.cacheWrite),
  };
}

function addParts(a: Parts, b: Parts): Parts {
  return {
    input: a.input + b.input,
    output: a.output + b.output,
    cacheRead: a.cacheRead + b.cacheRead,
    cacheWrite: a.cacheWrite + b.cacheWrite,
  };
}

function sum({ input, output, cacheRead, cacheWrite }: Parts): number {
  return input + output + cacheRead + cacheWrite;
}
