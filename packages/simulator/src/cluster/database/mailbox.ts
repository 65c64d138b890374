import type { Holding, Mailbox } from "@keelson/cluster/internal";
import { SessionNotFound } from "@keelson/session";
import { type Ask, overTheWire, type Tables } from "./tables.ts";

/** The table of commands, as cluster/src/postgres has it. It is never full, and keeps its replies for good. */
export function mailboxOn(tables: Tables, ask: Ask, notify: (hint: string) => void): Mailbox {
  const { commands, journal } = tables;
  const holds = ({ session, owner }: Holding) => tables.leaseOf(session)?.id === owner;
  const waitingUpTo = (session: string, last: number) =>
    tables.waiting(session).filter(({ number }) => number <= last);
  const unanswered = (holding: Holding, number: number) =>
    holds(holding) ? tables.waiting(holding.session).find((row) => row.number === number) : undefined;

  return {
    async add(session, given, { hint, attempt }) {
      const command = overTheWire(given);
      const post = () => {
        if (attempt && tables.sessions.get(session)?.number !== attempt.sessionNumber) return undefined;
        const number = tables.nextNumber("commands");
        commands.put({ number, session, kind: command.kind, command, takenAt: attempt?.at });
        const held = tables.hasLiveHolder(session);
        if (held && hint) notify(hint);
        return { number, held };
      };
      return (await ask("post", post, "patient")) ?? Promise.reject(new SessionNotFound(session, "deleted"));
    },

    stillWaits: (session, last) => ask("still waits", () => waitingUpTo(session, last).length > 0),

    take: (holding, now) =>
      ask("take", () => {
        journal.skipFlush();
        const [oldest, next] = tables.waiting(holding.session);
        if (!oldest || !holds(holding)) return undefined;
        const { number, command, takenAt } = oldest;
        commands.put(oldest, { takenAt: takenAt ?? Math.floor(now) });
        return { number, command: overTheWire(command), triedAt: takenAt, isLast: !next };
      }),

    amend: (holding, number, command) =>
      ask("amend", () => {
        const row = unanswered(holding, number);
        if (row) commands.put(row, { command: overTheWire(command) });
        return !!row;
      }),

    reply: (holding, number, reply, hint) =>
      ask("reply", () => {
        const row = unanswered(holding, number);
        if (row) commands.put(row, { reply });
        if (row && hint) notify(hint);
        return !!row;
      }),

    refuse: (session, last, reply) =>
      ask("refuse", () => {
        const refused = waitingUpTo(session, last).filter(({ takenAt }) => takenAt === undefined);
        for (const row of refused) commands.put(row, { reply });
        return refused.map(({ number }) => number);
      }),

    replies: (numbers) =>
      ask("replies", () =>
        numbers.flatMap((number) => {
          const row = commands.get(number);
          return row && row.reply === undefined ? [] : { number, reply: row?.reply ?? null };
        }),
      ),
  };
}
