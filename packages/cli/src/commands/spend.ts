import { type Command, Option } from "commander";
import type { Spend, SpendQuery } from "keelson";
import { withProgress } from "../data/progress.ts";
import { wholeNumber } from "../options.ts";
import { atPaceOfOutput, printJson } from "../output.ts";
import { type ScopeFlags, scopeCommand, scopeOf } from "../scope.ts";
import { withStore } from "../store.ts";
import { startTable } from "../view/table.ts";

const PERIODS = ["day", "hour"];

interface SpendFlags extends ScopeFlags, Pick<SpendQuery, "per" | "top"> {
  readonly by?: SpendQuery["groupBy"];
}

/** Adds `keelson spend`. */
export function addSpend(program: Command): void {
  const groupings = [...PERIODS, "model", "actor", "session"];
  scopeCommand(program, "spend", "sum tokens and cost across sessions")
    .addOption(
      new Option("--by <what>", "what to sum by: day, or model with --per or --top").choices(groupings),
    )
    .addOption(new Option("--per <time>", "split each sum by UTC's days or hours").choices(PERIODS))
    .option("--top <count>", "only the dearest, and the others in one sum; 10 with --per", wholeNumber(1))
    .action(async (flags: SpendFlags) => {
      const { per, top, by = (per ?? top) ? "model" : "day" } = flags;
      const spend = await withStore(flags.store, { create: false }, (repo) =>
        withProgress("Summing", () => repo.spend({ ...scopeOf(flags), groupBy: by, per, top })),
      );
      if (flags.json) return printJson(spend);
      const rows = rowsOf(spend, by, per !== undefined);
      const titles = (per ? [by, per] : [by]).map(
        (name) => name.toUpperCase() + (PERIODS.includes(name) ? " (UTC)" : ""),
      );
      const printRow = startTable([...titles, "TOKENS", "COST"], rows);
      for await (const row of atPaceOfOutput(rows)) printRow(row);
    });
}

function rowsOf({ total, unpricedTokens, groups, others }: Spend, by: string, hasSeries: boolean) {
  const shares = groups.map((group) => ({ ...group, key: group.key ?? `(no ${by})` }));
  if (others) shares.push({ ...others, key: `(${others.count.toLocaleString("en-US")} more)` });
  shares.push({ key: "Total", usage: total, unpricedTokens });
  return shares.flatMap(({ key, usage, series, unpricedTokens }) =>
    series
      ? series.map((point) => [key, point.key ?? "", ...cellsOf(point)])
      : [
          [
            key,
            ...(hasSeries ? [""] : []),
            ...cellsOf({ totalTokens: usage.totalTokens, costUsd: usage.cost.total, unpricedTokens }),
          ],
        ],
  );
}

function cellsOf(sum: { totalTokens: number; costUsd: number; unpricedTokens?: number }): string[] {
  const { totalTokens, costUsd, unpricedTokens } = sum;
  const [tokens, dollars] = [totalTokens.toLocaleString("en-US"), `$${costUsd.toFixed(4)}`];
  if (!unpricedTokens) return [tokens, dollars];
  if (costUsd === 0) return [tokens, "no price"];
  return [tokens, `${dollars}, and ${unpricedTokens.toLocaleString("en-US")} tokens with no price`];
}
