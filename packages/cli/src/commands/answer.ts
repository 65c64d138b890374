import { userInfo } from "node:os";
import { isQuestion } from "@keelson/core/internal";
import { type Command, Option } from "commander";
import {
  type AgentOptions,
  ApprovalNotFound,
  CallNotFound,
  type CommandOf,
  type Question,
  type Repo,
  type Wait,
} from "keelson";
import { NO_AGENT } from "keelson/hosting";
import { type LaneStanding, viewSession, waitsOfLanes } from "keelson/read";
import { loadAgentFile } from "../agent/agent-file.ts";
import { adviseNext } from "../deliver.ts";
import { CommandError } from "../errors.ts";
import { parseArguments, parseJson, readText } from "../input.ts";
import { jsonOption, notBlank, onlyOne, sessionOption, storeOption } from "../options.ts";
import { note, print, printJson } from "../output.ts";
import { withRecipient } from "../recipient.ts";
import { readPrompt } from "../run/prompt.ts";
import { lanesNow } from "../sessions.ts";
import { withStore } from "../store.ts";
import { count, describeCall } from "../view/describe.ts";

interface AnswerFlags {
  readonly store: string;
  readonly session?: string;
  readonly by?: string;
  readonly json?: boolean;
}

interface ResultFlags extends AnswerFlags {
  readonly value?: string;
  readonly error?: boolean;
}

type Answer = CommandOf<"approve" | "deny" | "resolve">;

const DONE = { approve: "Approved", deny: "Denied", resolve: "Resolved" } as const;

/** Adds `keelson approve`, `deny` and `resolve`, which answer a call that waits. */
export function addAnswers(program: Command): void {
  const add = (verb: Answer["kind"], description: string) =>
    program
      .command(verb)
      .description(description)
      .argument("<call>", "the call's id, from ls", (id) => notBlank(id).trim())
      .addOption(storeOption())
      .addOption(sessionOption("the call's session (default: found by the call's id)"))
      .option("--by <name>", "who answers (default: your user name)", onlyOne)
      .addOption(jsonOption());

  add("approve", "let a tool call that waits for approval run")
    .option("--args <json>", "all the arguments to run in place of the model's; - reads them", onlyOne)
    .option("--agent <file>", "check --args against its tool now, and not when the run goes on", onlyOne)
    .action(async (invocationId: string, flags: AnswerFlags & { args?: string; agent?: string }) => {
      const args =
        flags.args === undefined ? undefined : parseArguments(await readText(flags.args, "The edit"));
      const agent = flags.agent
        ? { ...NO_AGENT, tools: (await loadAgentFile(flags.agent)).tools }
        : undefined;
      await answer({ kind: "approve", invocationId, args }, flags, agent);
    });
  add("deny", "refuse a tool call that waits for approval")
    .option("--reason <text>", "what the model is told", onlyOne)
    .action((invocationId: string, flags: AnswerFlags & { reason?: string }) =>
      answer({ kind: "deny", invocationId, reason: flags.reason }, flags),
    );
  add("resolve", "give a call of an external tool its result")
    .argument("[result...]", "the result as text; without one, or for a - at its end, standard input")
    .option("--value <json>", "the result as JSON, as a tool would return it; - reads it", onlyOne)
    .addOption(new Option("--error", "tell the model that the call failed").conflicts("value"))
    .action(async (invocationId: string, words: string[], flags: ResultFlags) =>
      answer({ kind: "resolve", invocationId, result: await readCallResult(words, flags) }, flags),
    );
}

/** The name that an answer is recorded under, if the account has one. */
export function userName(): string | undefined {
  try {
    return userInfo().username;
  } catch {
    // A container's user often has no account.
    return undefined;
  }
}

async function readCallResult(words: readonly string[], { value, error }: ResultFlags): Promise<unknown> {
  if (value === undefined) {
    const content = await readPrompt(words, "result");
    return error ? { content, isError: true } : content;
  }
  if (words.length > 0) throw new CommandError("The result is given twice. Give text or --value, not both.");
  return parseJson(await readText(value, "The result"), "The result");
}

function answer(command: Answer, flags: AnswerFlags, agent?: AgentOptions): Promise<void> {
  const { kind, invocationId } = command;
  return withStore(flags.store, { create: false }, async (repo) => {
    const ref = { store: flags.store, session: flags.session ?? (await findSession(repo, command)) };
    await withRecipient(
      repo,
      ref,
      async (recipient) => {
        const lanes = await recipient.read(lanesNow);
        const reply = await recipient.give({ ...command, by: flags.by ?? userName() });
        if (flags.json) return printJson({ sessionId: ref.session, invocationId, ...reply });

        const waiting = questionsOf(lanes);
        const call = waiting.find((question) => question.invocationId === invocationId);
        const edited = command.kind === "approve" ? command.args : undefined;
        print(
          call
            ? `${DONE[kind]} ${describeCall(call.toolName, edited ?? call.args)}`
            : `That call was ${"decision" in reply ? reply.decision : "resolved"} already.`,
        );
        if (call && edited && !agent && !recipient.isWorker)
          note("The edit is checked when the run goes on. If its tool refuses it, the call asks again.");
        const others = waiting.length - (call ? 1 : 0);
        if (others > 0) note(`Still waiting: ${count(others, "call")}.`);
        if (lanes.some(({ status }) => status !== "idle")) await adviseNext(recipient, ref);
      },
      agent,
    );
  });
}

function questionsOf(lanes: readonly LaneStanding[]): Question[] {
  const waits: Wait[] = waitsOfLanes(lanes);
  return waits.filter(isQuestion);
}

async function findSession(repo: Repo, { kind, invocationId }: Answer): Promise<string> {
  const found: string[] = [];
  for (const { id } of await repo.list({ pending: true })) {
    // Damage to one session must not hold up the answers to the others.
    const lanes = await viewSession(repo, id, lanesNow).catch(() => []);
    if (questionsOf(lanes).some((question) => question.invocationId === invocationId)) found.push(id);
  }
  const [only, another] = found;
  if (only === undefined) throw new (kind === "resolve" ? CallNotFound : ApprovalNotFound)(invocationId);
  // An imported copy of a session has the same ids.
  if (another !== undefined)
    throw new CommandError(`That call waits in ${found.join(" and ")}. Name one with --session.`);
  return only;
}
