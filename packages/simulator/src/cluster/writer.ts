import { isMarkWrite, type Storage, type Write } from "@keelson/session";
import { OwnershipLost } from "@keelson/storage-postgres";
import { type Owner, Proof } from "@keelson/storage-postgres/internal";
import type { Cluster, Holder } from "./cluster.ts";
import type { Connection } from "./connection.ts";
import { mayCommit } from "./database/owners.ts";
import { readsOf } from "./reads.ts";
import { HINTS } from "./server.ts";

/** What storage-postgres's `SessionWriter` does, over the simulated server and with the real proof of the lease. */
export function writerOf(
  { site, world, server, holders, renewedAt, leaseMs }: Cluster,
  connection: Connection,
  holder: Holder,
  owner: Owner,
  announce: (writes: readonly Write[]) => string | undefined,
): Storage {
  const { tables } = server;
  const { opening, claim } = holder;
  const { disk } = opening.life;
  const proof = new Proof(owner, claim);
  let { lastSeq } = claim;

  const write = async (count: number, store: () => Promise<void>) => {
    const seq = lastSeq;
    const fenced = () => {
      if (!mayCommit(tables, claim, seq)) throw new OwnershipLost(claim.sessionId);
      const { length } = disk.log;
      if (length === 0 && holder.hasMade) {
        const isCalled = tables.commands.where(({ session }) => session === claim.sessionId).length > 0;
        world.check("a delete is not undone by the calls that it ended", isCalled, claim.sessionId);
      }
      tables.journal.wrote(() => void disk.log.splice(length));
      return store();
    };
    await connection.ask("commit", fenced, "patient");
    lastSeq += count;
  };

  return {
    ...readsOf((read) => connection.ask("read", () => read(opening.life), "patient")),
    get lastSeq() {
      return lastSeq;
    },
    async commit(writes) {
      const [marks, hint] = [writes.some(isMarkWrite), announce(writes)];
      await write(writes.length, () => {
        if (!marks) tables.journal.skipFlush();
        if (hint) server.notify({ channel: HINTS, payload: hint });
        return disk.commit(writes, opening);
      });
      if (marks) proof.note(lastSeq);
    },
    replace: (records) => write(1, () => disk.replace(records)),
    sync: async () => {
      await proof.require(lastSeq);
      holder.syncedAt = world.now;
      const lasts = world.now <= (renewedAt.get(claim.ownerId) ?? 0) + leaseMs;
      world.check("a sync resolves only while the lease lasts", lasts, claim.sessionId);
    },
    confirm: async () => (proof.isFresh ? undefined : connection.ask("confirm", () => {}, "patient")),
    close: () => {
      holders.delete(holder);
      // A holder that could not store its leaving looks to other workers as if it had died.
      if (opening.diskBroke && holder.oustedAt === undefined) opening.life.exits.count(undefined);
      if (!opening.node.dead) site.release(opening);
      return owner.release(claim);
    },
  };
}
