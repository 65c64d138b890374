import type { Sessions, Work } from "@keelson/cluster/internal";
import { makesSession } from "@keelson/core/internal";
import { type Ask, overTheWire, type Tables } from "./tables.ts";

/** What cluster/src/postgres asks of the table of sessions, for the node that has the lease `ownId`. */
export function sessionsOn(tables: Tables, ask: Ask, ownId: () => string | undefined): Sessions {
  const { sessions, contents } = tables;
  const hasWork = (session: string, work: Work) =>
    [...contents.indexKeys(session)].some((key) => work.some(([first, past]) => key >= first && key < past));

  return {
    inspect: (session, work) =>
      ask("inspect", () => {
        const [row, waiting] = [sessions.get(session), tables.waiting(session)];
        const isDue = row && row.parkedUntil <= tables.now && hasWork(session, work);
        if (!isDue && waiting.length === 0) return undefined;
        return {
          sessionId: session,
          held: tables.hasLiveHolder(session),
          create: waiting.some(makesSession),
          lastCommand: waiting.at(-1)?.number ?? 0,
          pause: overTheWire(row?.pause),
        };
      }),

    park: ({ session, owner }, lastSeq, forMs, pause) =>
      ask("park", () => {
        const row = sessions.get(session);
        if (row?.owner === owner && contents.lastSeq(session) === lastSeq)
          sessions.put(row, { parkedUntil: tables.now + forMs, pause: overTheWire(pause) });
      }),

    parkUnclaimed: (session, forMs) =>
      ask("park", () => {
        const row = sessions.get(session);
        if (row && !row.owner) sessions.put(row, { parkedUntil: tables.now + forMs });
      }),

    beginSweep(restMs) {
      const spared = ownId();
      return ask("sweep", () => {
        tables.journal.skipFlush();
        if (tables.sweptAt >= tables.now - restMs) return false;
        tables.sweptAt = tables.now;
        tables.evictDead(spared);
        return true;
      });
    },

    findUnattended: (work, graceMs) =>
      ask("search", () => {
        const due = sessions.where(
          ({ id, parkedUntil }) =>
            parkedUntil < tables.now - graceMs && !tables.leaseOf(id) && hasWork(id, work),
        );
        const commands = tables.commands.where(
          ({ session, reply }) => reply === undefined && !tables.leaseOf(session),
        );
        const called = [...new Set(commands.map(({ session }) => session))];
        return [
          ...due.map(({ id }) => ({ session: id, called: false })),
          ...called.map((session) => ({ session, called: true })),
        ];
      }),

    newsOf: (owner, asked) =>
      ask("news", () =>
        asked
          .map((session) => ({
            session,
            hasMail: tables.waiting(session).length > 0,
            isGone: !!tables.owners.get(owner) && sessions.get(session)?.owner !== owner,
          }))
          .filter(({ hasMail, isGone }) => hasMail || isGone),
      ),

    ownerOf: (session) => ask("owner", () => sessions.get(session)?.owner),

    stamps: (asked) =>
      ask("stamps", () =>
        asked.map((session) => {
          const row = sessions.get(session);
          return {
            revision: row && `${row.number}/${contents.lastSeq(session)}`,
            missing: overTheWire(row?.pause?.missing),
          };
        }),
      ),
  };
}
