import { type Command, InvalidArgumentError, Option } from "commander";
import { DEFAULT_STORE } from "./store.ts";

/** The flags that say which agent to run. */
export interface AgentFlags {
  readonly agent?: string;
  readonly model?: string;
  readonly fallback?: readonly string[];
  readonly baseUrl?: string;
  readonly mcp?: readonly string[];
  /** No flag sets this. The command asks no model anything, so it needs no key. */
  readonly sendsNothing?: boolean;
}

/** `--store STORE`. Pass its value to `openStore` or `withStore`. */
export function storeOption(): Option {
  return new Option("--store <store>", "a SQLite file, jsonl:DIRECTORY, or a postgres:// URL")
    .env("KEELSON_STORE")
    .default(DEFAULT_STORE)
    .argParser(notBlank);
}

/** `--session ID`. */
export function sessionOption(description = "the session's id"): Option {
  return new Option("--session <id>", description).argParser(onlyOne);
}

/** `--json`. */
export function jsonOption(description = "print JSON"): Option {
  return new Option("--json", description);
}

/** Adds the options of `AgentFlags`. Pass their values to `loadAgent`. */
export function addAgentOptions(command: Command): Command {
  return command
    .option("--agent <file>", "a module whose default export is harness options", onlyOne)
    .option("--model <provider/id>", "the model, in place of the agent's", notBlank)
    .option("--fallback <provider/id>", "a model for when it is down or out of quota (repeatable)", repeated)
    .option("--base-url <url>", "an OpenAI-compatible server that has the model", notBlank)
    .option("--mcp <server>", "add an MCP server's tools: a command line or a URL (repeatable)", repeated);
}

/** Refuses what an unset shell variable leaves behind, which would otherwise pass for a missing option. */
export function notBlank(value: string): string {
  if (value.trim() === "") throw new InvalidArgumentError("It is empty.");
  return value;
}

/** For an option that makes a list. */
export function repeated(value: string, earlier: string[] = []): string[] {
  return [...earlier, notBlank(value)];
}

/** For an option that could be meant as a list, so that a second value does not silently replace the first. */
export function onlyOne(value: string, earlier: string | undefined): string {
  if (earlier !== undefined) throw new InvalidArgumentError("The option is given twice. Give it once.");
  return notBlank(value);
}

/** A parser for an option that takes a whole number within bounds. */
export function wholeNumber(min: number, max = Number.MAX_SAFE_INTEGER): (text: string) => number {
  const range = max === Number.MAX_SAFE_INTEGER ? `${min} or more` : `from ${min} to ${max}`;
  return (text) => {
    const number = /^\d+$/.test(text) ? Number(text) : Number.NaN;
    if (!(number >= min && number <= max)) throw new InvalidArgumentError(`Give a whole number, ${range}.`);
    return number;
  };
}
