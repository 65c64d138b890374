import type { Command } from "commander";
import { type AgentOptions, NothingToAbort, type OperationResult, readResult, type Session } from "keelson";
import { laneHead } from "keelson/core";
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
import { lanesWithMessages } from "../work.ts";

interface AbortFlags {
  readonly store: string;
  readonly session?: string;
  readonly lane?: string;
  readonly agent?: string;
  readonly keepBackground?: boolean;
  readonly json?: boolean;
}

interface Run {
  readonly lane: string;
  readonly operationId: string;
  /** The lane whose abort ends it: its own, or for a background subagent its parent's. */
  readonly abortedBy: string;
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
    .option("--keep-background", "let subagents that work in the background go on")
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
  const runs = await recipient.read((session) => findRuns(session, flags));
  const results = await (released ? abortSetAside : abortRuns)(recipient, runs, flags);
  if (!released && results.length === 0) {
    const where = flags.lane === undefined ? "" : ` on lane "${flags.lane}"`;
    throw new CommandError(
      `Session "${sessionId}" has no unfinished run${where}, so there is nothing to abort.`,
    );
  }
  if (flags.json) return printJson({ sessionId, results, released });
  if (released) print(oneLine(`Released session ${sessionId}, which was set aside.`));
  for (const { operation, lane, drained } of results) {
    print(oneLine(`Aborted the ${operation} of session ${sessionId}, lane ${lane}.`));
    for (const { message } of [...(drained?.steer ?? []), ...(drained?.followUp ?? [])]) {
      print(`  not sent: ${oneLine(describeContent(message))}`);
    }
  }
}

async function abortRuns(recipient: Recipient, runs: readonly Run[], { keepBackground }: AbortFlags) {
  // An idle lane is told too, since that is how its background subagents are stopped.
  for (const lane of new Set(runs.map(({ abortedBy }) => abortedBy))) {
    const operationId = runs.find((run) => run.lane === lane)?.operationId;
    await recipient.give({ kind: "abort", lane, operationId, keepBackground });
  }
  const results: OperationResult[] = [];
  // An aborted operation waits for nobody, so it has a result.
  for (const { lane, operationId } of runs)
    results.push((await recipient.finish(lane, operationId)) as OperationResult);
  return results;
}

/** One command ends all the runs, so the session is not released while one of them is still open. */
async function abortSetAside(
  recipient: Recipient,
  runs: readonly Run[],
  { lane, keepBackground }: AbortFlags,
) {
  await recipient.give({ kind: "abort", lane, keepBackground }).catch((error: unknown) => {
    if (!(error instanceof NothingToAbort)) throw error;
  });
  const results = await recipient.read((session) =>
    Promise.all(runs.map(({ operationId }) => readResult(session, operationId))),
  );
  return results.filter((result) => result !== undefined);
}

/** The runs that the command ends, with retries that have yet to begin. That of a subagent in the foreground ends as a part of its parent's. */
async function findRuns(session: Session, { lane: only, keepBackground }: AbortFlags): Promise<Run[]> {
  const runs = (await lanesNow(session)).flatMap(({ name: lane, operation }) => {
    if (!operation) return [];
    const { id: operationId, parent, background } = operation.meta;
    if (lane === only) return { lane, operationId, abortedBy: lane };
    const abortedBy = background?.lane ?? lane;
    const isSpared = parent || (background && keepBackground) || (only ?? abortedBy) !== abortedBy;
    return isSpared ? [] : { lane, operationId, abortedBy };
  });
  for (const lane of only === undefined ? await lanesWithMessages(session) : [only]) {
    const retryId = (await session.getValue(laneHead(lane)))?.rerunId;
    if (retryId) runs.push({ lane, operationId: retryId, abortedBy: lane });
  }
  return runs;
}
