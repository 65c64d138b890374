import { userInfo } from "node:os";
import type { Command } from "commander";
import { ApprovalNotFound, type Repo } from "keelson";
import { NO_AGENT } from "keelson/hosting";
import { approvalsOf, viewSession } from "keelson/read";
import { releaseAdvice } from "../command-line.ts";
import { CommandError } from "../errors.ts";
import { jsonOption, notBlank, onlyOne, sessionOption, storeOption } from "../options.ts";
import { note, print, printJson } from "../output.ts";
import { withRecipient } from "../recipient.ts";
import { readLaunch, resumeAdvice } from "../run/launch-record.ts";
import { lanesNow } from "../sessions.ts";
import { withStore } from "../store.ts";
import { count, describeCall } from "../view/describe.ts";

interface DecisionFlags {
  readonly store: string;
  readonly session?: string;
  readonly by?: string;
  readonly reason?: string;
  readonly json?: boolean;
}

/** Adds `keelson approve` and `keelson deny`. */
export function addDecisions(program: Command): void {
  const add = (verb: "approve" | "deny", description: string) =>
    program
      .command(verb)
      .description(description)
      .argument("<call>", "the call's id, from ls", notBlank)
      .addOption(storeOption())
      .addOption(sessionOption("the call's session (default: found by the call's id)"))
      .option("--by <name>", "who decides (default: your user name)", onlyOne)
      .addOption(jsonOption())
      .action((invocationId: string, flags: DecisionFlags) =>
        withStore(flags.store, { create: false }, (repo) => decide(repo, verb, invocationId.trim(), flags)),
      );
  add("approve", "let a tool call that waits for approval run");
  add("deny", "refuse a tool call that waits for approval").option(
    "--reason <text>",
    "what the model is told",
    onlyOne,
  );
}

/** The name that a decision is recorded under, if the account has one. */
export function userName(): string | undefined {
  try {
    return userInfo().username;
  } catch {
    // A container's user often has no account.
    return undefined;
  }
}

async function decide(repo: Repo, kind: "approve" | "deny", invocationId: string, flags: DecisionFlags) {
  const ref = { store: flags.store, session: flags.session ?? (await findSession(repo, invocationId)) };
  await withRecipient(repo, ref, NO_AGENT, async (recipient) => {
    const lanes = await recipient.read(lanesNow);
    const decision = await recipient.give({
      kind,
      invocationId,
      by: flags.by ?? userName(),
      reason: flags.reason,
    });
    if (flags.json) return printJson({ sessionId: ref.session, invocationId, ...decision });

    const waiting = approvalsOf(lanes);
    const call = waiting.find((approval) => approval.invocationId === invocationId);
    const done = kind === "approve" ? "Approved" : "Denied";
    print(
      call
        ? `${done} ${describeCall(call.toolName, call.args)}`
        : `That call was ${decision.decision} already.`,
    );
    const others = waiting.length - (call ? 1 : 0);
    if (others > 0) note(`Still waiting: ${count(others, "call")}.`);
    if (lanes[0]?.setAside) note(`This session is set aside. ${releaseAdvice(ref)}`);
    else if (!recipient.isWorker && lanes.some(({ operation }) => operation)) {
      note(resumeAdvice(ref, await recipient.read(readLaunch)));
    }
  });
}

async function findSession(repo: Repo, invocationId: string): Promise<string> {
  const found: string[] = [];
  for (const { id } of await repo.list({ pending: true })) {
    // Damage to one session must not hold up the decisions of the others.
    const lanes = await viewSession(repo, id, lanesNow).catch(() => []);
    if (approvalsOf(lanes).some((approval) => approval.invocationId === invocationId)) found.push(id);
  }
  const [only, another] = found;
  if (only === undefined) throw new ApprovalNotFound(invocationId);
  // An imported copy of a session has the same ids.
  if (another !== undefined)
    throw new CommandError(`That call waits in ${found.join(" and ")}. Name one with --session.`);
  return only;
}
