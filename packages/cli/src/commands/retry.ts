import type { Command } from "commander";
import type { CommandOf, Repo, Retried } from "keelson";
import { retryFailed } from "keelson/hosting";
import { withProgress } from "../data/progress.ts";
import { CommandError, EXIT } from "../errors.ts";
import { note, print, printJson } from "../output.ts";
import { withRecipient } from "../recipient.ts";
import { type ScopeFlags, scopeCommand, scopeOf } from "../scope.ts";
import { stopRequested } from "../signals.ts";
import { withStore } from "../store.ts";
import { oneLine } from "../text.ts";
import { count } from "../view/describe.ts";

/** Ctrl-C takes effect between two pages, so that all that was done is reported. */
const PAGE = 100;

interface RetryFlags extends ScopeFlags {
  readonly all?: boolean;
  readonly dryRun?: boolean;
}

/** Adds `keelson retry`. */
export function addRetry(program: Command): void {
  scopeCommand(program, "retry", "have a host try again each failed run that is still the last of its lane")
    .option("--all", "however long ago they failed, in place of --since")
    .option("--dry-run", "only say which it would retry")
    .action(async (flags: RetryFlags) => {
      // A retry can send mail or move money, which a question from last year should not do by accident.
      if (flags.since === undefined && !flags.all)
        throw new CommandError("Say how far back to go, as in --since 1d, or pass --all.");
      const done = await withStore(flags.store, { create: false }, (repo) => retryAll(repo, flags));
      if (flags.json) printJson(done);
      else report(done, flags);
      if (process.exitCode) note("Stopped. The same command goes on with the rest.");
      else if (done.refused.length > 0) process.exitCode = EXIT.failed;
    });
}

function retryAll(repo: Repo, flags: RetryFlags): Promise<Retried> {
  let isStopped = false;
  void stopRequested().then((exitCode) => {
    isStopped = true;
    process.exitCode = exitCode;
  });
  const give = async (session: string, command: CommandOf<"continue">) => {
    if (flags.dryRun) return;
    await withRecipient(
      repo,
      { ...flags, session },
      async (recipient) => void (await recipient.give(command)),
    );
  };

  return withProgress("Retrying", async (progress) => {
    const pages: Retried[] = [];
    do {
      const query = { ...scopeOf(flags), limit: PAGE, cursor: pages.at(-1)?.cursor };
      pages.push(await retryFailed(repo, query, give));
      progress(`${count(pages.length * PAGE, "failed run")} seen`);
    } while (pages.at(-1)?.cursor && !isStopped);
    return {
      retried: pages.flatMap(({ retried }) => retried),
      skipped: pages.reduce((sum, { skipped }) => sum + skipped, 0),
      refused: pages.flatMap(({ refused }) => refused),
    };
  });
}

function report({ retried, skipped, refused }: Retried, { dryRun }: RetryFlags): void {
  for (const { sessionId, runId } of retried) print(oneLine(`${sessionId}  ${runId}`));
  for (const { sessionId, error } of refused) note(oneLine(`Not ${sessionId}: ${error.message}`), "red");
  const rest =
    skipped > 0 ? ` Skipped ${count(skipped, "run")}, of lanes that have gone on or of subagents.` : "";
  note(`${dryRun ? "Would retry" : "Queued a retry of"} ${count(retried.length, "run")}.${rest}`);
  if (retried.length > 0 && !dryRun)
    note("A host on this store takes them up by itself. Without one, resume runs them, a session at a time.");
}
