import type { Command } from "commander";
import { type AgentOptions, NothingToAbort, type OperationResult, readResult, type Session } from "keelson";
import { NO_AGENT } from "keelson/hosting";
import { readSetAside } from "keelson/read";
import { loadAgentFile } from "../agent/agent-file.ts";
import { choosePort } from "../agent/model.ts";
import { CommandError } from "../errors.ts";
import { jsonOption, onlyOne, sessionOption, storeOption } from "../options.ts";
import { print, printJson } from "../output.ts";
import { type Recipient, withRecipient } from "../recipient.ts";
import { lanesNow, namedSession, onlyPending } from "../sessions.ts";
import { withStore } from "../store.ts";
import { oneLine } from "../text.ts";
import { describeContent } from "../view/describe.ts";

interface AbortFlags {
  readonly store: string;
  readonly session?: string;
  readonly lane?: string;
  readonly agent?: string;
  readonly json?: boolean;
}

/** Adds `keelson abort`. */
export function addAbort(program: Command): void {
  program
    .command("abort")
    .description("end an unfinished run, so that its session can take the next prompt")
    .argument("[session]", "the same as --session")
    .addOption(storeOption())
    .addOption(sessionOption("the session (default: the only unfinished one)"))
    .option("--lane <name>", "only this lane's run (default: all)", onlyOne)
    .option("--agent <file>", "needed only to cancel a deferred request at its provider", onlyOne)
    .addOption(jsonOption())
    .action(async (argument: string | undefined, flags: AbortFlags) => {
      const agent = flags.agent ? await modelsOf(flags.agent) : undefined;
      await withStore(flags.store, { create: false }, async (repo) => {
        const ref = {
          store: flags.store,
          session: namedSession(argument, flags) ?? (await onlyPending(repo, "abort")),
        };
        await withRecipient(repo, ref, (recipient) => abort(recipient, ref.session, flags), agent);
      });
    });
}

/** All that a cancellation needs of an agent. A deferred request may be a fallback's, and need the agent's headers. */
async function modelsOf(file: string): Promise<AgentOptions> {
  const agent = await loadAgentFile(file);
  const { model = NO_AGENT.model, fallback, streamOptions } = agent;
  return { model, fallback, streamOptions, models: (await choosePort(agent, file)).models };
}

async function abort(recipient: Recipient, sessionId: string, flags: AbortFlags): Promise<void> {
  const released = (await recipient.read(readSetAside)) && true;
  const results = await (released ? abortSetAside : abortRuns)(recipient, flags.lane);
  if (flags.json) return printJson({ sessionId, results, released });
  if (released) print(oneLine(`Released session ${sessionId}, which was set aside.`));
  for (const { operation, lane, drained } of results) {
    print(oneLine(`Aborted the ${operation} of session ${sessionId}, lane ${lane}.`));
    for (const { message } of [...(drained?.steer ?? []), ...(drained?.followUp ?? [])]) {
      print(`  not sent: ${oneLine(describeContent(message))}`);
    }
  }
}

async function abortRuns(recipient: Recipient, only: string | undefined): Promise<OperationResult[]> {
  const results: OperationResult[] = [];
  for (const { lane, operationId } of await recipient.read((session) => chooseRuns(session, only))) {
    await recipient.give({ kind: "abort", lane, operationId });
    // An aborted operation waits for nobody, so it has a result.
    results.push((await recipient.finish(lane, operationId)) as OperationResult);
  }
  return results;
}

/** One command ends all the runs, so the session is not released while one of them is still open. */
async function abortSetAside(recipient: Recipient, only: string | undefined): Promise<OperationResult[]> {
  const runs = await recipient.read((session) => findRuns(session, only));
  await recipient.give({ kind: "abort", lane: only }).catch((error: unknown) => {
    if (!(error instanceof NothingToAbort)) throw error;
  });
  const results = await recipient.read((session) =>
    Promise.all(runs.map(({ operationId }) => readResult(session, operationId))),
  );
  return results.filter((result) => result !== undefined);
}

async function findRuns(session: Session, only: string | undefined) {
  // A subagent's run ends with its parent's.
  return (await lanesNow(session)).flatMap(({ name: lane, operation }) =>
    operation && (only === undefined ? !operation.meta.parent : lane === only)
      ? { lane, operationId: operation.meta.id }
      : [],
  );
}

async function chooseRuns(session: Session, only: string | undefined) {
  const chosen = await findRuns(session, only);
  if (chosen.length > 0) return chosen;
  const where = only === undefined ? "" : ` on lane "${only}"`;
  throw new CommandError(
    `Session "${session.id}" has no unfinished run${where}, so there is nothing to abort.`,
  );
}
