import { type Command, Option } from "commander";
import { BACKGROUND_CONTEXT, type Pruned, type Repo, withAbortSignal } from "keelson";
import { counted, withProgress } from "../data/progress.ts";
import { duration } from "../input.ts";
import { jsonOption, onlyOne, storeOption } from "../options.ts";
import { note, print, printJson } from "../output.ts";
import { stopRequested } from "../signals.ts";
import { withStore } from "../store.ts";
import { oneLine } from "../text.ts";

interface Flags {
  readonly store: string;
  readonly idleFor: number;
  readonly prefix?: string;
  readonly dryRun?: boolean;
  readonly json?: boolean;
}

/** Adds `prune`. */
export function addPrune(program: Command): void {
  program
    .command("prune")
    .description("delete the sessions that have long been idle")
    .addOption(
      new Option("--idle-for <duration>", "with no activity for this long, as in 30d")
        .argParser(duration)
        .makeOptionMandatory(),
    )
    .option("--prefix <text>", "only the sessions whose id starts with this", onlyOne)
    .option("--dry-run", "list them, and delete nothing")
    .addOption(storeOption())
    .addOption(jsonOption())
    .action(runPrune);
}

interface Outcome extends Pruned {
  readonly stopped: boolean;
}

async function runPrune(flags: Flags): Promise<void> {
  const { store, idleFor, prefix, dryRun } = flags;
  const stop = new AbortController();
  void stopRequested().then((exitCode) => {
    process.exitCode = exitCode;
    stop.abort();
  });
  const deleted: string[] = [];
  const prune = (repo: Repo) =>
    withProgress("Pruning", (report) => {
      const onProgress = (id: string) => report(counted(deleted.push(id), "session"));
      const context = withAbortSignal(stop.signal, BACKGROUND_CONTEXT);
      return repo.prune({ idleForMs: idleFor, prefix, dryRun, onProgress }, context);
    });
  try {
    printOutcome({ ...(await withStore(store, { create: false }, prune)), stopped: false }, flags);
  } catch (error) {
    const wasAsked = stop.signal.aborted && error === stop.signal.reason;
    // Nothing else is left to say which sessions are gone.
    if (wasAsked || deleted.length > 0) printOutcome({ deleted, skipped: [], stopped: true }, flags);
    if (!wasAsked) throw error;
  }
}

function printOutcome(outcome: Outcome, { dryRun, json }: Flags): void {
  if (json) {
    printJson({ ...outcome, dryRun: dryRun === true });
    return;
  }
  const { deleted, skipped, stopped } = outcome;
  if (dryRun) for (const id of deleted) print(oneLine(id));
  note(`${dryRun ? "Would delete" : "Deleted"} ${counted(deleted.length, "session")}.`);
  if (skipped.length > 0) note(`Skipped ${counted(skipped.length, "session")} in use.`);
  if (stopped) note("Stopped before the end. Run it again to go on.");
}
