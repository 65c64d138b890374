import { resolve } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { type Session, value } from "keelson";
import { goOnAdvice, type SessionRef } from "../command-line.ts";
import type { AgentFlags } from "../options.ts";

/**
 * The flags that a session last ran with, to tell a person what to repeat. Nothing is ever loaded from it, since a
 * store must not be able to run code. URLs and command lines can hold keys, so only their presence is kept.
 */
export interface LaunchRecord {
  readonly agent: string | null;
  readonly model: string | null;
  readonly fallback?: readonly string[];
  readonly baseUrl: boolean;
  readonly mcp: boolean;
}

const address = value<LaunchRecord>("keelson.cli.launch");

/** The record of a session that the command has run. */
export function readLaunch(session: Session): Promise<LaunchRecord | undefined> {
  return session.getValue(address);
}

/** Stores the flags, if they have changed. */
export async function recordLaunch(session: Session, flags: AgentFlags): Promise<void> {
  const record = {
    agent: flags.agent ? resolve(flags.agent) : null,
    model: flags.model ?? null,
    ...(flags.fallback && { fallback: flags.fallback }),
    baseUrl: Boolean(flags.baseUrl),
    mcp: Boolean(flags.mcp),
  };
  if (!isDeepStrictEqual(record, await readLaunch(session))) await session.setValue(address, record);
}

/** The recorded flags that are left out now, as they would be typed. */
export function omittedFlags(record: LaunchRecord | undefined, flags: AgentFlags): string[] {
  return [
    record?.agent && !flags.agent && `--agent ${record.agent}`,
    !flags.fallback && record?.fallback?.map((name) => `--fallback ${name}`).join(" "),
    record?.mcp && !flags.mcp && "--mcp",
    record?.baseUrl && !flags.baseUrl && "--base-url",
  ].filter((flag) => typeof flag === "string");
}

/** How to resume a session, for a command that was not given its agent. */
export function resumeAdvice({ store, session }: SessionRef, record: LaunchRecord | undefined): string {
  const { agent, model, fallback } = record ?? {};
  const flags = { store, session, agent: agent ?? undefined, model: model ?? undefined, fallback };
  return goOnAdvice("resume", flags, record ? omittedFlags(record, flags) : ["--agent"]);
}
