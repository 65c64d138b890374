import type { Command } from "commander";
import { AgentHarness, type AgentOptions, type OperationResult, type Session, unwrap } from "keelson";
import { loadAgentFile } from "../agent/agent-file.ts";
import { NO_AGENT } from "../agent/no-agent.ts";
import { CommandError } from "../errors.ts";
import { jsonOption, onlyOne, sessionOption, storeOption } from "../options.ts";
import { print, printJson } from "../output.ts";
import { namedSession, onlyPending } from "../sessions.ts";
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
      const { model = NO_AGENT.model, models = NO_AGENT.models } = flags.agent
        ? await loadAgentFile(flags.agent)
        : {};
      await withStore(flags.store, { create: false }, async (repo) => {
        const session = await repo.open(namedSession(argument, flags) ?? (await onlyPending(repo, "abort")));
        const results = await abortLanes(session, { model, models }, flags.lane);
        if (flags.json) return printJson({ sessionId: session.id, results });
        for (const { operation, lane, drained } of results) {
          print(oneLine(`Aborted the ${operation} of session ${session.id}, lane ${lane}.`));
          for (const { message } of [...(drained?.steer ?? []), ...(drained?.followUp ?? [])]) {
            print(`  not sent: ${oneLine(describeContent(message))}`);
          }
        }
      });
    });
}

async function abortLanes(session: Session, agent: AgentOptions, only?: string): Promise<OperationResult[]> {
  const { harness, open } = await AgentHarness.create({ ...agent, session });
  try {
    // A subagent's run ends with its parent's.
    const chosen = open.filter(({ lane, parent }) => (only === undefined ? !parent : lane === only));
    if (chosen.length === 0) {
      const where = only === undefined ? "" : ` on lane "${only}"`;
      throw new CommandError(
        `Session "${session.id}" has no unfinished run${where}, so there is nothing to abort.`,
      );
    }
    const results: OperationResult[] = [];
    for (const { lane } of chosen) results.push(unwrap(await (await harness.lane(lane)).abort()));
    return results;
  } finally {
    await harness.close();
  }
}
