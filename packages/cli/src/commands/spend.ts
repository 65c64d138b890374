import { type Command, Option } from "commander";
import type { SpendQuery, Usage } from "keelson";
import { withProgress } from "../data/progress.ts";
import { atPaceOfOutput, printJson } from "../output.ts";
import { type ScopeFlags, scopeCommand, scopeOf } from "../scope.ts";
import { withStore } from "../store.ts";
import { startTable } from "../view/table.ts";

const GROUPINGS = ["day", "model", "actor", "session"] as const;

interface SpendFlags extends ScopeFlags {
  readonly by: NonNullable<SpendQuery["groupBy"]>;
}

/** Adds `keelson spend`. */
export function addSpend(program: Command): void {
  scopeCommand(program, "spend", "sum tokens and cost across sessions")
    .addOption(new Option("--by <what>", "what to sum by; days are UTC's").choices(GROUPINGS).default("day"))
    .action(async (flags: SpendFlags) => {
      const spend = await withStore(flags.store, { create: false }, (repo) =>
        withProgress("Summing", () => repo.spend({ ...scopeOf(flags), groupBy: flags.by })),
      );
      if (flags.json) return printJson(spend);
      const rows = spend.groups.map(({ key, usage }) => cellsOf(key ?? `(no ${flags.by})`, usage));
      rows.push(cellsOf("Total", spend.total));
      const title = flags.by === "day" ? "DAY (UTC)" : flags.by.toUpperCase();
      const printRow = startTable([title, "TOKENS", "COST"], rows);
      for await (const row of atPaceOfOutput(rows)) printRow(row);
    });
}

function cellsOf(name: string, { totalTokens, cost }: Usage): string[] {
  return [name, totalTokens.toLocaleString("en-US"), `$${cost.total.toFixed(4)}`];
}
