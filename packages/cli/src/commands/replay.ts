import { Console } from "node:console";
import { readFile } from "node:fs/promises";
import type { Command } from "commander";
import type { JsonValue, Schema, Session } from "keelson";
import { viewSession } from "keelson/read";
import { loadAgentFile } from "../agent/agent-file.ts";
import { loadAgent, withServers } from "../agent/load-agent.ts";
import { CommandError, EXIT } from "../errors.ts";
import { parseJson } from "../input.ts";
import { jsonOption, onlyOne, repeated } from "../options.ts";
import { note, print, printJson } from "../output.ts";
import { addLaunchOptions, type LaunchFlags } from "../run/launch.ts";
import { omittedFlags, readLaunch } from "../run/launch-record.ts";
import { requiredSession } from "../sessions.ts";
import { withStore } from "../store.ts";

interface ReplayFlags extends LaunchFlags {
  readonly run?: string;
  readonly live?: boolean;
  readonly runTool?: readonly string[];
  readonly signal?: readonly string[];
  readonly outputSchema?: string;
}

/** Adds `keelson replay`. */
export function addReplay(program: Command): void {
  const command = program
    .command("replay")
    .description("play a stored run again in memory, and say where it first differs")
    .argument("[session]", "the same as --session");
  addLaunchOptions(command, "the session")
    .option("--run <id>", "the run (default: the last one on main)", onlyOne)
    .option("--live", "ask the model, in place of giving the recorded responses")
    .option(
      "--run-tool <name>",
      "really run this tool, in place of giving its results (repeatable)",
      repeated,
    )
    .option(
      "--signal <name=json>",
      "a signal that such a tool waits for; NAME= times out (repeatable)",
      repeated,
    )
    .option("--output-schema <file>", "the JSON Schema that the run's answer had to match", onlyOne)
    .addOption(jsonOption("print the report as JSON"))
    .action(async (argument: string | undefined, flags: ReplayFlags) => {
      const id = requiredSession(argument, flags);
      if (!flags.live && (flags.model || flags.fallback || flags.baseUrl))
        throw new CommandError(
          "Only a live replay asks a model. Add --live, or leave the model's options out.",
        );
      // What an agent logs would break the report.
      globalThis.console = new Console(process.stderr);
      const report = await withStore(flags.store, { create: false }, (repo) =>
        viewSession(repo, id, (session) => replay(session, flags)),
      );
      if (flags.json) printJson(report);
      else print(report.summary);
      if (report.difference) process.exitCode = EXIT.failed;
    });
}

async function replay(session: Session, flags: ReplayFlags) {
  const { run: runId, live, runTool: runTools, outputSchema } = flags;
  const signals = Object.fromEntries(flags.signal?.map(parseSignal) ?? []);
  const output = outputSchema && (parseJson(await readFile(outputSchema, "utf8"), outputSchema) as Schema);
  const omitted = omittedFlags(await readLaunch(session), flags).filter((flag) =>
    /^--(?:agent|mcp)/.test(flag),
  );
  if (omitted.length > 0)
    note(`This session last ran with ${omitted.join(" and ")}, which this replay is without.`, "yellow");
  // Recorded responses need no model, and so no key.
  const { options: agent, close } = live
    ? await loadAgent(flags)
    : await withServers(flags.agent ? await loadAgentFile(flags.agent) : {}, flags);
  try {
    // No other command pays for loading the test tools.
    const { replayRun } = await import("keelson/testing");
    return await replayRun({ session, runId, agent, live, runTools, signals, output: output || undefined });
  } finally {
    await close();
  }
}

function parseSignal(text: string): [string, JsonValue | undefined] {
  const [, name, json] = /^([^=]+)=(.*)$/s.exec(text) ?? [];
  if (!name) throw new CommandError(`--signal takes NAME=JSON, not "${text}". Write it like paid=true.`);
  return [name, json ? parseJson(json, `The value of the signal ${name}`) : undefined];
}
