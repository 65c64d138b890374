import type { Command } from "commander";
import { errorMessage } from "keelson";
import { loadAgent } from "../agent/load-agent.ts";
import { openCluster } from "../cluster.ts";
import { CommandError } from "../errors.ts";
import { type AgentFlags, addAgentOptions, storeOption, wholeNumber } from "../options.ts";
import { note } from "../output.ts";
import { stopRequested } from "../signals.ts";
import { parseStore } from "../store.ts";
import { oneLine } from "../text.ts";

interface WorkerFlags extends AgentFlags {
  readonly store: string;
  readonly concurrency: number;
}

/** `keelson worker`. */
export function addWorker(program: Command): void {
  const command = program
    .command("worker")
    .description("run the sessions of a PostgreSQL store, beside any other workers")
    .addOption(storeOption())
    .option("--concurrency <number>", "how many sessions it holds at once", wholeNumber(1), 100);
  addAgentOptions(command).action(work);
}

async function work(flags: WorkerFlags): Promise<void> {
  if (parseStore(flags.store).kind !== "postgres") {
    throw new CommandError(
      "Workers share a PostgreSQL store. Pass --store postgres://…, or use serve on one machine.",
    );
  }
  const agent = await loadAgent(flags);
  try {
    const stopped = stopRequested();
    const cluster = await openCluster(flags.store, {
      agent: () => agent.options,
      concurrency: flags.concurrency,
      onError: (error, sessionId) =>
        note(
          oneLine(
            `keelson: ${sessionId === undefined ? "" : `session ${sessionId}: `}${errorMessage(error)}`,
          ),
        ),
    });
    note(`The worker is ready, for up to ${flags.concurrency} sessions at once. Ctrl-C stops it.`);
    await stopped;
    note("Letting running tools finish. Ctrl-C again stops at once.");
    await cluster.close();
  } finally {
    await agent.close();
  }
}
