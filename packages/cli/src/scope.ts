import type { Command } from "commander";
import type { RunQuery } from "keelson";
import { pastTime } from "./input.ts";
import { jsonOption, onlyOne, storeOption } from "./options.ts";

type Scope = Pick<RunQuery, "since" | "until" | "actor" | "prefix">;

/** The flags of a command that looks across sessions. */
export interface ScopeFlags extends Scope {
  readonly store: string;
  readonly json?: boolean;
}

/** Adds a command that has the options of `ScopeFlags`. */
export function scopeCommand(program: Command, name: string, description: string): Command {
  return program
    .command(name)
    .description(description)
    .option("--since <time>", "from this time on: how long ago, as in 1d, or a date or a time", pastTime)
    .option("--until <time>", "up to this time", pastTime)
    .option("--actor <actor>", "only this actor's", onlyOne)
    .option("--prefix <text>", "only sessions whose id starts with this", onlyOne)
    .addOption(storeOption())
    .addOption(jsonOption());
}

/** The part of a query that the flags give. */
export function scopeOf({ since, until, actor, prefix }: ScopeFlags): Scope {
  return { since, until, actor, prefix };
}
