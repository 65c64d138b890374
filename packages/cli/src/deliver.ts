// The commands that only store something in a session. None needs the agent, and none runs anything.
import type { Command as Program } from "commander";
import { type Command, memoryRepo, type Repo, SessionExists } from "keelson";
import { makesSession, standIn } from "keelson/hosting";
import type { LaneStanding } from "keelson/read";
import { releaseAdvice, type SessionRef } from "./command-line.ts";
import { jsonOption, sessionOption, storeOption } from "./options.ts";
import { note, print, printJson } from "./output.ts";
import { give, type Recipient, type Reply, withRecipient } from "./recipient.ts";
import { readLaunch, resumeAdvice } from "./run/launch-record.ts";
import { lanesNow } from "./sessions.ts";
import { withStore } from "./store.ts";

/** The flags of a command that is given to one session. */
export interface DeliveryFlags extends SessionRef {
  readonly json?: boolean;
}

/** What a command has done, in words. */
interface Report {
  readonly text: string;
  readonly hint?: string;
  /** It has left something for a host or `resume` to do. */
  readonly leftWork?: boolean;
}

/** Adds a command that has the options of `DeliveryFlags`. */
export function deliveryCommand(program: Program, name: string, description: string): Program {
  return program
    .command(name)
    .description(description)
    .addOption(sessionOption().makeOptionMandatory())
    .addOption(storeOption())
    .addOption(jsonOption());
}

/**
 * Gives a command to its session, and prints what came of it.
 * @param report Gets the reply, and the lanes as they stood before. It throws if the reply is no success.
 */
export async function deliver<C extends Command>(
  flags: DeliveryFlags,
  command: C,
  report: (reply: Reply<C>, before: readonly LaneStanding[]) => Report,
): Promise<void> {
  const create = makesSession(command);
  if (create) await rehearse(command);
  await withStore(flags.store, { create }, async (repo) => {
    if (create) await ensureSession(repo, flags.session);
    await withRecipient(repo, flags, async (recipient) => {
      const before = await recipient.read(lanesNow);
      const reply = await recipient.give(command);
      const { text, hint, leftWork } = report(reply, before);
      const fields = typeof reply === "object" ? reply : { status: reply };
      if (flags.json) return printJson({ sessionId: flags.session, ...fields });
      print(text);
      if (hint) note(hint);
      if (leftWork) await adviseNext(recipient, flags);
    });
  });
}

/** Says how the session's work goes on, unless a worker sees to that. */
export async function adviseNext(recipient: Recipient, ref: SessionRef): Promise<void> {
  const [main] = await recipient.read(lanesNow);
  if (main?.setAside) note(`This session is set aside. ${releaseAdvice(ref)}`);
  else if (!recipient.isWorker)
    note(
      `A host on this store takes it up by itself. ${resumeAdvice(ref, await recipient.read(readLaunch))}`,
    );
}

/** Tries a command on a session that is thrown away, so that a bad one leaves no empty store or session behind. */
async function rehearse(command: Command): Promise<void> {
  const harness = await standIn(await (await memoryRepo()).create());
  await give(harness, command).finally(() => harness.close());
}

async function ensureSession(repo: Repo, id: string): Promise<void> {
  try {
    await (await repo.create({ id })).close();
  } catch (error) {
    if (!(error instanceof SessionExists)) throw error;
  }
}
