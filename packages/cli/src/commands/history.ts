import type { Command as Program } from "commander";
import { type CommandOf, messageText, newId, type Repo } from "keelson";
import { approvalsOf, readSetAside, viewSession } from "keelson/read";
import type { SessionRef } from "../command-line.ts";
import { jsonOption, onlyOne } from "../options.ts";
import { note, printJson } from "../output.ts";
import { give, mayBeWorker, type Recipient, withRecipient, workerBehind } from "../recipient.ts";
import { follow, reportOutcome } from "../run/follow.ts";
import { addLaunchOptions, forceOption, type LaunchFlags, launch, stepOption } from "../run/launch.ts";
import { readLaunch, resumeAdvice } from "../run/launch-record.ts";
import { lanesNow, requiredSession } from "../sessions.ts";
import { withStore } from "../store.ts";
import { oneLine } from "../text.ts";
import { plainScreen } from "../view/screen.ts";
import { beginDue } from "../work.ts";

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

  add("continue", "ask the model again, with no new prompt, or release a session that is set aside")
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
  if (command.kind === "continue") {
    const read = (repo: Repo) => viewSession(repo, flags.session, readSetAside);
    if (await withStore(flags.store, { create: false }, read)) return release(command, flags);
  }
  try {
    await launch(command.kind, flags, (launched) => follow(launched, () => give(launched.harness, command)));
  } catch (error) {
    // Only this process can be stepped.
    if (flags.step || !mayBeWorker(error, flags.store)) throw error;
    await withStore(flags.store, { create: false }, async (repo) =>
      startAtWorker(await workerBehind(error, repo, flags), command, flags),
    );
  }
}

/** Releases a session that is set aside. Its run goes on here only if the flags name an agent. */
async function release(command: CommandOf<"continue">, flags: LaunchFlags & SessionRef): Promise<void> {
  const { store, session: sessionId } = flags;
  let resumes = false;
  await withStore(store, { create: false }, (repo) =>
    withRecipient(repo, flags, async (recipient) => {
      const { operationId } = await recipient.give({ ...command, operationId: newId() });
      const isOpen = (await recipient.read(lanesNow)).some(({ operation }) => operation);
      resumes = isOpen && !recipient.isWorker && Boolean(flags.agent ?? flags.model);
      if (flags.json) return printJson({ type: "released", sessionId, operationId });
      note(oneLine(`Released session ${sessionId}, which was set aside.`));
      if (resumes) return;
      const byHand = isOpen ? ` ${resumeAdvice(flags, await recipient.read(readLaunch))}` : "";
      note(`A host on this store takes it up by itself.${byHand}`);
    }),
  );
  if (resumes)
    await launch("resume", flags, (launched) => follow(launched, () => beginDue(launched.harness)));
}

async function startAtWorker(worker: Recipient, command: Starting, flags: LaunchFlags & SessionRef) {
  // With an id, a worker that takes over from one that died does not start it again.
  const { lane, operationId, kind } = await worker.give({ ...command, operationId: newId() });
  if (flags.json) printJson({ type: "session", sessionId: flags.session });
  note("A worker holds this session, and does this with its own agent and model.", "yellow");
  const result = await worker.finish(lane, operationId);
  const screen = plainScreen();
  if (result?.finalMessage && !flags.json) screen.text(messageText(result.finalMessage));
  if (result) return reportOutcome(result, [], flags, screen);
  const waits = (await worker.read(lanesNow)).find(({ name }) => name === lane)?.waits ?? [];
  const approvals = approvalsOf([{ waits }]);
  const why =
    approvals.length > 0
      ? ({ reason: "approval", approvals } as const)
      : ({ reason: "waiting", waits } as const);
  reportOutcome({ kind: "suspended", runId: operationId, operation: kind, ...why }, waits, flags, screen);
}
