// A program that is no node cannot tell whether a session's holder is a worker, so it offers its command for a while.
// Taking a command and withdrawing it change the same row, so exactly one of them happens: a command that was
// withdrawn is never applied, however late a worker comes. An offer also lapses by the database's clock, so one whose
// program was stopped cannot lie in wait for a later worker.
import { setTimeout as sleep } from "node:timers/promises";
import { postgresStore } from "@keelson/storage-postgres";
import { type Command, type CommandReplies, systemClock } from "keelson";
import { checkCommand, withId } from "keelson/hosting";
import { ReplyLost } from "./caller.ts";
import { eraseSession } from "./erase.ts";
import { postgresHintLine } from "./postgres/lines.ts";
import { PostgresMailbox } from "./postgres/mailbox.ts";
import { decodeReply } from "./replies.ts";
import { Signals } from "./signals.ts";

const POLL_MS = 100;
/** A holder looks for commands every second. */
const TAKEN_WITHIN_MS = 5000;
const ANSWERED_WITHIN_MS = 60_000;

/**
 * Gives a command to the worker that holds a session, without joining its cluster. A `delete` needs no worker.
 * @returns The worker's reply, or undefined if no worker took the command. Then nothing has changed.
 * @throws ReplyLost if a worker took it and has not replied in a minute.
 */
export async function offerCommand<C extends Command>(
  url: string,
  sessionId: string,
  command: C,
): Promise<CommandReplies[C["kind"]] | undefined> {
  const checked = withId(checkCommand(command, Date.now()));
  const store = await postgresStore(url, { create: false });
  try {
    const mailbox = new PostgresMailbox(store.database);
    if (!(await mailbox.exists())) return undefined;
    if (checked.kind === "delete") {
      const signals = new Signals(postgresHintLine(store), systemClock, () => {});
      const reply = await eraseSession({ store, signals, clock: systemClock }, sessionId).finally(() =>
        signals.close(),
      );
      return reply as CommandReplies[C["kind"]];
    }
    const { number } = await mailbox.add(sessionId, checked, { lapsesInMs: TAKEN_WITHIN_MS });
    for (let waitedMs = 0; waitedMs < ANSWERED_WITHIN_MS; waitedMs += POLL_MS) {
      await sleep(POLL_MS);
      const [found] = await mailbox.replies([number]);
      if (found?.reply) return decodeReply<CommandReplies[C["kind"]]>(found.reply, sessionId);
      if (waitedMs >= TAKEN_WITHIN_MS && (await mailbox.withdraw(number))) return undefined;
    }
    throw new ReplyLost("its worker has not replied in a minute");
  } finally {
    await store.close();
  }
}
