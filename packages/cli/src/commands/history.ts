import type { Command as Program } from "commander";
import { type CommandOf, MAIN_LANE, messageText, newId } from "keelson";
import { approvalsOf } from "keelson/read";
import type { SessionRef } from "../command-line.ts";
import { jsonOption, onlyOne } from "../options.ts";
import { note, printJson } from "../output.ts";
import { give, mayBeWorker, type Recipient, workerBehind } from "../recipient.ts";
import { follow, reportOutcome } from "../run/follow.ts";
import { addLaunchOptions, forceOption, type LaunchFlags, launch, stepOption } from "../run/launch.ts";
import { lanesNow, requiredSession } from "../sessions.ts";
import { withStore } from "../store.ts";
import { plainScreen } from "../view/screen.ts";

type Starting = CommandOf<"continue" | "compact">;

/** Adds `keelson continue` and `keelson compact`, which work on the history that a session has. */
export function addHistoryCommands(program: Program): void {
  const add = (name: string, description: string) =>
    addLaunchOptions(
      program.command(name).description(description).argument("[session]", "the same as --session"),
      "the session",
    )
      .addOption(jsonOption("print each event as a line of JSON"))
      .addOption(forceOption());

  add("continue", "ask the model again, with no new prompt")
    .option("--at <entry>", "go on from this entry, to regenerate the answer after it", onlyOne)
    .addOption(stepOption())
    .action((argument: string | undefined, flags: LaunchFlags & { at?: string }) =>
      start({ kind: "continue", at: flags.at }, argument, flags),
    );
  add("compact", "replace older history with a summary, in what the model sees")
    .option("--instructions <text>", "what the summary should keep", onlyOne)
    .action((argument: string | undefined, flags: LaunchFlags & { instructions?: string }) =>
      start({ kind: "compact", customInstructions: flags.instructions }, argument, flags),
    );
}

async function start(command: Starting, argument: string | undefined, given: LaunchFlags): Promise<void> {
  const flags = { ...given, session: requiredSession(argument, given) };
  try {
    await launch(command.kind, flags, (launched) =>
      follow(launched, [MAIN_LANE], () => give(launched.harness, command)),
    );
  } catch (error) {
    // Only this process can be stepped.
    if (flags.step || !mayBeWorker(error, flags.store)) throw error;
    await withStore(flags.store, { create: false }, async (repo) =>
      startAtWorker(await workerBehind(error, repo, flags), command, flags),
    );
  }
}

async function startAtWorker(worker: Recipient, command: Starting, flags: LaunchFlags & SessionRef) {
  // With an id, a worker that takes over from one that died does not start it again.
  const { lane, operationId, kind } = await worker.give({ ...command, operationId: newId() });
  if (flags.json) printJson({ type: "session", sessionId: flags.session });
  note("A worker holds this session, and does this with its own agent and model.", "yellow");
  const result = await worker.finish(lane, operationId);
  const approvals = result ? [] : approvalsOf(await worker.read(lanesNow));
  const screen = plainScreen();
  if (result?.finalMessage && !flags.json) screen.text(messageText(result.finalMessage));
  reportOutcome(
    result ?? { kind: "suspended", reason: "approval", runId: operationId, operation: kind, approvals },
    flags,
    screen,
  );
}
